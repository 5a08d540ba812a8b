//! What is done for followers between the leader's stops.

use std::time::Duration;

use cordon_monitor::{Result, now};
use cordon_record::lockstep::{Leaders, TaskIds};
use cordon_tracee::Tid;

use crate::activity::{Activity, Mismatch};
use crate::recalls::Recalls;
use crate::set::FollowerSet;

/// About how long the agent needs to finish a syscall.
const AGENTS_SYSCALL: u64 = 50;

/// Takes the followers as far as they can go. Returns the leader's task if they all wait for it.
pub fn advance(set: &mut FollowerSet, leaders: &mut Leaders, recalls: &mut Recalls) -> Result<Option<Tid>> {
    let Some(task) = set.leader() else { return Ok(None) };
    step(set, task, leaders)?;
    if leaders.is_running(task) && set.any_waits() {
        set.add_records(&leaders.drain_agent(task)?);
        step(set, task, leaders)?;
        // A follower that is ahead even of the leader's agent would not hear of its next syscall.
        if set.any_waits() && leaders.switch_agent_off(task) {
            set.add_records(&leaders.drain_agent(task)?);
            step(set, task, leaders)?;
            // The agent may be in the midst of that syscall, often because the recorder has taken its CPU.
            if set.any_awaits_a_read() {
                recalls.set_no_later_than(task.stream, now() + AGENTS_SYSCALL);
            }
        }
    }
    Ok(set.all_wait().then_some(task.tid))
}

/// Sends the leader each signal that the followers' timers have voted for, and then advances the followers.
fn step(set: &mut FollowerSet, task: TaskIds, leaders: &mut Leaders) -> Result<()> {
    for expiry in set.timers.count_votes(&mut set.followers) {
        leaders.raise(task, expiry.target, expiry.signal)?;
    }
    set.advance()
}

/// How it stands with a variant that may be waiting for another.
pub enum Wait {
    Nobody,
    /// It is within the window. The leader's task may have a signal to take meanwhile.
    InTime(Tid),
    /// The followers have been halted.
    Overdue(Mismatch),
}

pub fn check_deadline(set: &mut FollowerSet, leaders: &mut Leaders, window: Duration) -> Result<Wait> {
    let Some(task) = set.leader() else { return Ok(Wait::Nobody) };
    let waiting = leaders.waiting_state(task);
    if set.sync.is_in_sync() || waiting.is_none() && !set.any_waits() {
        return Ok(Wait::Nobody);
    }
    if !set.is_variant_overdue(window) {
        return Ok(Wait::InTime(task.tid));
    }
    let activity = match waiting {
        Some((registers, memory)) => Activity::of_leader(set.leaders_point(), registers, memory),
        None => Activity::Computing,
    };
    // A follower that is late stays so, though the halt may find it at some syscall.
    let late = Vec::from_iter(set.followers.iter().filter(|it| !it.is_waiting()).map(|it| it.variant));
    set.halt()?;
    let mut mismatch = set.mismatch(activity);
    for variant in late {
        mismatch.activities[variant] = Activity::Computing;
    }
    Ok(Wait::Overdue(mismatch))
}
