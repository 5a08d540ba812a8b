//! Signals, as ptrace shows them.

use cordon_sys::trace::ptrace::SignalInfo;

/// The `si_code` of a SIGSYS that a filter has raised.
const SYS_SECCOMP: u32 = 1;

/// A signal, with all of its `siginfo_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(pub SignalInfo);

/// The bit of a signal in a mask.
pub const fn signal_bit(number: i32) -> u64 {
    1 << (number - 1)
}

impl Signal {
    pub fn number(&self) -> i32 {
        self.int(0)
    }

    pub fn code(&self) -> i32 {
        self.int(8)
    }

    /// The process that sent it, or 0 if that is outside the receiver's PID namespace.
    pub fn sender(&self) -> i32 {
        self.int(16)
    }

    /// The address that faulted.
    pub fn address(&self) -> u64 {
        self.word(16)
    }

    /// Whether an instruction of the task's own raised it.
    pub fn is_fault(&self) -> bool {
        use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
        matches!(self.number(), SIGSEGV | SIGBUS | SIGFPE | SIGILL | SIGTRAP) && self.code() > 0
    }

    /// The SIGSYS by which a seccomp filter refuses a call.
    pub fn from_seccomp(errno: u16, call: u32, after: u64, architecture: u32) -> Self {
        let (low, high) = (after as u32, (after >> 32) as u32);
        Self::from_ints([libc::SIGSYS as u32, errno.into(), SYS_SECCOMP, 0, low, high, call, architecture])
    }

    /// Returns the filter's errno and the call's number, if a seccomp filter raised it.
    pub fn seccomp_trap(&self) -> Option<(u16, u32)> {
        let is_trap = (self.number(), self.code() as u32) == (libc::SIGSYS, SYS_SECCOMP);
        is_trap.then(|| (self.int(4) as u16, self.int(24) as u32))
    }

    /// Whether a timer raised it.
    pub fn is_timer(&self) -> bool {
        use libc::{SI_KERNEL, SI_TIMER, SIGALRM, SIGPROF, SIGVTALRM};
        matches!((self.code(), self.number()), (SI_TIMER, _) | (SI_KERNEL, SIGALRM | SIGVTALRM | SIGPROF))
    }

    /// Makes a signal as the kernel sends it, with no details.
    pub fn from_kernel(number: i32) -> Self {
        Self::from_ints([number as u32, 0, libc::SI_KERNEL as u32, 0, 0, 0, 0, 0])
    }

    /// Makes a timer's signal, with the id and the value that `timer_create` dealt in.
    pub fn from_timer(number: i32, id: i32, value: u64) -> Self {
        Self::from_ints([number as u32, 0, libc::SI_TIMER as u32, 0, id as u32, 0, value as u32, (value >> 32) as u32])
    }

    /// Returns the timer's id and value, if a POSIX timer raised it.
    pub fn timer(&self) -> Option<(i32, u64)> {
        (self.code() == libc::SI_TIMER).then(|| (self.int(16), self.word(24)))
    }

    pub fn is_of_same_timer(&self, other: &Self) -> bool {
        self.timer().is_some() && self.timer() == other.timer()
    }

    /// Merges a later signal into this one. A timer's signal counts that as an overrun, as the kernel does.
    pub fn absorb(&mut self, later: &Self) {
        const OVERRUN: usize = 20;
        if self.is_of_same_timer(later) {
            let sum = self.int(OVERRUN).saturating_add(later.int(OVERRUN)).saturating_add(1);
            self.0[OVERRUN..][..4].copy_from_slice(&sum.to_le_bytes());
        }
    }

    fn from_ints(ints: [u32; 8]) -> Self {
        Self(std::array::from_fn(|index| ints.get(index / 4).map_or(0, |int| int.to_le_bytes()[index % 4])))
    }

    fn word(&self, offset: usize) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|index| self.0[offset + index]))
    }

    fn int(&self, offset: usize) -> i32 {
        i32::from_le_bytes(std::array::from_fn(|index| self.0[offset + index]))
    }
}
