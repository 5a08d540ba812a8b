//! Bringing the variants to the same sync point, comparing what they ask for there, and letting them go again.

use cordon_abi::lockstep::{is_optional, may_lead};
use cordon_abi::nr;
use cordon_monitor::{Result, now};
use cordon_record::lockstep::{Approval, Leader, Rendezvous, SyncPoint};
use cordon_tracee::procfs::Status;

use crate::activity::{Activity, Mismatch};
use crate::data_files::DataFiles;
use crate::follower::process::Follower;
use crate::follower::{outcome, reads};
use crate::futex;
use crate::options::Signals;
use crate::placement::{is_private, makes_executable};
use crate::recalls::Recalls;
use crate::request::Request;
use crate::set::{FollowerSet, activity_of};
use crate::temporary_names::{TemporaryNames, drawn_by_chance};

/// How long followers are held at most. It is several times what a hold should take, since each that runs out costs the
/// recorder a timer.
const LONGEST_HOLD: u64 = 1_000;

/// What comes of comparing the variants at a sync point.
enum Comparison {
    Agreed,
    /// A follower has made a syscall that it may make alone, and will come to something else.
    FollowerWentOn,
    /// The leader's syscall is one that it may make alone.
    LeaderAlone,
    Diverged(Mismatch),
}

/// What comes of the leader's arrival at a sync point.
pub enum Arrival {
    Verdict(Rendezvous),
    Diverged(Mismatch),
}

/// Lets the followers catch up with a leader that has come to `point`, and compares them if they all have.
pub fn arrive(
    set: &mut FollowerSet,
    leader: &Leader,
    point: SyncPoint,
    signals: Signals,
    has_agent: bool,
    files: &mut DataFiles,
) -> Result<Arrival> {
    let registers = leader.registers();
    let syscall = matches!(point, SyncPoint::Syscall).then(|| registers.syscall_number());
    let is_leaders_alone = match syscall {
        Some(nr::rt_sigreturn) => set.handlers.depth() > 0,
        Some(number) => is_private(number, &registers.args(), leader.layout()),
        None => false,
    };
    if is_leaders_alone {
        set.generates_code |= syscall.is_some_and(|number| makes_executable(number, &registers.args()));
        return Ok(Arrival::Verdict(Rendezvous::Alone));
    }
    set.leader_arrived(point)?;
    if !set.all_wait() {
        let takes_signal = syscall.is_some() && set.is_wait_long() && has_signal_to_take(leader, signals)?;
        return Ok(Arrival::Verdict(if takes_signal { Rendezvous::SignalFirst } else { Rendezvous::Wait }));
    }

    // The followers of a leader that restarts a syscall still stand at the one that was agreed on.
    let restarted = leader.interrupted_syscall().filter(|_| syscall == Some(nr::restart_syscall));
    let all_stand_at = |number| set.followers.iter().all(|it| it.syscall().is_some_and(|(own, _)| own == number));
    if !restarted.is_some_and(all_stand_at) {
        let activity = Activity::of_leader(point, registers, leader.memory());
        if has_agent && activity.request().is_some_and(|it| may_lead(it.number, &it.shape)) {
            set.pacing.leader_read();
        }
        match compare(set, leader, activity, files)? {
            Comparison::Agreed => {}
            Comparison::FollowerWentOn => return Ok(Arrival::Verdict(Rendezvous::Wait)),
            Comparison::LeaderAlone => return Ok(Arrival::Verdict(Rendezvous::Alone)),
            Comparison::Diverged(mismatch) => return Ok(Arrival::Diverged(mismatch)),
        }
    }
    set.agreed();
    Ok(Arrival::Verdict(Rendezvous::Agreed))
}

/// Whether a leader that waits at a syscall has a signal that may be delivered out of sync.
fn has_signal_to_take(leader: &Leader, signals: Signals) -> Result<bool> {
    match signals {
        Signals::Synchronous => Ok(!leader.deferred_signals().is_empty() || leader.stopped().has_signal_due()?),
        Signals::AtCalls => {
            let status = Status::of(leader.ids().tid)?;
            Ok(status.due().any(|signal| !status.catches(signal)))
        }
    }
}

/// Holds a rendezvous at a send that the leader's agent has begun. If the variants agree, the leader runs on, and the
/// followers take the result from its ring. A divergence is left to be found when the syscall comes again.
pub fn approve_send(
    set: &mut FollowerSet,
    leader: &Leader,
    recalls: &mut Recalls,
    files: &mut DataFiles,
) -> Result<Approval> {
    if !set.pacing.favours_reading_ahead() {
        return Ok(Approval::Refused);
    }
    set.leader_arrived(SyncPoint::Syscall)?;
    if !set.all_wait() {
        return Ok(if set.is_wait_long() { Approval::Refused } else { Approval::Wait });
    }
    let activity = Activity::of_leader(SyncPoint::Syscall, leader.registers(), leader.memory());
    Ok(match compare(set, leader, activity, files)? {
        Comparison::Agreed => {
            set.end_waits();
            set.leader_leaving();
            hold_followers(set, leader, recalls);
            Approval::Granted
        }
        Comparison::FollowerWentOn => Approval::Wait,
        Comparison::LeaderAlone | Comparison::Diverged(_) => Approval::Refused,
    })
}

/// The leader is about to run. Lets the followers run too, unless it is better that they stay for a moment.
pub fn depart(set: &mut FollowerSet, leader: &Leader, recalls: &mut Recalls) -> Result<()> {
    if !set.sync.is_in_sync() {
        return set.release();
    }
    set.leader_leaving();
    if leader.is_searching_for_landmark() {
        return Ok(());
    }
    if set.all_wait() || !set.pacing.favours_reading_ahead() && !leader.stopped().has_signal_due()? {
        return set.release();
    }
    hold_followers(set, leader, recalls);
    Ok(())
}

fn hold_followers(set: &mut FollowerSet, leader: &Leader, recalls: &mut Recalls) {
    set.sync.hold();
    recalls.set(leader.ids().stream, now() + LONGEST_HOLD);
}

/// Every follower must be at a sync point. If all agree, each is made ready for the outcome of the leader's syscall.
fn compare(set: &mut FollowerSet, leader: &Leader, leaders: Activity, files: &mut DataFiles) -> Result<Comparison> {
    if !set.has_consumed_records() {
        return Ok(Comparison::Diverged(set.mismatch(leaders)));
    }
    let mut activities = Vec::from_iter(set.followers.iter().map(activity_of));
    for (follower, activity) in set.followers.iter_mut().zip(&mut activities) {
        follower.thread.differences.clear();
        if let (Activity::Syscall(leaders), Activity::Syscall(own)) = (&leaders, activity)
            && !leaders.agrees(own)
        {
            adopt_names(&mut set.names, leader, follower, leaders, own);
            follower.thread.differences = files.adopt(leader, follower, leaders, own)?;
        }
    }
    if activities.iter().all(|activity| activity.agrees(&leaders)) {
        if leaders.request().is_some_and(|it| set.names.would_be_left(leader.ids().inner_pid, it.number))
            && let Some(mismatch) =
                set.failure(&[0], "was about to leave a file that is named after one of its addresses")
        {
            return Ok(Comparison::Diverged(mismatch));
        }
        for (follower, activity) in set.followers.iter_mut().zip(&activities) {
            if let Some((leaders, own)) = leaders.request().zip(activity.request()) {
                outcome::pair(follower, leaders, own)?;
            }
        }
        return Ok(Comparison::Agreed);
    }
    settle(set, leaders, activities)
}

/// Lets a variant that differs make its syscall alone, if it may, the most harmless first. `activities` are the
/// followers'.
fn settle(set: &mut FollowerSet, leaders: Activity, activities: Vec<Activity>) -> Result<Comparison> {
    let mut has_gone_on = false;
    for follower in &mut set.followers {
        has_gone_on |= reads::complete_if_optional(follower)?;
    }
    if !has_gone_on {
        if leaders.request().is_some_and(|it| is_optional(it.number, &it.args) || futex::is_wake(it.number, &it.args)) {
            return Ok(Comparison::LeaderAlone);
        }
        for (follower, _) in set.followers.iter_mut().zip(&activities).filter(|(_, it)| !it.agrees(&leaders)) {
            has_gone_on |= reads::complete_if_futex(follower)?;
        }
    }
    if !has_gone_on {
        let activities = [leaders].into_iter().chain(activities).collect();
        return Ok(Comparison::Diverged(Mismatch { leader: set.leader(), activities }));
    }
    set.release()?;
    Ok(Comparison::FollowerWentOn)
}

/// Gives a follower's `own` request the leader's names for temporary files.
fn adopt_names(names: &mut TemporaryNames, leader: &Leader, follower: &Follower, leaders: &Request, own: &mut Request) {
    let is_chosen = names.choose(leader.ids().inner_pid, [leaders, own], [leader.layout(), &follower.image.layout]);
    // The C library keeps such a name where it has passed it, and a program that is given the leader's uses that.
    if let Some(index) = drawn_by_chance([leaders, own]).filter(|_| !is_chosen)
        && follower.write(own.args[index], &leaders.arguments[index].content)
    {
        own.arguments[index].clone_from(&leaders.arguments[index]);
    }
    names.translate(leaders, own);
}
