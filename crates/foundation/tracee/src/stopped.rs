//! A task in a ptrace stop.

use cordon_sys::trace::ptrace::{self, Queue};

use crate::statuses::{self, has_report};
use crate::{Doing, Extended, Registers, Result, Signal, Tid, Until, signal_bit, take_deferred};

/// Why a task stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// A seccomp filter sent its call to the tracer.
    Seccomp,
    /// It is at the start or the end of a syscall.
    Syscall,
    /// It is about to take a signal, which it gets only if it is resumed with it.
    Signal(Signal),
    /// It was stopped by [`Tid::interrupt`], or it is new, or a job-control stop has ended.
    Interrupted,
    JobControl,
    /// It is in a syscall that has made this task.
    Spawned(Tid),
    /// It is in an exec that has succeeded, and had this id before.
    Executed(Tid),
    /// It is about to end with this status, and its memory is still there.
    Exiting(i32),
}

#[derive(Debug)]
pub struct Stopped {
    tid: Tid,
    /// Changes reach the task when it is resumed.
    pub registers: Registers,
    in_kernel: Registers,
    /// Signals that arrived during an injected call. They are lost unless the owner delivers them.
    pub intercepted: Vec<Signal>,
}

impl Stopped {
    /// Decodes a status that says that `tid` has stopped.
    pub(crate) fn from_status(tid: Tid, status: i32) -> Result<(Self, Stop)> {
        let message = || ptrace::event_message(tid.0).map(|it| it as i32).doing("read a ptrace event");
        let stop = match (status >> 16, libc::WSTOPSIG(status)) {
            (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Syscall,
            (0, _) => Stop::Signal(Signal(ptrace::signal_info(tid.0).doing("read a signal")?)),
            (libc::PTRACE_EVENT_SECCOMP, _) => Stop::Seccomp,
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupted,
            (libc::PTRACE_EVENT_STOP, _) => Stop::JobControl,
            (libc::PTRACE_EVENT_EXEC, _) => Stop::Executed(Tid(message()?)),
            (libc::PTRACE_EVENT_EXIT, _) => Stop::Exiting(message()?),
            _ => Stop::Spawned(Tid(message()?)),
        };
        if matches!(stop, Stop::Interrupted | Stop::Exiting(_)) {
            tid.take_interruption();
        }
        let registers = Registers(ptrace::general(tid.0).doing("read registers")?);
        Ok((Self { tid, registers, in_kernel: registers, intercepted: Vec::new() }, stop))
    }

    pub fn tid(&self) -> Tid {
        self.tid
    }

    /// Fails if the task has been killed during this stop. It is then in another, which resuming it would skip.
    pub fn check_alive(&self) -> Result<()> {
        // Any request fails while it is on its way there, and it might arrive just after the look for its report.
        ptrace::event_message(self.tid.0).doing("look at a task")?;
        if has_report(self.tid) { Err(crate::Error::Gone) } else { Ok(()) }
    }

    pub fn resume(mut self, until: Until) -> Result<()> {
        self.run(until, 0)
    }

    /// Resumes the task, and follows it to its next stop. Each signal to this thread meanwhile is a chance for
    /// `is_overdue` to have it interrupted.
    pub fn run_to_stop(&mut self, until: Until, is_overdue: impl FnMut() -> bool) -> Result<Stop> {
        self.run(until, 0)?;
        let (later, stop) = Self::from_status(self.tid, statuses::next_stop(self.tid, is_overdue)?)?;
        self.follow(&later);
        self.fault_first(stop)
    }

    /// Runs one instruction. Returns false if something else came first, which is left to happen again.
    pub fn step(&mut self) -> Result<bool> {
        match self.run_to_stop(Until::NextInstruction, || false)? {
            Stop::Signal(signal) if signal.is_fault() => return Ok(signal.number() == libc::SIGTRAP),
            Stop::Signal(signal) => self.intercepted.push(signal),
            Stop::JobControl => self.tid.interrupt()?,
            _ => {}
        }
        Ok(false)
    }

    /// Resumes from [`Stop::Signal`] with a signal, which need not be the one that stopped the task.
    pub fn deliver(mut self, signal: &Signal, until: Until) -> Result<()> {
        ptrace::set_signal_info(self.tid.0, &signal.0).doing("deliver a signal")?;
        self.run(until, signal.number())
    }

    pub(crate) fn run(&mut self, until: Until, signal: i32) -> Result<()> {
        take_deferred()?;
        if self.registers != self.in_kernel {
            ptrace::set_general(self.tid.0, &self.registers.0).doing("set registers")?;
        }
        if statuses::checks_for_exit_stops() {
            self.check_alive()?;
        }
        ptrace::resume(self.tid.0, until, signal).doing("resume a task")
    }

    /// Takes over from a later stop of the same task.
    pub(crate) fn follow(&mut self, later: &Self) {
        self.registers = later.registers;
        self.in_kernel = later.registers;
    }

    /// The kernel reports an interrupt or a job-control stop ahead of a fault that is already pending. This goes on to
    /// such a fault, which takes no instruction, and returns it in place of `stop`. Job control is then reported again.
    pub fn fault_first(&mut self, stop: Stop) -> Result<Stop> {
        let mut next = stop;
        while matches!(next, Stop::Interrupted | Stop::JobControl) && self.has_pending_fault()? {
            self.run(Until::Event, 0)?;
            let later;
            (later, next) = Self::from_status(self.tid, statuses::next_stop(self.tid, || false)?)?;
            self.follow(&later);
        }
        if stop == Stop::JobControl && next != stop {
            self.tid.interrupt()?;
        }
        Ok(next)
    }

    fn has_pending_fault(&self) -> Result<bool> {
        let mut place = 0;
        while let Some(signal) =
            ptrace::pending_signal(self.tid.0, Queue::Thread, place).doing("read a signal")?.map(Signal)
        {
            // A program can send itself what looks like a fault, but a real one is never blocked.
            if (signal.is_fault() || signal.seccomp_trap().is_some())
                && self.signal_mask()? & signal_bit(signal.number()) == 0
            {
                return Ok(true);
            }
            place += 1;
        }
        Ok(false)
    }

    /// Whether a signal that the task does not block is pending, so that it would stop for that before it ran.
    pub fn has_signal_due(&self) -> Result<bool> {
        const MAX_LOOKED_AT: u64 = 64;
        for queue in [Queue::Thread, Queue::Process] {
            for place in 0..MAX_LOOKED_AT {
                let Some(info) = ptrace::pending_signal(self.tid.0, queue, place).doing("read a signal")? else {
                    break;
                };
                if self.signal_mask()? & signal_bit(Signal(info).number()) == 0 {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    pub fn extended(&self) -> Result<Extended> {
        ptrace::xsave(self.tid.0).map(|area| Extended::from_xsave(&area)).doing("read vector registers")
    }

    pub fn set_extended(&mut self, extended: &Extended) -> Result<()> {
        self.replace_extended(extended).map(drop)
    }

    /// Sets the floating-point and vector registers, and returns what they were.
    pub fn replace_extended(&mut self, extended: &Extended) -> Result<Extended> {
        let mut area = ptrace::xsave(self.tid.0).doing("read vector registers")?;
        let former = Extended::from_xsave(&area);
        extended.store_in(&mut area);
        ptrace::set_xsave(self.tid.0, &area).doing("set vector registers").map(|()| former)
    }

    pub fn signal_mask(&self) -> Result<u64> {
        ptrace::signal_mask(self.tid.0).doing("read a signal mask")
    }

    pub fn set_signal_mask(&mut self, mask: u64) -> Result<()> {
        ptrace::set_signal_mask(self.tid.0, mask).doing("set a signal mask")
    }
}
