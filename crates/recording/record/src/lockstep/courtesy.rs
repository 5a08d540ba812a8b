//! Keeping a leader's task out of the line for the turn while those that it has woken do their work.

use cordon_abi::nr;
use cordon_monitor::{Result, now};
use cordon_tracee::{if_alive, procfs};

use crate::ids::TaskIds;
use crate::schedule::scheduler::{STOP_GRACE, Scheduler};
use crate::task::{Courtesy, State, Task};
use crate::tasks::Tasks;

/// How long a task stands back at most.
const LONGEST: u64 = 500_000;

/// Puts a task that stands back in line again if nobody else has work to do, or else looks at it again later.
pub fn review(ids: TaskIds, tasks: &mut Tasks, scheduler: &mut Scheduler) -> Result<()> {
    let Some(Courtesy { since, futex }) = tasks.get(ids.tid).and_then(|task| task.courtesy) else { return Ok(()) };
    let (group, waited) = (scheduler.group(ids.stream), now() - since);
    let mut is_busy = group.has_waiters();
    let waits_there =
        |task: &Task| task.syscall.as_ref().is_some_and(|it| (it.number, it.args[0]) == (nr::futex, futex));
    for task in group.members().iter().filter_map(|member| tasks.get(member.tid)) {
        // Only the kernel knows of a task that has been woken and has yet to get a CPU.
        if !is_busy && (group.holders().contains(&task.ids.tid) || waits_there(task)) {
            is_busy =
                !matches!(task.state, State::InKernel) || if_alive(procfs::is_asleep(task.ids.tid))? == Some(false);
        }
    }
    if is_busy && waited < LONGEST {
        scheduler.set_timer(ids.tid, now() + STOP_GRACE.max(waited / 4));
    } else if let Some(task) = tasks.get_mut(ids.tid) {
        task.courtesy = None;
        scheduler.enqueue(ids);
    }
    Ok(())
}
