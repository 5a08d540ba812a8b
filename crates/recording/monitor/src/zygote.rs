//! The process that every replayed or following address space is forked from. It has nothing mapped but cordon's zone.

use std::os::fd::OwnedFd;

use cordon_abi::agent::{MONITOR_CALL, ZONE_END};
use cordon_abi::{PAGE, nr};
use cordon_base::OrLog;
use cordon_confine::EmptyBox;
use cordon_sys::bpf::{if_equal, ret};
use cordon_tracee::{
    CALL_THEN_TRAP, Doing, Memory, Report, Stop, Stopped, SyscallSite, Tid, Until, if_alive, wait_for,
};
use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS};
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use crate::{Result, arch, seccomp};

/// Where syscalls are injected into a zygote and its descendants.
pub const SYSCALL_SITE: SyscallSite = SyscallSite::Trapping(MONITOR_CALL);
/// All of a zygote's descendants share one descriptor table, so that each file is passed to the box once.
pub const FORK_FLAGS: u64 = (libc::CLONE_FILES | libc::SIGCHLD) as u64;

pub struct Zygote(Stopped);

impl Zygote {
    /// Makes the empty box for a zygote. The calling process must have only one thread.
    pub fn prepare() -> Result<EmptyBox> {
        Ok(EmptyBox::new(&arch::empty_program())?)
    }

    /// Makes this thread the zygote's tracer, and empties its address space. The monitor may inject the syscalls that
    /// build an address space, and `more_syscalls`. Also returns the socket by which descriptors reach the box.
    pub fn start(empty: EmptyBox, more_syscalls: &[u32]) -> Result<(Self, OwnedFd)> {
        let tid = Tid(empty.pid().as_raw_pid());
        tid.seize(0)?;
        // Should memory run out between two checks of the limit, the kernel is to end these processes and no others.
        std::fs::write(cordon_tracee::procfs::path(tid, "oom_score_adj"), "1000").or_log("raise an OOM score");
        let socket = empty.release()?;
        let mut stopped = loop {
            match wait_for(tid)? {
                (stopped, Stop::Signal(signal)) if signal.is_fault() => break stopped,
                (stopped, _) => stopped.resume(Until::Event)?,
            }
        };
        let memory = Memory::of(tid);
        memory.force(MONITOR_CALL, &CALL_THEN_TRAP)?;
        // This unmaps the stack and the vDSO. A kernel that has sealed the vDSO keeps it, and then the rest goes piece
        // by piece.
        if stopped.syscall(SYSCALL_SITE, nr::munmap, &[ZONE_END, (1 << 47) - PAGE - ZONE_END])? != 0 {
            for area in cordon_tracee::procfs::areas(tid)?.into_iter().filter(|area| area.range.start >= ZONE_END) {
                stopped.syscall(SYSCALL_SITE, nr::munmap, &[area.range.start, area.range.end - area.range.start])?;
            }
        }
        seccomp::install(&mut stopped, &memory, SYSCALL_SITE, &filter(more_syscalls), 0)?;
        Ok((Self(stopped), socket))
    }

    pub fn memory(&self) -> Memory {
        Memory::of(self.0.tid())
    }

    pub fn fork(&mut self) -> Result<Stopped> {
        Ok(self.0.fork(SYSCALL_SITE, FORK_FLAGS)?)
    }
}

impl Drop for Zygote {
    fn drop(&mut self) {
        // It is the box's init, so everything else goes with it.
        if_alive(self.0.tid().signal(libc::SIGKILL)).or_log("end an empty box");
        // It ends last, once the others have been waited for. A later replay must not hear of them.
        let is_over = |report| matches!(report, Some(Report::Ended(tid, _)) if tid == self.0.tid());
        while cordon_tracee::wait().is_ok_and(|report| !is_over(report)) {}
    }
}

/// Lets the stack of one of a zygote's descendants grow to `limit` bytes.
pub fn limit_stack(process: Tid, limit: u64) -> Result<()> {
    let maximum = getrlimit(Resource::Stack).maximum;
    let limit = Rlimit { current: Some(maximum.unwrap_or(u64::MAX).min(limit)), maximum };
    Ok(prlimit(Some(process.as_pid()), Resource::Stack, limit).map(drop).doing("limit a stack")?)
}

/// This is defence in depth: no syscall of the program's should reach the kernel, and the monitor injects only a few.
fn filter(more_syscalls: &[u32]) -> Vec<cordon_sys::seccomp::Instruction> {
    let needed = [nr::mmap, nr::munmap, nr::mprotect, nr::mremap, nr::madvise, nr::recvmsg, nr::close_range, nr::clone];
    let mut program = seccomp::only_native_syscalls(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    program.extend(seccomp::unless_from(MONITOR_CALL, SECCOMP_RET_KILL_PROCESS));
    program.extend(needed.iter().chain(more_syscalls).flat_map(|number| if_equal(*number, &[ret(SECCOMP_RET_ALLOW)])));
    program.push(ret(SECCOMP_RET_KILL_PROCESS));
    program
}
