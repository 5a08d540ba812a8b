//! Syscalls that change a task's attributes, as far as the recorder or replay must know them.

use std::os::unix::ffi::OsStringExt;

use cordon_abi::command::prctl;
use cordon_abi::nr;
use cordon_log::schema::{Act, Fact};
use cordon_monitor::Result;
use cordon_monitor::arch::{SEGMENT_BASES, sets_segment_base};
use cordon_tracee::procfs;
use libc::{CLONE_FILES, CLONE_UNTRACED, CLOSE_RANGE_UNSHARE, PR_TSC_ENABLE, READ_IMPLIES_EXEC, RLIMIT_STACK};

use crate::current::Current;
use crate::lockstep::Lockstep;
use crate::next::Verdict;
use crate::schedule::group::Group;
use crate::syscall::Syscall;

/// At a syscall's entry, keeps it from taking a task out of the recorder's reach.
pub fn prepare(current: &mut Current, syscall: &mut Syscall, group: &Group) -> Verdict {
    let [first, second, ..] = syscall.args;
    match (syscall.number, first as u32) {
        // A program cannot see its tracer, so the flag means nothing to it.
        (nr::clone, _) => {
            current.stopped.registers.set_args(&[first & !(CLONE_UNTRACED as u64)]);
            Verdict::Allow
        }
        // The program never sees the faults by which the recorder answers `rdtsc`.
        (nr::prctl, prctl::PR_GET_TSC) if current.store(second, &PR_TSC_ENABLE.to_le_bytes()) => Verdict::Return(0),
        // Done for real, this would shut the recorder out of the process's files in /proc.
        (nr::prctl, prctl::PR_SET_DUMPABLE) if second <= 1 => {
            current.space.is_dumpable = second == 1;
            Verdict::Return(0)
        }
        (nr::prctl, prctl::PR_GET_DUMPABLE) => Verdict::Return(current.space.is_dumpable.into()),
        (nr::execve | nr::execveat, _) => {
            syscall.exit_writes = exit_writes(current, group);
            Verdict::Allow
        }
        _ => Verdict::Allow,
    }
}

/// Takes note of a syscall that has succeeded.
pub fn finish(current: &mut Current, syscall: &Syscall, lockstep: &mut dyn Lockstep) -> Result<()> {
    let [first, second, third, ..] = syscall.args;
    current.task.exit_writes.follow(syscall.number, &syscall.args);
    match syscall.number {
        nr::chdir | nr::fchdir => log_directory(current)?,
        nr::arch_prctl if sets_segment_base(first as u32) => current.log_selected_registers(SEGMENT_BASES),
        nr::setrlimit if first as u32 == RLIMIT_STACK => log_stack_limit(current, lockstep)?,
        nr::prlimit64 if second as u32 == RLIMIT_STACK && third != 0 => log_stack_limit(current, lockstep)?,
        nr::personality if first as i32 != -1 => current.task.read_implies_exec = first as i32 & READ_IMPLIES_EXEC != 0,
        nr::unshare if first as i32 & CLONE_FILES != 0 => current.task.uses_agent = false,
        nr::close_range if third as u32 & CLOSE_RANGE_UNSHARE != 0 => current.task.uses_agent = false,
        _ => {}
    }
    Ok(())
}

/// Logs the task's working directory.
pub fn log_directory(current: &mut Current) -> Result<()> {
    if let Some(path) = procfs::link(current.tid(), "cwd")? {
        current.note(Fact::Directory(path.into_os_string().into_vec()));
    }
    Ok(())
}

pub fn log_stack_limit(current: &mut Current, lockstep: &mut dyn Lockstep) -> Result<()> {
    let limit = procfs::stack_limit(current.tid())?;
    current.event.act(Act::StackLimit(limit));
    lockstep.stack_limit_changed(current.stream(), limit)
}

/// What the kernel will write as the task leaves its address space, if anyone else could see that.
pub fn exit_writes(current: &Current, group: &Group) -> Vec<Act> {
    if !group.is_shared() {
        return Vec::new();
    }
    let is_last = group.members_in(current.stream()).count() == 1;
    let (task, space) = (&current.task, &current.space);
    let writes = task.exit_writes.writes(task.ids.own_tid, is_last, &space.layout, &space.memory);
    writes.into_iter().map(|(address, word)| Act::write(address, word.to_le_bytes().to_vec())).collect()
}
