//! Passing signals on to a traced task so that it fares as an untraced one would.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use cordon_abi::errno::{self, EINTR, ERESTARTNOHAND};
use cordon_abi::nr;
use cordon_tracee::Register::{Cs, Rax};
use cordon_tracee::procfs::Status;
use cordon_tracee::{Registers, Result, Signal, Stopped, Tid, Until, signal_bit};

/// A timer that ticks again this soon would leave the program no time between its stops.
const TOO_SOON: Duration = Duration::from_micros(100);
/// For how long such a timer is then kept from it.
const PAUSE: Duration = Duration::from_micros(200);

#[derive(Default)]
pub struct Signals {
    ticked: HashMap<Tid, Instant>,
    /// The true mask of each task that has a timer's signal blocked until its next stop.
    muted: HashMap<Tid, u64>,
}

impl Signals {
    pub fn pass_on(&mut self, mut task: Stopped, signal: &Signal) -> Result<()> {
        let tid = task.tid();
        // Only a traced task is woken by a signal that it ignores.
        if has_cut_endless_wait(&task.registers) && Status::of(tid)?.ignores(signal.number()) {
            task.registers[Rax] = errno::result(ERESTARTNOHAND) as u64;
            return task.resume(Until::Event);
        }
        if !signal.is_timer() || task.registers.syscall_number() as i32 >= 0 {
            return task.deliver(signal, Until::Event);
        }
        if self.ticked.get(&tid).is_none_or(|then| then.elapsed() >= TOO_SOON) {
            task.deliver(signal, Until::Event)?;
            self.ticked.insert(tid, Instant::now());
            return Ok(());
        }
        // The kernel puts a blocked signal back in its queue. The task stops before any call could show it the mask.
        let mask = task.signal_mask()?;
        task.set_signal_mask(mask | signal_bit(signal.number()))?;
        self.muted.insert(tid, mask);
        task.deliver(signal, Until::Syscall)?;
        std::thread::sleep(PAUSE);
        tid.interrupt()
    }

    /// Restores the task's true signal mask, and returns whether it was muted. Call it at each stop.
    pub fn unmute(&mut self, task: &mut Stopped) -> Result<bool> {
        self.muted.remove(&task.tid()).map_or(Ok(false), |mask| task.set_signal_mask(mask).map(|()| true))
    }

    pub fn forget(&mut self, tid: Tid) {
        self.ticked.remove(&tid);
        self.muted.remove(&tid);
    }
}

/// A wait with a time limit cannot be restarted, since nobody knows how much of that is left.
fn has_cut_endless_wait(registers: &Registers) -> bool {
    let [_, _, third, fourth, ..] = registers.args();
    let is_endless = match registers.syscall_number() {
        nr::epoll_wait | nr::epoll_pwait => (fourth as i32) < 0,
        nr::epoll_pwait2 | nr::semtimedop => fourth == 0,
        nr::rt_sigtimedwait => third == 0,
        number => number == nr::semop,
    };
    is_endless && registers.result() == errno::result(EINTR) && registers[Cs] == Registers::LONG_MODE
}
