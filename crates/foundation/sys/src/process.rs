//! Forking, and other work on processes.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::time::{Duration, Instant};

use cordon_base::status::OWN_ERROR;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, WaitIdStatus, pidfd_open, waitid};
use rustix::thread::UnshareFlags;

/// A forked process. Its descriptor becomes readable when it ends.
#[derive(Debug)]
pub struct Child {
    pid: Pid,
    pidfd: OwnedFd,
}

impl Child {
    pub(crate) fn new(pid: Pid) -> io::Result<Self> {
        Ok(Self { pid, pidfd: pidfd_open(pid, PidfdFlags::empty())? })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Waits for this child, and no other, to end.
    pub fn wait(&self) -> io::Result<WaitIdStatus> {
        let status = retry_on_intr(|| waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED))?;
        status.ok_or_else(|| io::ErrorKind::WouldBlock.into())
    }
}

impl AsFd for Child {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

/// Runs `body` in a copy of this process, in new `namespaces`, and exits with what it returns.
///
/// The copy has only descriptors 0-2 and `keep`, so `body` must use no other that it did not open. In the parent,
/// `body` is dropped with all that it owns. Fails if this process has more than one thread.
pub fn fork(namespaces: UnshareFlags, keep: &[RawFd], body: impl FnOnce() -> u8) -> io::Result<Child> {
    Child::new(clone((namespaces & ALL_NAMESPACES).bits(), keep, body)?)
}

/// As [`fork`], but the copy is a child of this process's parent.
pub(crate) fn fork_sibling(namespaces: UnshareFlags, keep: &[RawFd], body: impl FnOnce() -> u8) -> io::Result<Pid> {
    clone((namespaces & ALL_NAMESPACES).bits() | libc::CLONE_PARENT as u32, keep, body)
}

/// `flags` may name namespaces and `CLONE_PARENT`, and nothing else.
fn clone(flags: u32, keep: &[RawFd], body: impl FnOnce() -> u8) -> io::Result<Pid> {
    check_alone()?;
    let with_signal = libc::c_long::from(flags) | libc::c_long::from(libc::SIGCHLD);
    // SAFETY: there is one thread, so no lock is held and the copy may do anything. Given no stack and no flag that
    // shares anything, clone is fork.
    let forked = unsafe {
        if flags == 0 { libc::fork().into() } else { libc::syscall(libc::SYS_clone, with_signal, 0, 0, 0, 0) }
    };
    let Some(pid) = Pid::from_raw(crate::check(forked)? as i32) else {
        cordon_base::logging::leave_file_to_parent();
        let run = || close_all_except(keep).map_or(OWN_ERROR, |()| body());
        let status = catch_unwind(AssertUnwindSafe(run)).unwrap_or(OWN_ERROR);
        // SAFETY: always sound. Never returning keeps the parent's destructors away from the closed descriptors.
        unsafe { libc::_exit(status.into()) }
    };
    Ok(pid)
}

pub(crate) fn check_alone() -> io::Result<()> {
    if is_alone() { Ok(()) } else { Err(io::Error::other("a process with several threads cannot fork")) }
}

fn is_alone() -> bool {
    // SAFETY: unsharing the address space changes nothing; the kernel only checks that nobody shares it.
    unsafe { libc::unshare(libc::CLONE_VM) == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::EINVAL) }
}

/// Gives the other threads time to end, before a [`fork`]. Even one that has been joined takes a moment more.
pub fn wait_until_alone() {
    let deadline = Instant::now() + Duration::from_secs(15);
    while !is_alone() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(50));
    }
}

/// Exits with 0 at once, and leaves `body` to an orphan that nobody waits for. Returns only if it cannot.
///
/// The orphan takes over this process's memory, which is far quicker than copying it and tearing the original down. Of
/// the descriptors it has only 0-2 and `keep`.
pub fn exit_leaving(keep: &[RawFd], body: &mut dyn FnMut()) {
    extern "C" fn orphan(work: *mut libc::c_void) -> i32 {
        // SAFETY: it points to `work` below, in a frame that is never left.
        let (keep, body) = unsafe { &mut *work.cast::<(&[RawFd], &mut dyn FnMut())>() };
        cordon_base::logging::leave_file_to_parent();
        let has_run = matches!(catch_unwind(AssertUnwindSafe(|| close_all_except(keep).map(|()| body()))), Ok(Ok(())));
        if has_run { 0 } else { OWN_ERROR.into() }
    }
    const STACK: usize = 8 << 20;
    let (mut stack, mut work) = (Vec::<u128>::with_capacity(STACK / 16), (keep, body));
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    // SAFETY: there is one thread, and once the orphan exists it makes only calls that cannot fail, and so touches nothing
    // that the orphan uses, not even errno. The orphan has a stack of its own, which is never freed.
    unsafe {
        if is_alone() && libc::clone(orphan, top.cast(), libc::CLONE_VM | libc::SIGCHLD, (&raw mut work).cast()) > 0 {
            // Whoever closes a descriptor last does the work of that, which should be the orphan.
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
            libc::_exit(0);
        }
    }
}

const ALL_NAMESPACES: UnshareFlags = UnshareFlags::NEWNS
    .union(UnshareFlags::NEWUSER)
    .union(UnshareFlags::NEWPID)
    .union(UnshareFlags::NEWNET)
    .union(UnshareFlags::NEWIPC)
    .union(UnshareFlags::NEWUTS)
    .union(UnshareFlags::NEWCGROUP);

fn close_all_except(keep: &[RawFd]) -> io::Result<()> {
    let mut keep: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd() as u32).collect();
    keep.sort_unstable();
    let mut first = 3;
    for kept in keep.into_iter().chain([u32::MAX]) {
        if first < kept {
            // SAFETY: the owners of these descriptors are in frames that the forked copy never returns to.
            crate::check(unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) })?;
        }
        first = first.max(kept.saturating_add(1));
    }
    Ok(())
}

/// Gives up the standard streams and the working directory. A process that lives long must not keep its caller's pipe
/// open, or its directory in use.
pub fn leave_caller() -> io::Result<()> {
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok(rustix::process::chdir("/")?)
}

/// Hands freed heap back to the kernel, for a process that is about to idle.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: touches only memory that the allocator holds free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Reads another process's memory at `address`, and returns how many bytes came. A read is cut short at a page's edge.
pub fn read_memory(pid: Pid, address: u64, into: &mut [u8]) -> io::Result<usize> {
    let length = into.len().min(4096 - (address % 4096) as usize);
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: length };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: length };
    // SAFETY: the kernel writes at most `length` bytes, which `into` has; the remote address is not ours to deref.
    crate::check(unsafe { libc::process_vm_readv(pid.as_raw_pid(), &local, 1, &remote, 1, 0) } as _)
}

/// Asks the kernel to move a range of a process's memory out of RAM. Needs `CAP_SYS_NICE`.
pub fn page_out(pidfd: BorrowedFd, range: std::ops::Range<usize>) -> io::Result<()> {
    let range = libc::iovec { iov_base: range.start as *mut _, iov_len: range.len() };
    // SAFETY: the kernel reads the one iovec; paging out changes no content.
    let advised =
        unsafe { libc::syscall(libc::SYS_process_madvise, pidfd.as_raw_fd(), &range, 1, libc::MADV_PAGEOUT, 0) };
    crate::check(advised).map(drop)
}

/// When the calling thread wakes, it is to wait for a CPU and not take one from a thread that is running. It keeps
/// its fair share.
pub fn never_preempt() {
    // SAFETY: the call only reads the parameters. If it fails, the thread is scheduled as before.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &libc::sched_param { sched_priority: 0 }) };
}

/// Has `command` inherit these descriptors under their own numbers, and no other above 2, and be killed when the thread
/// that starts it ends.
pub fn inherit_and_tie_to_thread(command: &mut Command, descriptors: Vec<RawFd>) -> &mut Command {
    // SAFETY: the closure makes only system calls, which change nothing but flags of the child's own.
    unsafe {
        command.pre_exec(move || {
            crate::check(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL).into())?;
            crate::check(libc::syscall(libc::SYS_close_range, 3, RawFd::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
            descriptors.iter().try_for_each(|&kept| crate::check(libc::fcntl(kept, libc::F_SETFD, 0).into()).map(drop))
        })
    }
}
