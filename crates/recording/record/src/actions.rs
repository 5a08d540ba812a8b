//! What a process does on each signal, as far as the recorder has to remember that.

use cordon_abi::agent::MONITOR_ARGS;
use cordon_abi::{failed, nr};
use cordon_tracee::procfs::Status;
use cordon_tracee::{Signal, signal_bit};
use libc::{SIGSEGV, SIGTRAP};

use super::calls::Pending;
use super::step::Step;
use cordon_monitor::Result;

/// The kernel's `struct sigaction`.
type Action = [u8; 32];
const DEFAULT: Action = [0; 32];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    /// By the program's choice or by default.
    Ignored,
    /// It ends or stops the process.
    Default,
    Caught,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Actions {
    /// For the two signals that the recorder's own traps raise.
    traps: [Action; 2],
    /// The signals whose handlers have run since an action last changed, and those of them that were then still caught.
    /// These spare a fast timer a read of /proc at each tick.
    handled: u64,
    lasting: u64,
}

impl Actions {
    /// After exec, only what was ignored still is.
    pub fn after_exec(status: &Status) -> Self {
        let traps =
            [SIGSEGV, SIGTRAP].map(|signal| std::array::from_fn(|at| u8::from(at == 0 && status.ignores(signal))));
        Self { traps, ..Self::default() }
    }

    fn of(&mut self, signal: i32) -> Option<&mut Action> {
        [SIGSEGV, SIGTRAP].iter().position(|it| *it == signal).map(|index| &mut self.traps[index])
    }
}

fn handler(action: &Action) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| action[index]))
}

impl Step<'_, '_> {
    pub fn disposition(&mut self, signal: &Signal) -> Result<Disposition> {
        let (number, mut actions) = (signal.number(), self.task.actions.borrow_mut());
        // The kernel resets the action of a fault that is blocked.
        if actions.lasting & signal_bit(number) != 0 && !signal.is_fault() {
            return Ok(Disposition::Caught);
        }
        let status = Status::of(self.task.tid)?;
        if !status.catches(number) {
            return Ok(if status.ignores(number) { Disposition::Ignored } else { Disposition::Default });
        }
        actions.lasting |= actions.handled & signal_bit(number);
        Ok(Disposition::Caught)
    }

    /// The kernel has entered the signal's handler.
    pub fn note_handled(&mut self, signal: i32) {
        let mut actions = self.task.actions.borrow_mut();
        actions.handled |= signal_bit(signal);
        if let Some(once) =
            actions.of(signal).filter(|action| action[11] & (libc::SA_RESETHAND as u32 >> 24) as u8 != 0)
        {
            once[..8].fill(0);
        }
    }

    pub fn conclude_signals(&mut self, call: &Pending, result: i64) -> Result<()> {
        match call.number {
            nr::rt_sigprocmask if call.args[1] != 0 => self.task.signal_mask = self.stopped.signal_mask()?,
            nr::rt_sigaction if call.args[1] != 0 => {
                let mut actions = self.task.actions.borrow_mut();
                (actions.handled, actions.lasting) = (0, 0);
                if let Some(action) = actions.of(call.args[0] as i32).filter(|_| !failed(result)) {
                    *action =
                        self.space.memory.bytes(call.args[1], size_of::<Action>() as u64).try_into().unwrap_or(*action);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Ends the process by a signal, whatever it has done about that signal. The task must be in no call.
    pub fn condemn(&mut self, signal: Signal) -> Result<()> {
        self.task.actions.borrow_mut().lasting = 0;
        self.set_action(signal.number(), &DEFAULT)?;
        self.stopped.set_signal_mask(self.task.signal_mask & !signal_bit(signal.number()))?;
        self.task.defer(signal);
        Ok(())
    }

    /// A trap that finds its signal blocked or ignored unblocks it and resets its action. The program must not notice
    /// that of a trap that was the recorder's.
    pub fn undo_forced(&mut self, signal: i32) -> Result<()> {
        let action = self.task.actions.borrow_mut().of(signal).map_or(DEFAULT, |action| *action);
        let blocked = self.task.signal_mask & signal_bit(signal) != 0;
        if blocked {
            self.stopped.set_signal_mask(self.task.signal_mask)?;
        }
        if handler(&action) == libc::SIG_IGN as u64 || blocked && handler(&action) != libc::SIG_DFL as u64 {
            self.set_action(signal, &action)?;
        }
        Ok(())
    }

    fn set_action(&mut self, signal: i32, action: &Action) -> Result<()> {
        self.space.memory.force(MONITOR_ARGS, action)?;
        self.inject("restore a signal's action", nr::rt_sigaction, &[signal as u64, MONITOR_ARGS, 0, 8]).map(drop)
    }
}
