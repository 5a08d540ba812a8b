//! As much of ptrace as a program needs to stop its own threads and read their registers, which leak checkers do.
//!
//! The kernel allows a task one tracer, so the recorder does this work itself. Tracer and tracee must share their
//! memory, and so take turns: the tracee is at rest whenever the tracer runs, and only has to be kept from running.

use cordon_abi::command::ptrace::{PTRACE_ATTACH, PTRACE_DETACH, PTRACE_GETREGS};
use cordon_abi::nr;
use cordon_monitor::Result;
use cordon_tracee::if_alive;
use libc::{EFAULT, EINVAL, EPERM, ESRCH, NT_PRFPREG, NT_PRSTATUS, SIGSTOP, W_STOPCODE};

use crate::current::Current;
use crate::next::Verdict;
use crate::schedule::scheduler::Scheduler;
use crate::syscall::Syscall;
use crate::task::{State, Task, Tracee};
use crate::tasks::Tasks;

/// At a syscall's entry, does its work if it is `ptrace`, or a wait for a task that has just been attached.
pub fn prepare(
    current: &mut Current,
    syscall: &Syscall,
    tasks: &mut Tasks,
    scheduler: &mut Scheduler,
) -> Result<Verdict> {
    let [first, second, third, fourth, ..] = syscall.args;
    match syscall.number {
        nr::wait4 => return Ok(report_stop(current, first as u32, second)),
        nr::ptrace if first as u32 == PTRACE_ATTACH => return Ok(attach(current, second as u32, tasks)),
        nr::ptrace => {}
        _ => return Ok(Verdict::Allow),
    }
    let index = current.task.tracees.iter().position(|it| it.ids.inner_tid == second as u32);
    let Some((index, task)) = index.and_then(|it| Some((it, tasks.get(current.task.tracees[it].ids.tid)?))) else {
        return Ok(Verdict::fail(ESRCH));
    };
    Ok(match first as u32 {
        PTRACE_DETACH => {
            let tracee = current.task.tracees.swap_remove(index);
            release(&tracee, tasks, scheduler);
            Verdict::Return(0)
        }
        PTRACE_GETREGS => outcome(current.store(fourth, &general_registers(task))),
        _ => match register_set(task, third as i32)? {
            Some(bytes) => outcome(store_in_vector(current, fourth, &bytes)),
            None => Verdict::fail(EINVAL),
        },
    })
}

/// Lets go of all that a task which has ended had attached.
pub fn detach_all(tracer: &Task, tasks: &mut Tasks, scheduler: &mut Scheduler) {
    tracer.tracees.iter().for_each(|tracee| release(tracee, tasks, scheduler));
}

fn attach(current: &mut Current, id: u32, tasks: &mut Tasks) -> Verdict {
    let own = current.task.ids;
    let Some(task) = tasks.iter_mut().find(|task| task.ids.inner_tid == id) else {
        return Verdict::fail(if id == own.inner_tid { EPERM } else { ESRCH });
    };
    if task.ids.stream != own.stream || current.space.has_followers {
        let reason = "PTRACE_ATTACH: it works only between tasks that share their memory, and have no variants";
        return Verdict::refuse(current.warnings, "ptrace", reason, EPERM);
    }
    if task.ids.process == own.process || std::mem::replace(&mut task.is_attached, true) {
        return Verdict::fail(EPERM);
    }
    current.task.tracees.push(Tracee { ids: task.ids, is_reported: false });
    Verdict::Return(0)
}

/// Ends a wait for the task `id` or for any, if a tracee's stop is yet to be reported.
fn report_stop(current: &mut Current, id: u32, status: u64) -> Verdict {
    let is_wanted = |it: &&mut Tracee| !it.is_reported && (it.ids.inner_tid == id || id as i32 == -1);
    let Some(tracee) = current.task.tracees.iter_mut().find(is_wanted) else { return Verdict::Allow };
    tracee.is_reported = true;
    let id = tracee.ids.inner_tid;
    let is_stored = status == 0 || current.store(status, &W_STOPCODE(SIGSTOP).to_le_bytes());
    if is_stored { Verdict::Return(id.into()) } else { Verdict::fail(EFAULT) }
}

fn release(tracee: &Tracee, tasks: &mut Tasks, scheduler: &mut Scheduler) {
    if let Some(task) = tasks.get_mut(tracee.ids.tid) {
        task.is_attached = false;
        tasks.wake(vec![tracee.ids.tid], scheduler);
    }
}

fn general_registers(task: &Task) -> Vec<u8> {
    let mut registers =
        if let State::Parked(stopped, _) = &task.state { stopped.registers } else { task.last_registers };
    // The kernel may have been given pointers to scratch memory.
    if let Some(syscall) = &task.syscall {
        registers.set_args(&syscall.args);
    }
    registers.0.map(u64::to_le_bytes).concat()
}

/// Returns `None` if the recorder does not have that set, as with the vector registers of a task that is in a syscall.
fn register_set(task: &Task, kind: i32) -> Result<Option<Vec<u8>>> {
    Ok(match (kind, &task.state) {
        (NT_PRSTATUS, _) => Some(general_registers(task)),
        (NT_PRFPREG, State::Parked(stopped, _)) => if_alive(stopped.extended())?.map(|it| it.fxsave().to_vec()),
        _ => None,
    })
}

/// Puts what fits in the buffer of the `iovec` at `address`, and sets its length. Returns false if either is bad.
fn store_in_vector(current: &mut Current, address: u64, bytes: &[u8]) -> bool {
    let stores = current.space.memory.fitting(address, bytes);
    stores.is_some_and(|stores| stores.iter().all(|(at, bytes)| current.store(*at, bytes)))
}

fn outcome(is_stored: bool) -> Verdict {
    if is_stored { Verdict::Return(0) } else { Verdict::fail(EFAULT) }
}
