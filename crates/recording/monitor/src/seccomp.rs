//! The seccomp filters that the monitor puts its tracees under.

use cordon_abi::agent::MONITOR_ARGS;
use cordon_abi::nr;
use cordon_sys::bpf::{self, ARCHITECTURE, IP_HIGH, IP_LOW, NUMBER, X86_64, if_equal, load, ret, unless_equal};
use cordon_sys::seccomp::Instruction;
use cordon_tracee::{Memory, Stopped, SyscallSite};
use libc::{PR_SET_TSC, PR_TSC_SIGSEGV, SECCOMP_FILTER_FLAG_SPEC_ALLOW, SECCOMP_RET_TRAP, SECCOMP_SET_MODE_FILTER};

use crate::Result;
use crate::arch::SYSCALL_BYTES;

/// The start of every filter of the monitor's. It traps 32-bit syscalls, gives a verdict `on_vsyscall` to those of the
/// old vsyscall page, and leaves the high half of the caller's address in the accumulator.
pub fn only_native_syscalls(on_vsyscall: u32) -> Vec<Instruction> {
    let vsyscall = if_equal(!0, &[ret(on_vsyscall)]);
    [&[load(ARCHITECTURE)][..], &unless_equal(X86_64, SECCOMP_RET_TRAP), &[load(IP_HIGH)], &vsyscall].concat()
}

/// Follows [`only_native_syscalls`]. It gives `verdict` to every syscall but those of the instruction at `site`, which
/// must be below 4 GiB, and leaves the syscall's number in the accumulator.
pub fn unless_from(site: u64, verdict: u32) -> Vec<Instruction> {
    let after = (site + SYSCALL_BYTES) as u32;
    [&unless_equal(0, verdict)[..], &[load(IP_LOW)], &unless_equal(after, verdict), &[load(NUMBER)]].concat()
}

/// Puts a task that has cordon's zone under a filter, and makes `rdtsc` fault in it. All that it starts inherit both.
/// Returns the result of `seccomp` with these `flags`.
pub fn install(
    task: &mut Stopped,
    memory: &Memory,
    site: SyscallSite,
    program: &[Instruction],
    flags: u64,
) -> Result<u64> {
    task.checked_syscall(site, "trap rdtsc", nr::prctl, &[PR_SET_TSC as u64, PR_TSC_SIGSEGV as u64])?;
    let args = filter_arguments(memory, program, flags)?;
    Ok(task.checked_syscall(site, "install a seccomp filter", nr::seccomp, &args)?)
}

/// Puts `program` in a task's zone, and returns the arguments with which `seccomp` installs it from there.
pub fn filter_arguments(memory: &Memory, program: &[Instruction], flags: u64) -> Result<[u64; 3]> {
    let heading = [program.len() as u64, MONITOR_ARGS + 16].map(u64::to_le_bytes).concat();
    memory.force(MONITOR_ARGS, &[heading, bpf::to_bytes(program)].concat())?;
    Ok([SECCOMP_SET_MODE_FILTER.into(), flags | SECCOMP_FILTER_FLAG_SPEC_ALLOW, MONITOR_ARGS])
}
