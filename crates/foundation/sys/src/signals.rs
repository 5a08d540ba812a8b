//! Signals as events, and the signal state that a program inherits.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use cordon_base::OrLog;
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
pub use rustix::process::Signal;

/// A set of signals, laid out as the kernel has it: bit N-1 for signal N.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SignalSet(pub u64);

impl SignalSet {
    pub const ALL: Self = Self(u64::MAX);

    pub fn of(signals: &[Signal]) -> Self {
        Self(signals.iter().fold(0, |set, signal| set | 1 << (signal.as_raw() - 1)))
    }

    fn has(self, number: i32) -> bool {
        self.0 >> (number - 1) & 1 == 1
    }

    /// The signals that this process ignores.
    pub fn ignored() -> Self {
        let is_ignored = |&number: &i32| {
            // SAFETY: all zeroes is a valid sigaction, and with no new action the call only fills in the old one.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(number, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
            }
        };
        Self((1..32).filter(is_ignored).fold(0, |set, number| set | 1 << (number - 1)))
    }

    /// Ignores exactly these signals, gives all others their default action, and blocks none.
    pub fn ignore_only(self) {
        for number in 1..32 {
            // SAFETY: neither disposition runs any code of ours. SIGKILL and SIGSTOP refuse, which is harmless.
            unsafe { libc::signal(number, if self.has(number) { libc::SIG_IGN } else { libc::SIG_DFL }) };
        }
        Self::default().mask(libc::SIG_SETMASK);
    }

    /// Blocks these signals in this thread and in those that it starts.
    pub fn block(self) {
        self.mask(libc::SIG_BLOCK);
    }

    pub fn unblock(self) {
        self.mask(libc::SIG_UNBLOCK);
    }

    fn mask(self, how: i32) {
        // SAFETY: the kernel reads the eight bytes that it is given.
        unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &self.0, 0usize, size_of::<u64>()) };
    }
}

/// Signals taken as events. The descriptor is readable while one waits.
#[derive(Debug)]
pub struct Signals(OwnedFd);

pub struct CaughtSignal {
    pub signal: Signal,
    /// Raised by the kernel, as for a terminal's Ctrl-C, and not sent by a process.
    pub from_kernel: bool,
}

impl Signals {
    /// Blocks `signals`, which arrive here from now on. Call it before starting any thread.
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let set = SignalSet::of(signals);
        set.block();
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the kernel reads the eight bytes that it is given.
        let fd = crate::check(unsafe { libc::syscall(libc::SYS_signalfd4, -1, &set.0, size_of::<u64>(), flags) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as i32) }))
    }

    /// Has SIGIO arrive here, for this thread alone, whenever the other end of a pipe is used.
    pub fn from_pipe(end: BorrowedFd) -> io::Result<Self> {
        const F_SETOWN_EX: i32 = 15;
        const F_OWNER_TID: i32 = 0;
        let signals = Self::catch(&[Signal::IO])?;
        let owner = [F_OWNER_TID, rustix::thread::gettid().as_raw_pid()];
        // SAFETY: the kernel reads a `struct f_owner_ex`, which is two ints.
        crate::check(unsafe { libc::fcntl(end.as_raw_fd(), F_SETOWN_EX, &owner) }.into())?;
        fcntl_setfl(end, fcntl_getfl(end)? | OFlags::ASYNC)?;
        Ok(signals)
    }

    /// The next signal that waits, if any.
    pub fn take(&self) -> Option<CaughtSignal> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        match rustix::io::read(&self.0, &mut info) {
            Err(rustix::io::Errno::AGAIN) => return None,
            other => other.or_log("read a signal")?,
        };
        let field = |at: usize| i32::from_ne_bytes([info[at], info[at + 1], info[at + 2], info[at + 3]]);
        let signal = Signal::from_named_raw(field(std::mem::offset_of!(libc::signalfd_siginfo, ssi_signo)))?;
        let from_kernel = field(std::mem::offset_of!(libc::signalfd_siginfo, ssi_code)) == libc::SI_KERNEL;
        Some(CaughtSignal { signal, from_kernel })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
