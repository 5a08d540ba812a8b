//! Stopping a leader that computes while something else wants it to stop.
//!
//! Variants cannot be stopped at the same instruction of a computation. But in a loop that changes nothing every
//! instruction is as good as any other, and where a process ends does not matter.

use std::time::Duration;

use cordon_abi::Args;
use cordon_monitor::arch::{RegistersExt, follows_call, is_spinning};
use cordon_monitor::layout::{Backing, Mapping};
use cordon_monitor::{Result, now};
use cordon_record::lockstep::{Contention, Interruption, Leader, STOP_GRACE};

use crate::futex;
use crate::options::{Rules, Signals};
use crate::set::FollowerSet;

/// A runtime's frames between generated code and a syscall take less than this many bytes.
const STACK_SEARCHED: u64 = 32 << 10;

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

/// Follows a syscall that the leader has made for all. Generated code wakes a thread to compile it anew, and until that
/// has run may be a hundred times slower. It cannot be stopped in a computation, so it gives way before one.
pub fn give_way_to_compiler(set: &FollowerSet, leader: &mut Leader, number: u32, args: &Args, result: i64) {
    if set.generates_code && futex::is_wake(number, args) && result > 0 && is_called_by_generated_code(leader) {
        leader.stand_back(args[0]);
    }
}

/// A guess from the top of the task's stack, on which only the order of turns depends.
fn is_called_by_generated_code(leader: &Leader) -> bool {
    let stack = leader.memory().bytes(leader.registers().sp(), STACK_SEARCHED);
    let is_generated = |it: &Mapping| it.allows(libc::PROT_EXEC) && it.backing == Backing::Zeros && !it.has_stubs;
    let mut words = stack.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    words.any(|word| leader.layout().at(word).is_some_and(is_generated) && follows_call(word, leader.memory()))
}

/// Whether the turn may change hands here. If so, the variants count as in sync.
fn give_up_turn(set: &mut FollowerSet, leader: &mut Leader, contention: &Contention, window: Duration) -> Result<bool> {
    if !contention.is_turn_wanted() || !set.pacing.take_spin_check(now()) {
        return Ok(false);
    }
    let is_ending = contention.is_turn_wanted_to_end();
    let leader_spins = !is_ending && leader.is_spinning()?;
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
        leader.warn(&format!(
            "a thread computed for {window:?} while another waited, so it was stopped at a different point in each \
             variant\nif that raises a false alarm, give a longer --window"
        ));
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
