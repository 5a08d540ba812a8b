//! Signals, which reach a handler only where replay can find the task.
//!
//! Replay has no signals. The recorder lets the kernel enter the handler, and logs the frame and the registers that result.

use cordon_log::schema::{Act, Fact, Fault, Point};
use cordon_tracee::Register::{Rip, Rsp};
use cordon_tracee::{Signal, Stop, Until, signal_bit};
use libc::{SIGSEGV, SIGTRAP};

use super::actions::Disposition;
use super::lead::Meeting;
use super::schedule::GRACE;
use super::step::{Next, Step};
use cordon_lockstep::follower::Stand;
use cordon_monitor::arch::emulate::{asking, is_chance};
use cordon_monitor::arch::frame::Frame;
use cordon_monitor::{Error, Result, now};

fn stops(signal: &Signal) -> bool {
    matches!(signal.number(), libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU)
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
        let disposition = self.disposition(&signal)?;
        let is_outvoted = original.is_none() && disposition == Disposition::Caught && !self.vote_for(&signal);
        if disposition == Disposition::Ignored || is_outvoted {
            return self.interrupted();
        }
        // Where a process stops or dies matters only to others that see its memory. Variants die as one wherever they
        // are, but to stop is to give up the turn.
        let (process, leads) = (self.task.process, self.space.troupe.is_some());
        let matters = match leads {
            true => stops(&signal) && self.group().is_shared(),
            false => self.group().has_others_than(process),
        };
        let unseen = disposition == Disposition::Default && !matters;
        let too_soon = original.is_none() && self.is_too_soon(&signal);
        if unseen || !too_soon && (self.is_unmoved() && self.is_together() || self.breaks_in(&signal)?) {
            return self.deliver(signal, disposition);
        }
        self.task.defer(signal);
        // Any stop swallows an interrupt that was on its way, and there may be no other to bring the task back.
        if self.task.summoned && self.task.seek.is_none() {
            self.run.agenda.remind_at_all(self.task.tid, now() + GRACE);
        }
        if too_soon {
            let mask = self.stopped.signal_mask()? | signal_bit(signal.number());
            self.stopped.set_signal_mask(mask)?;
            self.task.muted = true;
        }
        if self.is_unmoved() { Ok(Next::Run(Until::Event)) } else { self.go_on() }
    }

    /// A timer that is faster than the recorder would never let the program run.
    fn is_too_soon(&mut self, signal: &Signal) -> bool {
        // Variants may catch up first. With every core busy, a wait can last until the kernel's next tick. Another
        // signal is due by then, which would wait likewise, and so on for ever.
        const MOST_IN_A_ROW: u8 = 3;
        let is_in_a_row = self.task.returned && matches!(signal.code(), libc::SI_KERNEL | libc::SI_TIMER);
        let catches_up = self.space.troupe.is_some() && self.is_unmoved() && self.task.catching_up < MOST_IN_A_ROW;
        self.task.catching_up = if is_in_a_row && catches_up { self.task.catching_up + 1 } else { 0 };
        is_in_a_row && !catches_up && (self.is_unmoved() || self.run.journal.is_kept())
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
        let registers = self.stopped.registers;
        let here = registers[Rip];
        let (asking, watch) = (asking(&signal, here, &self.space.memory), self.space.watches.behind(&signal, here));
        let stand = match asking {
            Some(instruction) => is_chance(&instruction).then_some(Stand::Chance(instruction)),
            None => watch.is_none().then_some(Stand::Fault(signal)),
        };
        if stand.map(|stand| self.meet(stand)).transpose()? == Some(Meeting::Awaited) {
            return Ok(Next::Await(Stop::Signal(signal)));
        }
        let fault = Fault { signal: signal.number() as u32, address: here, registers: registers.checksum() };
        self.arrive(Point::Fault(fault))?;
        self.settle_here();
        let is_own_doing = match (asking, watch) {
            (Some(instruction), _) => self.answer_instruction(&instruction)?,
            (None, Some(watch)) => self.flip_generated_code(watch).map(|()| true)?,
            (None, None) => false,
        };
        if is_own_doing {
            self.undo_forced(SIGSEGV)?;
            return Ok(Next::Proceed);
        }
        self.tell(|observer, task| observer.faulted(task.tid(), &signal));
        let disposition = self.disposition(&signal)?;
        self.deliver(signal, disposition)
    }

    fn deliver(&mut self, signal: Signal, disposition: Disposition) -> Result<Next> {
        self.unmute()?;
        if disposition != Disposition::Caught {
            if !stops(&signal) {
                self.note(Fact::Signal(signal.0.to_vec()));
            }
            // It may yet run on: the kernel drops a terminal's stop signal in an orphaned process group.
            self.task.state = super::task::State::Running;
            return Ok(Next::Deliver(signal, Until::Event));
        }
        self.task.waiting_since = None;
        if self.share_swiftly(signal)? {
            return Ok(Next::Proceed);
        }
        self.stopped.registers[Rip] = self.space.patches.origin(self.stopped.registers[Rip]);
        self.task.entering = Some(signal);
        // Stepping stops the task once the kernel has built the frame, before the handler's first instruction.
        Ok(Next::Deliver(signal, Until::NextInstruction))
    }

    fn entered_handler(&mut self, signal: Signal) -> Result<Next> {
        let frame = Frame::read(self.stopped.registers[Rsp], &self.space.memory);
        self.task.signal_mask = self.stopped.signal_mask()?;
        self.share_signal(signal, &frame)?;
        self.event.act(Act::write(frame.address, frame.bytes));
        self.note(Fact::Signal(signal.0.to_vec()));
        self.log_all_registers()?;
        self.settle_here();
        self.task.returned = false;
        self.note_handled(signal.number());
        Ok(Next::Proceed)
    }

    pub fn returned_from_handler(&mut self) -> Result<Next> {
        self.log_all_registers()?;
        self.follow_patches();
        self.settle_here();
        self.task.signal_mask = self.stopped.signal_mask()?;
        self.task.returned = true;
        self.space.troupe.iter_mut().try_for_each(|troupe| troupe.leave_handler())?;
        Ok(Next::Proceed)
    }

    /// Makes the deferred signals pending again.
    pub fn raise_deferred(&mut self) -> Result<()> {
        self.unmute()?;
        std::mem::take(&mut self.task.deferred).into_iter().try_for_each(|signal| self.task.raise(signal))
    }
}
