//! Installing a seccomp filter, and answering the calls that it hands over.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

pub use libc::sock_filter as Instruction;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Pid;

const AUDIT_ARCH_64BIT: u32 = 1 << 31;

/// The flags that give a new filter a [`Notifier`]. Once a call has been received, a signal must not make the caller
/// abandon work that is being done for it.
pub const WITH_NOTIFIER: u64 = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;

/// Puts this thread and all its descendants under `program`. Needs `no_new_privs`.
pub fn install(program: &[Instruction]) -> io::Result<()> {
    load(program, 0).map(drop)
}

/// As [`install`], for a program that returns `SECCOMP_RET_USER_NOTIF`. The descriptor makes a [`Notifier`].
pub fn install_with_notifier(program: &[Instruction]) -> io::Result<OwnedFd> {
    let fd = load(program, WITH_NOTIFIER)?;
    // SAFETY: with NEW_LISTENER the call returns a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

fn load(program: &[Instruction], flags: libc::c_ulong) -> io::Result<usize> {
    let len = program.len().try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    // Without SPEC_ALLOW some kernels turn on mitigations that slow the filtered program and protect only itself.
    let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel reads `len` instructions and keeps its own copy.
    crate::check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
}

/// The receiving end of a filter's notifications.
pub struct Notifier(OwnedFd);

/// A call that waits for an answer.
pub struct Notification {
    id: u64,
    pub thread: Option<Pid>,
    pub number: i64,
    /// The call is a 32-bit one, and `number` is from the table of i386.
    pub is_i386: bool,
    pub args: [u64; 6],
}

impl Notifier {
    pub fn new(fd: OwnedFd) -> Self {
        const SET_FLAGS: libc::Ioctl = 0x4008_2104;
        const SYNC_WAKE_UP: u64 = 1;
        // SAFETY: the argument is a value. Before Linux 6.6 the request fails, and answers are merely slower.
        unsafe { libc::ioctl(fd.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    /// Answers each call until the last filtered process is gone. `decide` lets a call go on, or with a result (a
    /// negative errno for failure) finishes it without running it.
    pub fn serve(&self, mut decide: impl FnMut(&Notification) -> Option<i64>) {
        loop {
            let mut waiting = [PollFd::new(&self.0, PollFlags::IN)];
            if poll(&mut waiting, None).is_ok() && !waiting[0].revents().contains(PollFlags::IN) {
                return;
            }
            // Both steps fail when the caller is interrupted or killed meanwhile.
            if let Ok(call) = self.receive() {
                let _ = self.answer(&call, decide(&call));
            }
        }
    }

    fn receive(&self) -> io::Result<Notification> {
        // SAFETY: all zeroes is a valid seccomp_notif, and the one that the kernel demands.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request's number encodes the size of `call`.
        crate::check(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) }.into())?;
        let thread = Pid::from_raw(call.pid as i32);
        let is_i386 = call.data.arch & AUDIT_ARCH_64BIT == 0;
        Ok(Notification { id: call.id, thread, number: call.data.nr.into(), is_i386, args: call.data.args })
    }

    fn answer(&self, call: &Notification, result: Option<i64>) -> io::Result<()> {
        let flags = if result.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
        let result = result.unwrap_or(0);
        let answer = libc::seccomp_notif_resp { id: call.id, val: result.max(0), error: result.min(0) as i32, flags };
        // SAFETY: the request's number encodes the size of `answer`.
        let sent = unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
        crate::check(sent.into()).map(drop)
    }
}
