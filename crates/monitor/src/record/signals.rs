//! Signals, which reach a handler only where replay can find the task.
//!
//! Replay has no signals. The recorder lets the kernel enter the handler, and logs the frame and the registers that result.

use cordon_abi::agent::MONITOR_ARGS;
use cordon_abi::{Memory, failed, nr};
use cordon_log::schema::{Fact, Fault, Point};
use cordon_tracee::Register::{Rdx, Rip, Rsp};
use cordon_tracee::procfs::Status;
use cordon_tracee::{Signal, Until, signal_bit};
use libc::{SIGSEGV, SIGTRAP};

use super::calls::Pending;
use super::step::{Next, Step};
use crate::{Error, Result};

/// The kernel's `struct sigaction`.
type Action = [u8; 32];
const DEFAULT: Action = [0; 32];

/// What a process does on the two signals that the recorder's own traps raise.
#[derive(Clone, Copy, Debug, Default)]
pub struct TrapActions([Action; 2]);

impl TrapActions {
    /// After exec, only what was ignored still is.
    pub fn after_exec(status: &Status) -> Self {
        Self([SIGSEGV, SIGTRAP].map(|signal| std::array::from_fn(|at| u8::from(at == 0 && status.ignores(signal)))))
    }

    fn of(&mut self, signal: i32) -> Option<&mut Action> {
        [SIGSEGV, SIGTRAP].iter().position(|it| *it == signal).map(|index| &mut self.0[index])
    }
}

fn handler(action: &Action) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| action[index]))
}

impl Step<'_, '_> {
    pub fn signalled(&mut self, signal: Signal) -> Result<Next> {
        if let Some(delivered) = self.task.entering.take()
            && signal.number() == SIGTRAP
        {
            return self.entered_handler(delivered);
        }
        const SYS_SECCOMP: i32 = 1;
        if signal.number() == libc::SIGSYS && signal.code() == SYS_SECCOMP {
            return Err(Error::Unrecordable("the program made a 32-bit system call"));
        }
        if signal.is_fault() {
            return self.faulted(signal);
        }

        let resent =
            |it: &Signal| it.number() == signal.number() && signal.code() == libc::SI_TKILL && signal.sender() == 0;
        let original = self.task.raised.iter().position(resent).map(|index| self.task.raised.remove(index));
        let signal = original.unwrap_or(signal);
        let status = Status::of(self.task.tid)?;
        if status.ignores(signal.number()) {
            return self.interrupted();
        }
        // Where a process stops or dies matters only to others that see its memory.
        let process = self.task.process;
        let unseen = !status.catches(signal.number()) && !self.group().has_others_than(process);
        // A timer that is faster than the recorder would never let the program run.
        let too_soon =
            self.task.returned && original.is_none() && matches!(signal.code(), libc::SI_KERNEL | libc::SI_TIMER);
        if unseen || self.is_unmoved() && !too_soon {
            return self.deliver(signal, &status);
        }
        self.defer(signal);
        if too_soon {
            let mask = self.stopped.signal_mask()? | signal_bit(signal.number());
            self.stopped.set_signal_mask(mask)?;
            self.task.muted = true;
        }
        if self.is_unmoved() { Ok(Next::Run(Until::Event)) } else { self.go_on() }
    }

    pub fn unmute(&mut self) -> Result<()> {
        if std::mem::take(&mut self.task.muted) {
            self.stopped.set_signal_mask(self.task.signal_mask)?;
        }
        Ok(())
    }

    fn faulted(&mut self, signal: Signal) -> Result<Next> {
        if signal.number() == SIGTRAP && self.is_seek_trap(&signal) {
            self.undo_forced(SIGTRAP)?;
            return self.seek(true);
        }
        if self.is_in_agent() && self.space.agent.bail(&mut self.stopped.registers) {
            self.undo_forced(signal.number())?;
            return Ok(Next::Run(Until::Event));
        }
        let registers = &self.stopped.registers;
        let fault = Fault { signal: signal.number() as u32, address: registers[Rip], registers: registers.checksum() };
        self.arrive(Point::Fault(fault))?;
        self.settle_here();
        if signal.number() == SIGSEGV && (self.answer_instruction(&signal)? || self.flip_generated_code(&signal)?) {
            self.undo_forced(SIGSEGV)?;
            return Ok(Next::Proceed);
        }
        self.tell(|observer, task| observer.faulted(task.tid(), &signal));
        self.deliver(signal, &Status::of(self.task.tid)?)
    }

    fn deliver(&mut self, signal: Signal, status: &Status) -> Result<Next> {
        self.unmute()?;
        if !status.catches(signal.number()) {
            if !matches!(signal.number(), libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) {
                self.note(Fact::Signal(signal.0.to_vec()));
            }
            // It may yet run on: the kernel drops a terminal's stop signal in an orphaned process group.
            self.task.state = super::task::State::Running;
            return Ok(Next::Deliver(signal, Until::Event));
        }
        self.hide_stub();
        self.task.entering = Some(signal);
        self.task.waiting_since = None;
        // Stepping stops the task once the kernel has built the frame, before the handler's first instruction.
        Ok(Next::Deliver(signal, Until::NextInstruction))
    }

    fn entered_handler(&mut self, signal: Signal) -> Result<Next> {
        /// Where a `ucontext` points to its XSAVE area, and where that gives its own size.
        const AREA: u64 = 224;
        const AREA_SIZE: u64 = 468;
        let (frame, context) = (self.stopped.registers[Rsp], self.stopped.registers[Rdx]);
        let area = self.space.memory.number(context + AREA, 8);
        let end = area.saturating_add(self.space.memory.number(area.wrapping_add(AREA_SIZE), 4).max(512));
        self.log_memory(frame, end.saturating_sub(frame).min(1 << 16));
        self.note(Fact::Signal(signal.0.to_vec()));
        self.log_all_registers()?;
        self.settle_here();

        self.task.signal_mask = self.stopped.signal_mask()?;
        self.task.returned = false;
        self.update_trap_action(signal.number(), |action| {
            let once = action[11] & (libc::SA_RESETHAND as u32 >> 24) as u8 != 0;
            action[..if once { 8 } else { 0 }].fill(0);
        });
        Ok(Next::Proceed)
    }

    pub fn returned_from_handler(&mut self) -> Result<Next> {
        self.log_all_registers()?;
        self.follow_patches();
        self.settle_here();
        self.task.signal_mask = self.stopped.signal_mask()?;
        self.task.returned = true;
        Ok(Next::Proceed)
    }

    /// Keeps a signal for the task's next event.
    pub fn defer(&mut self, signal: Signal) {
        const FIRST_QUEUED: i32 = 32;
        let merges =
            signal.number() < FIRST_QUEUED && self.task.deferred.iter().any(|it| it.number() == signal.number());
        if !merges {
            self.task.deferred.push(signal);
        }
    }

    /// Makes the deferred signals pending again.
    pub fn raise_deferred(&mut self) -> Result<()> {
        self.unmute()?;
        for signal in std::mem::take(&mut self.task.deferred) {
            // One that was merged with another, or taken by sigwait, never came back for its details.
            if self.task.raised.len() >= 256 {
                self.task.raised.remove(0);
            }
            self.task.raised.push(signal);
            self.task.tid.signal(signal.number())?;
        }
        Ok(())
    }

    /// Ends the process by a signal, whatever it has done about that signal. The task must be in no call.
    pub fn condemn(&mut self, signal: Signal) -> Result<()> {
        self.set_action(signal.number(), &DEFAULT)?;
        self.stopped.set_signal_mask(self.task.signal_mask & !signal_bit(signal.number()))?;
        self.defer(signal);
        Ok(())
    }

    pub fn conclude_signals(&mut self, call: &Pending, result: i64) -> Result<()> {
        match call.number {
            nr::rt_sigprocmask if call.args[1] != 0 => self.task.signal_mask = self.stopped.signal_mask()?,
            nr::rt_sigaction if call.args[1] != 0 && !failed(result) => {
                let new = self.space.memory.bytes(call.args[1], size_of::<Action>() as u64);
                self.update_trap_action(call.args[0] as i32, |action| *action = new.try_into().unwrap_or(*action));
            }
            _ => {}
        }
        Ok(())
    }

    fn update_trap_action(&mut self, signal: i32, update: impl FnOnce(&mut Action)) {
        let mut actions = self.task.trap_actions.get();
        actions.of(signal).map(update);
        self.task.trap_actions.set(actions);
    }

    /// A trap that finds its signal blocked or ignored unblocks it and resets its action. The program must not notice
    /// that of a trap that was the recorder's.
    fn undo_forced(&mut self, signal: i32) -> Result<()> {
        let action = self.task.trap_actions.get().of(signal).map_or(DEFAULT, |action| *action);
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
