//! Getting the turn back from the task that has it.
//!
//! The means grow dearer with time. A holder that is blocked loses the turn at once. One that runs gives it up at its
//! next syscall that reaches the recorder; later its agent is switched off, so that every syscall does; and at the end
//! of its slice it is interrupted, and needs a landmark.

use cordon_monitor::{Result, now};
use cordon_tracee::defer;

use super::scheduler::{STOP_GRACE, Scheduler};
use crate::journal::Journal;
use crate::pi_locks;
use crate::space::Space;
use crate::task::{State, Task};

/// The least time before a holder is interrupted again, if nothing else is going to stop it.
const RETRY: u64 = 10_000;

/// Starts to get the turn from `holder`, for which another task waits.
pub fn reclaim_turn(holder: &mut Task, space: &mut Space, scheduler: &mut Scheduler, journal: &mut Journal) {
    let (tid, stream) = (holder.ids.tid, holder.ids.stream);
    match (&holder.state, &mut holder.syscall) {
        (State::InKernel, Some(syscall)) if syscall.is_in_place => match scheduler.group(stream).yield_time() {
            time if time > now() => scheduler.set_timer(tid, time),
            _ => _ = defer(tid.interrupt()),
        },
        (State::InKernel, Some(syscall)) => match syscall.gives_up_turn_from() {
            Some(time) if time > now() => scheduler.set_timer(tid, time),
            Some(_) => {
                scheduler.group(stream).release(tid);
                if let Some(event) = syscall.entry_event.take() {
                    journal.log(event, scheduler);
                }
                pi_locks::settle(holder, journal, scheduler);
                scheduler.reschedule(stream);
            }
            None => {}
        },
        (State::Running, _) if !holder.is_stop_requested => {
            space.memory.through = tid;
            let waits_in_agent = space.agent.forbid_waiting(&space.memory);
            holder.is_stop_requested = waits_in_agent;
            let time = if waits_in_agent { 0 } else { scheduler.group(stream).yield_time() };
            scheduler.set_timer(tid, time);
        }
        // The request can outlive its timer. A task that got no CPU for its whole slice yields with nothing logged, and is
        // still requested to stop when it next has the turn.
        (State::Running, _) => {
            let time = scheduler.group(stream).slice_end().max(now() + RETRY);
            scheduler.set_timer_if_unset(tid, time);
        }
        _ => {}
    }
}

/// Takes the next measure against a running task whose timer has expired.
pub fn escalate(task: &mut Task, space: &mut Space, scheduler: &mut Scheduler) -> Result<()> {
    if task.is_stop_requested {
        return Ok(task.ids.tid.interrupt()?);
    }
    request_stop(task, space);
    let slice_end = scheduler.group(task.ids.stream).slice_end();
    scheduler.set_timer(task.ids.tid, slice_end.max(now() + STOP_GRACE));
    Ok(())
}

/// Makes a running task bring its next syscall to the recorder. The caller sets a timer, in case it makes none.
pub fn request_stop(task: &mut Task, space: &mut Space) {
    task.is_stop_requested = true;
    space.memory.through = task.ids.tid;
    space.agent.switch_off(&space.memory);
}
