//! System calls made in a tracee's name.

use std::io;

use cordon_abi::failed;

use crate::Register::{Cs, Flags, OrigRax, Rax, Rip};
use crate::{Doing, Error, Registers, Result, Stop, Stopped, Tid, Until, signal_bit, wait_for};

/// `syscall; int3`.
pub const CALL_THEN_TRAP: [u8; 3] = [0x0f, 0x05, 0xcc];

/// The address of a `syscall` instruction in the tracee, and the quickest way to follow a call made there.
#[derive(Clone, Copy, Debug)]
pub enum SyscallSite {
    /// No seccomp filter can be relied on to send the syscall to the tracer.
    Unfiltered(u64),
    /// A seccomp filter stops the task as it enters the syscall.
    Filtered(u64),
    /// It is [`CALL_THEN_TRAP`], and the tracee has no use for SIGTRAP. This takes one stop instead of two.
    Trapping(u64),
}

impl SyscallSite {
    pub(crate) fn address(self) -> u64 {
        let (Self::Unfiltered(at) | Self::Filtered(at) | Self::Trapping(at)) = self;
        at
    }
}

/// What a task met on its way to a syscall.
#[derive(Clone, Copy, Debug, Default)]
pub struct Approach {
    /// It was to stop for job control. It does so when it next leaves the kernel, or gets its intercepted signals.
    pub was_stopped: bool,
    /// Those of the signals that it has dropped which came from timers.
    pub timers: u64,
    /// A filter has failed the syscall with this result, and the task is at its end.
    pub refusal: Option<i64>,
}

impl Stopped {
    /// Runs the task to the stop by which a filter sends it to the tracer, at a syscall that is a few instructions away.
    /// On the way it takes and drops each of the signals in the set `unwanted`, and leaves all others pending.
    pub fn run_to_syscall(&mut self, mut unwanted: u64) -> Result<Approach> {
        let (mask, mut approach, mut job_control) = (self.signal_mask()?, Approach::default(), false);
        let mut has_entered = false;
        loop {
            self.set_signal_mask(!unwanted)?;
            match self.run_to_stop(Until::Syscall, || false)? {
                Stop::Seccomp => break,
                Stop::Syscall if !has_entered => has_entered = true,
                Stop::Syscall => break approach.refusal = Some(self.registers.result()),
                Stop::Interrupted => {}
                Stop::JobControl => job_control = true,
                Stop::Signal(signal) if signal.number() == libc::SIGSTOP => self.intercepted.push(signal),
                Stop::Signal(signal) if !signal.is_fault() => {
                    // A timer could expire again each time before the task is resumed.
                    unwanted &= !signal_bit(signal.number());
                    approach.timers |= if signal.is_timer() { signal_bit(signal.number()) } else { 0 };
                }
                _ => return Err(overwritten()),
            }
        }
        self.set_signal_mask(mask)?;
        if job_control {
            self.tid().interrupt()?;
        }
        Ok(Approach { was_stopped: job_control || !self.intercepted.is_empty(), ..approach })
    }

    /// Makes a call and returns its raw result, leaving the registers as they were.
    ///
    /// A call that the task was about to make is skipped, and one that was to be restarted is not.
    pub fn syscall(&mut self, site: SyscallSite, number: u32, args: &[u64]) -> Result<i64> {
        self.call_noting(site, number, args, &mut None)
    }

    /// As [`Stopped::syscall`], for a call that must succeed.
    pub fn checked_syscall(
        &mut self,
        site: SyscallSite,
        action: &'static str,
        number: u32,
        args: &[u64],
    ) -> Result<u64> {
        match self.syscall(site, number, args)? {
            result if failed(result) => Err(Error::Io(action, io::Error::from_raw_os_error(-result as i32))),
            result => Ok(result as u64),
        }
    }

    /// Copies the process with `clone`. The copy is stopped, with this task's registers.
    pub fn fork(&mut self, site: SyscallSite, flags: u64) -> Result<Self> {
        let mut child = None;
        let result = self.call_noting(site, cordon_abi::nr::clone, &[flags, 0, 0, 0, 0], &mut child)?;
        let child = child.ok_or_else(|| io::Error::from_raw_os_error(-result as i32)).doing("make a process")?;
        let (mut child, _) = wait_for(child)?;
        child.registers = self.registers;
        Ok(child)
    }

    fn call_noting(&mut self, site: SyscallSite, number: u32, args: &[u64], child: &mut Option<Tid>) -> Result<i64> {
        let (at, saved) = (site.address(), self.registers);
        self.registers.set_args(args);
        for (register, value) in
            [(Rip, at), (Rax, number.into()), (OrigRax, !0), (Cs, Registers::LONG_MODE), (Flags, 0)]
        {
            self.registers[register] = value;
        }
        let (mut entered, mut job_control, mut saved_mask) = (false, false, None);
        let result = loop {
            let by_edges = entered || matches!(site, SyscallSite::Unfiltered(_));
            self.run(if by_edges { Until::Syscall } else { Until::Event }, 0)?;
            let (later, stop) = wait_for(self.tid())?;
            self.follow(&later);
            let ours = self.registers[Rip] == at + 2 && self.registers.syscall_number() == number;
            match (stop, site) {
                (Stop::Syscall, _) if entered => break self.registers.result(),
                (Stop::Syscall | Stop::Seccomp, _) if ours => entered = true,
                (Stop::Signal(it), SyscallSite::Trapping(_)) if it.is_fault() && self.registers[Rip] == at + 3 => {
                    break self.registers.result();
                }
                (Stop::Signal(signal), _) if !signal.is_fault() => {
                    // A timer can expire again before the task is resumed, and would never let it make the call. A
                    // new process must not inherit the mask.
                    if number != cordon_abi::nr::clone
                        && self.intercepted.iter().any(|it| it.number() == signal.number())
                    {
                        let mask = self.signal_mask()?;
                        saved_mask.get_or_insert(mask);
                        self.set_signal_mask(mask | signal_bit(signal.number()))?;
                    }
                    self.intercepted.push(signal);
                }
                (Stop::Spawned(tid), _) => *child = Some(tid),
                (Stop::JobControl, _) => job_control = true,
                (Stop::Interrupted, _) => {}
                _ => return Err(overwritten()),
            }
        };
        self.registers = saved;
        if let Some(mask) = saved_mask {
            self.set_signal_mask(mask)?;
        }
        if job_control {
            // The task was run in spite of its stop. This makes it report the stop again.
            self.tid().interrupt()?;
        }
        Ok(result)
    }
}

fn overwritten() -> Error {
    Error::Io("control a process", io::Error::other("cordon's code in it has been overwritten"))
}
