//! The process that every replayed or following address space is forked from. It has nothing mapped but cordon's zone.

use std::os::fd::OwnedFd;

use cordon_abi::agent::{DATA, MONITOR_CALL, ZONE, ZONE_END};
use cordon_abi::{PAGE, nr};
use cordon_confine::EmptyBox;
use cordon_sys::bpf::{if_equal, ret};
use cordon_tracee::{CALL_THEN_TRAP, Doing, Memory, Report, Stop, Stopped, SyscallSite, Tid, Until, wait_for};
use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS};
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use crate::{Result, seccomp};

pub const GATE: SyscallSite = SyscallSite::Trapping(MONITOR_CALL);
/// All its offspring share one descriptor table, so that each file is passed to the box once.
pub const FORK_FLAGS: u64 = (libc::CLONE_FILES | libc::SIGCHLD) as u64;

pub struct Zygote(Stopped);

impl Zygote {
    /// The box for one. The calling process must have only one thread.
    pub fn prepare() -> Result<EmptyBox> {
        Ok(EmptyBox::new(&program())?)
    }

    /// The monitor may make `more_calls` than those that build an address space. Also returns the socket by which
    /// descriptors reach the box.
    pub fn start(empty: EmptyBox, more_calls: &[u32]) -> Result<(Self, OwnedFd)> {
        let tid = Tid(empty.pid().as_raw_pid());
        tid.seize(0)?;
        // Should memory run out between two checks of the limit, the kernel is to end these processes and no others.
        let _ = std::fs::write(cordon_tracee::procfs::path(tid, "oom_score_adj"), "1000");
        let socket = empty.release()?;
        let mut stopped = loop {
            match wait_for(tid)? {
                (stopped, Stop::Signal(signal)) if signal.is_fault() => break stopped,
                (stopped, _) => stopped.resume(Until::Event)?,
            }
        };
        let memory = Memory::of(tid);
        memory.force(MONITOR_CALL, &CALL_THEN_TRAP)?;
        // The stack and the vDSO. A kernel that has sealed the vDSO keeps it, and then the rest goes piece by piece.
        if stopped.syscall(GATE, nr::munmap, &[ZONE_END, (1 << 47) - PAGE - ZONE_END])? != 0 {
            for area in cordon_tracee::procfs::areas(tid)?.into_iter().filter(|area| area.range.start >= ZONE_END) {
                stopped.syscall(GATE, nr::munmap, &[area.range.start, area.range.end - area.range.start])?;
            }
        }
        seccomp::install(&mut stopped, &memory, GATE, &filter(more_calls))?;
        Ok((Self(stopped), socket))
    }

    pub fn memory(&self) -> Memory {
        Memory::of(self.0.tid())
    }

    pub fn fork(&mut self) -> Result<Stopped> {
        Ok(self.0.fork(GATE, FORK_FLAGS)?)
    }
}

impl Drop for Zygote {
    fn drop(&mut self) {
        // It is the box's init, so everything else goes with it.
        let _ = self.0.tid().signal(libc::SIGKILL);
        // It ends last, once the others have been waited for. A later replay must not hear of them.
        let is_over = |report| matches!(report, Some(Report::Ended(tid, _)) if tid == self.0.tid());
        while cordon_tracee::wait().is_ok_and(|report| !is_over(report)) {}
    }
}

/// Lets the stack of one of its offspring grow to `limit` bytes.
pub fn limit_stack(process: Tid, limit: u64) -> Result<()> {
    let maximum = getrlimit(Resource::Stack).maximum;
    let limit = Rlimit { current: Some(maximum.unwrap_or(u64::MAX).min(limit)), maximum };
    Ok(prlimit(Some(process.as_pid()), Resource::Stack, limit).map(drop).doing("limit a stack")?)
}

/// A second wall: no call of the program's should get this far, and the monitor's own need little.
fn filter(more_calls: &[u32]) -> Vec<cordon_sys::seccomp::Instruction> {
    let needed = [nr::mmap, nr::munmap, nr::mprotect, nr::mremap, nr::madvise, nr::recvmsg, nr::close_range, nr::clone];
    let mut program = seccomp::only_native_syscalls();
    program.extend(seccomp::unless_from(MONITOR_CALL, SECCOMP_RET_KILL_PROCESS));
    program.extend(needed.iter().chain(more_calls).flat_map(|number| if_equal(*number, &[ret(SECCOMP_RET_ALLOW)])));
    program.push(ret(SECCOMP_RET_KILL_PROCESS));
    program
}

/// An executable that maps the zone and traps at once.
fn program() -> Vec<u8> {
    const HEADER: u64 = 64;
    const SEGMENT: u64 = 56;
    const CODE: u64 = HEADER + 3 * SEGMENT;
    let segment = |kind: u32, rights: u32, address: u64, in_file: u64, in_memory: u64| {
        [u64::from(kind) | u64::from(rights) << 32, 0, address, address, in_file, in_memory, PAGE]
    };
    // A 64-bit, little-endian executable for x86-64, with three segments.
    let header =
        [0x0001_0102_464c_457f, 0, 0x0000_0001_003e_0002, ZONE + CODE, HEADER, 0, SEGMENT << 48 | HEADER << 32, 3];
    let segments = [
        segment(libc::PT_LOAD, libc::PF_R | libc::PF_X, ZONE, DATA - ZONE, DATA - ZONE),
        segment(libc::PT_LOAD, libc::PF_R | libc::PF_W, DATA, 0, ZONE_END - DATA),
        // Without this, all that is readable would be executable.
        segment(libc::PT_GNU_STACK, libc::PF_R | libc::PF_W, 0, 0, 0),
    ];
    let mut bytes: Vec<u8> = header.iter().chain(segments.as_flattened()).flat_map(|word| word.to_le_bytes()).collect();
    bytes.resize((DATA - ZONE) as usize, 0xcc);
    bytes
}
