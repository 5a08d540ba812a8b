//! Doing the kernel's work for the filters that it does not have.

use cordon_abi::command::{prctl, seccomp};
use cordon_abi::{Args, Memory as _, nr};
use cordon_monitor::Result;
use cordon_monitor::arch::RegistersExt;
use cordon_monitor::seccomp::filter_arguments;
use cordon_sys::bpf::{self, NUMBER, X86_64, if_equal, load, ret};
use cordon_tracee::Signal;
use libc::*;

use super::outer;
use crate::current::Current;
use crate::lockstep::Lockstep;
use crate::next::{Next, Verdict};
use crate::signal::kernel::force_fatal;
use crate::syscall::Syscall;
use crate::tasks::Tasks;

/// At a syscall's entry, runs the task's filters and carries out their verdict.
pub fn apply_filters(current: &mut Current, number: u32, args: &Args, lockstep: &mut dyn Lockstep) -> Result<Verdict> {
    let verdict = current.task.filters.verdict(number, current.ip(), args);
    let refusal = outer::take_refusal(current, number);
    Ok(match verdict & SECCOMP_RET_ACTION_FULL {
        SECCOMP_RET_ALLOW | SECCOMP_RET_LOG => refusal.map_or(Verdict::Allow, Verdict::Return),
        SECCOMP_RET_ERRNO => Verdict::fail((verdict & SECCOMP_RET_DATA).min(4095) as i32),
        SECCOMP_RET_TRACE | SECCOMP_RET_USER_NOTIF => Verdict::fail(ENOSYS),
        action => {
            let signal = Signal::from_seccomp(verdict as u16, number, current.ip(), X86_64);
            current.stopped.registers.set_result(number.into());
            current.mark_at_event();
            current.log_registers();
            lockstep.syscall_trapped(current.stream(), number.into())?;
            if action == SECCOMP_RET_TRAP && !current.task.signals.blocks(SIGSYS) {
                current.task.signals.defer(signal);
            } else {
                force_fatal(current, signal)?;
            }
            Verdict::Cancelled(Next::Proceed)
        }
    })
}

/// At a syscall's entry, does its work if it is to install a filter.
pub fn prepare(current: &mut Current, syscall: &Syscall, tasks: &mut Tasks) -> Result<Verdict> {
    let [first, second, third, ..] = syscall.args;
    let (mode, flags, address) = match (syscall.number, first as u32) {
        (nr::prctl, prctl::PR_SET_SECCOMP) if second as u32 == SECCOMP_MODE_STRICT => (SECCOMP_MODE_STRICT, 0, 0),
        (nr::prctl, prctl::PR_SET_SECCOMP) => (second as u32, 0, third),
        (nr::seccomp, seccomp::SECCOMP_SET_MODE_STRICT) => (SECCOMP_MODE_STRICT, second, third),
        (nr::seccomp, seccomp::SECCOMP_SET_MODE_FILTER) => (SECCOMP_MODE_FILTER, second, third),
        _ => return Ok(Verdict::Allow),
    };
    install(current, mode, flags, address, tasks)
}

/// `mode` is as `prctl` numbers them, and `address` is that of a `struct sock_fprog`.
fn install(current: &mut Current, mode: u32, flags: u64, address: u64, tasks: &mut Tasks) -> Result<Verdict> {
    let harmless = SECCOMP_FILTER_FLAG_LOG | SECCOMP_FILTER_FLAG_SPEC_ALLOW | SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
    let memory = &current.space.memory;
    let program = match mode {
        SECCOMP_MODE_STRICT if flags == 0 && address == 0 => {
            let allowed = [nr::read, nr::write, nr::exit, nr::rt_sigreturn];
            let allowed = allowed.into_iter().flat_map(|number| if_equal(number, &[ret(SECCOMP_RET_ALLOW)]));
            [load(NUMBER)].into_iter().chain(allowed).chain([ret(SECCOMP_RET_KILL_PROCESS)]).collect()
        }
        SECCOMP_MODE_FILTER if flags & !(harmless | SECCOMP_FILTER_FLAG_TSYNC) == 0 => {
            let Some(start) = memory.word(address.wrapping_add(8)) else { return Ok(Verdict::fail(EFAULT)) };
            bpf::from_bytes(&memory.bytes(start, 8 * memory.number(address, 2)))
        }
        _ => return Ok(Verdict::fail(EINVAL)),
    };
    if program.is_empty() || program.len() > BPF_MAXINSNS as usize {
        return Ok(Verdict::fail(EINVAL));
    }
    let mut filters = current.task.filters.clone();
    if !filters.add(program) {
        return Ok(Verdict::fail(ENOMEM));
    }
    // The program can reach the agent's instruction by itself, so the kernel must stop letting that through. With a
    // real filter for each of the program's, the kernel also decides whether the other threads can be made to follow.
    let threads = flags & (SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_TSYNC_ESRCH);
    let args = filter_arguments(memory, &[ret(SECCOMP_RET_TRACE)], threads)?;
    match current.try_inject(nr::seccomp, &args)? {
        0 => current.task.filters = filters,
        refusal => return Ok(Verdict::Return(refusal)),
    }
    current.task.uses_agent = false;
    if flags & SECCOMP_FILTER_FLAG_TSYNC != 0 {
        for thread in tasks.iter_mut().filter(|other| other.ids.process == current.task.ids.process) {
            thread.filters = current.task.filters.clone();
            thread.uses_agent = false;
        }
    }
    Ok(Verdict::Return(0))
}
