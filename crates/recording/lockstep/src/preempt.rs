//! Stopping a leader that computes while something else wants it to stop.
//!
//! Variants cannot be stopped at the same instruction of a computation. But in a loop that changes nothing every
//! instruction is as good as any other, and where a process ends does not matter.

use std::time::Duration;

use cordon_monitor::arch::{RegistersExt, is_spinning};
use cordon_monitor::layout::Backing;
use cordon_monitor::{Result, now};
use cordon_record::lockstep::{Contention, Interruption, Leader, STOP_GRACE};

use crate::options::{Rules, Signals};
use crate::set::FollowerSet;

/// Generated code keeps the turn for only this fraction of the window. Its runtime is waiting to compile it into better
/// code, and until then it may be a hundred times slower.
const GENERATED_CODES_SHARE: u32 = 20;

/// Decides whether a leader that was interrupted out of sync is to stop there.
pub fn interrupt(
    set: &mut FollowerSet,
    leader: &mut Leader,
    contention: &Contention,
    rules: &Rules,
) -> Result<Interruption> {
    let delay = match rules.signals {
        Signals::Synchronous => leader.deferred_signals().iter().map(|signal| set.signal_delay(signal)).min(),
        Signals::AtCalls => None,
    };
    if leader.is_stop_requested()
        && (delay == Some(0) || contention.is_checkpoint_due() || give_up_turn(set, leader, contention, rules.window)?)
    {
        return Ok(Interruption::Now);
    }
    let spin_check = contention.is_turn_wanted().then(|| set.pacing.next_spin_check());
    Ok(match delay.map(|delay| now() + delay).into_iter().chain(spin_check).min() {
        Some(time) => Interruption::RetryAt(time.max(now() + STOP_GRACE)),
        None => Interruption::AtNextEvent,
    })
}

/// Whether the turn may change hands here. If so, the variants count as in sync.
fn give_up_turn(set: &mut FollowerSet, leader: &mut Leader, contention: &Contention, window: Duration) -> Result<bool> {
    if !contention.is_turn_wanted() || !set.pacing.take_spin_check(now()) {
        return Ok(false);
    }
    let is_ending = contention.is_turn_wanted_to_end();
    let leader_spins = !is_ending && leader.is_spinning()?;
    let is_generated =
        leader.layout().at(leader.registers().ip()).is_some_and(|it| it.backing == Backing::Zeros && !it.has_stubs);
    let window = if is_generated { window / GENERATED_CODES_SHARE } else { window };
    let is_overdue = set.is_turn_overdue(window) && !set.any_waits();
    if !(is_ending || leader_spins || is_overdue) || !set.halt_level()? {
        return Ok(false);
    }
    let is_harmless = is_ending || leader_spins && all_followers_spin(set)?;
    if !is_harmless && !is_overdue {
        return Ok(false);
    }
    set.sync.assume_sync();
    set.end_waits();
    if !is_harmless {
        set.pacing.turn_forced();
        leader.warn(
            "a thread computed for long while another waited, so it was stopped at a different point in each variant\n\
             if that raises a false alarm, give a longer --window",
        );
    }
    Ok(true)
}

/// The followers must be stopped.
fn all_followers_spin(set: &mut FollowerSet) -> Result<bool> {
    for follower in &mut set.followers {
        if follower.is_waiting() {
            return Ok(false);
        }
        let (task, memory) = follower.task()?;
        if !is_spinning(task, memory)? {
            return Ok(false);
        }
    }
    Ok(true)
}
