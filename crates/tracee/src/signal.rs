use cordon_sys::trace::ptrace::SignalInfo;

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
        u64::from(self.int(16) as u32) | u64::from(self.int(20) as u32) << 32
    }

    /// Whether an instruction of the task's own raised it.
    pub fn is_fault(&self) -> bool {
        use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
        matches!(self.number(), SIGSEGV | SIGBUS | SIGFPE | SIGILL | SIGTRAP) && self.code() > 0
    }

    /// The SIGSYS by which a seccomp filter refuses a call.
    pub fn from_seccomp(errno: u16, call: u32, after: u64, architecture: u32) -> Self {
        const SYS_SECCOMP: u32 = 1;
        let ints =
            [libc::SIGSYS as u32, errno.into(), SYS_SECCOMP, 0, after as u32, (after >> 32) as u32, call, architecture];
        Self(std::array::from_fn(|index| ints.get(index / 4).map_or(0, |int| int.to_le_bytes()[index % 4])))
    }

    fn int(&self, offset: usize) -> i32 {
        i32::from_le_bytes(std::array::from_fn(|index| self.0[offset + index]))
    }
}
