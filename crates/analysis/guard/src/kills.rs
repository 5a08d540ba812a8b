//! Processes that another process of the box kills.
//!
//! SIGKILL takes a task past its exit stop, and so past its final audit, if the task is already on its way out, as it
//! is after `kill $pid; kill -9 $pid`. So the victims of such a syscall are halted and audited before it is made.

use std::io::ErrorKind;

use cordon_abi::nr;
use cordon_tracee::procfs::{self, Status};
use cordon_tracee::{Error, Result, Stopped, Tid, await_report, halt, if_alive};

use crate::space::{SharedSpace, Space};

/// Whom a signal is for, by ids inside the box.
#[derive(Clone, Copy)]
enum Target {
    /// A process, or the process of a thread.
    Process(u32),
    Group(u32),
    AllBut(u32),
}

impl Target {
    /// Reads the arguments of the syscall at which `killer` is stopped. `None` if it names no process of the box.
    fn of(killer: &Stopped) -> Result<Option<Self>> {
        let (tid, first) = (killer.tid(), killer.registers.args()[0] as i32);
        Ok(match (killer.registers.syscall_number(), first) {
            (nr::pidfd_send_signal, descriptor) => process_of_pidfd(tid, descriptor)?.map(Self::Process),
            (nr::kill, 0) => Some(Self::Group(Status::of(tid)?.inner_group)),
            (nr::kill, -1) => Some(Self::AllBut(Status::of(tid)?.inner_pid)),
            (nr::kill, ..-1) => Some(Self::Group(first.unsigned_abs())),
            _ => Some(Self::Process(first as u32)),
        })
    }

    /// Returns whether the signal would leave no task in `space`.
    fn covers(self, space: &Space) -> Result<bool> {
        let process_of = |id| space.tasks.values().find(|task| task.id == id || task.pid == id).map(|task| task.pid);
        for (tid, task) in &space.tasks {
            let is_hit = match self {
                Self::Process(id) => process_of(id) == Some(task.pid),
                Self::Group(group) => if_alive(Status::of(*tid))?.is_some_and(|status| status.inner_group == group),
                Self::AllBut(killer) => task.pid != killer,
            };
            if !is_hit {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Returns the id, inside the box, of the process that one of a task's descriptors names. `None` if it is no pidfd.
fn process_of_pidfd(tid: Tid, descriptor: i32) -> Result<Option<u32>> {
    let info = match procfs::text(tid, &format!("fdinfo/{descriptor}")) {
        // The descriptor is not open, so the syscall will fail.
        Err(Error::Io(_, cause)) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    let ids = info.lines().find_map(|line| line.strip_prefix("NSpid:"));
    // The id is -1 for a process that has ended.
    Ok(ids.and_then(|ids| ids.split_whitespace().next_back()?.parse().ok()))
}

/// Halts those of `spaces` that the syscall of `killer` is about to end, and returns them.
pub fn halt_victims(killer: &Stopped, spaces: Vec<SharedSpace>) -> Result<Vec<SharedSpace>> {
    let Some(target) = Target::of(killer)? else { return Ok(Vec::new()) };
    let mut victims = Vec::new();
    let mut tids = Vec::new();
    for shared in spaces {
        let space = shared.lock();
        if !space.has_final_audit && target.covers(&space)? {
            tids.extend(space.readers());
            victims.push(shared.clone());
        }
    }
    halt(&tids);
    Ok(victims)
}

/// Waits for the syscall to end. A victim that has survived it will run again, so its audit was not final after all.
pub fn release_survivors(killer: Tid, victims: &[SharedSpace]) -> Result<()> {
    if !victims.is_empty() {
        await_report(killer)?;
    }
    for space in victims {
        let mut space = space.lock();
        for tid in Vec::from_iter(space.readers()) {
            let status = if_alive(Status::of(tid))?;
            space.has_final_audit &= status.is_none_or(|status| status.due().any(|signal| signal == libc::SIGKILL));
        }
    }
    Ok(())
}
