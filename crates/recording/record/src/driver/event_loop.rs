//! The recorder's loop, which takes each report of a tracee, runs timers, and hands out turns.

use std::time::Duration;

use cordon_monitor::{Result, now, unless_gone};
use cordon_sys::trace::timer::WakeTimer;
use cordon_tracee::{Doing, Report, Stop, Stopped, Tid, Until, halt, if_alive, procfs};

use super::recorder::Recorder;
use super::{stop, witness};
use crate::checkpoint::save::request_due;
use crate::ids::Stream;
use crate::lockstep::courtesy;
use crate::schedule::handover;
use crate::schedule::scheduler::STOP_GRACE;
use crate::seccomp::filters::Filters;
use crate::task::State;
use crate::waits::repeat;

/// How often rings are drained and events handed to the writer.
const TICK: u64 = 10_000;
/// The same while a ring fills fast. What is drained as the task runs does not hold it up at its next stop.
const FAST_TICK: u64 = 1_000;
/// The same while the box is halted.
const HALTED_TICK: Duration = Duration::from_millis(5);

/// Records `first`, which is stopped in its exec, and all that it starts, until no tracee is left or the log is full.
pub fn run(recorder: &mut Recorder, first: Stopped) -> Result<()> {
    // What a killed task leaves in shared memory is logged at its exit stop.
    cordon_tracee::check_for_exit_stops();
    let filters = Filters::new(recorder.hooks.seccomp_filter());
    recorder.lifecycle().adopt(first, filters, 0)?;

    let timer = WakeTimer::new().doing("set a timer")?;
    let (mut next_tick, mut armed_for) = (0, 0);
    while !recorder.journal.is_full() {
        wait_while_halted(recorder)?;
        let time = now();
        if time >= next_tick {
            tick(recorder)?;
            next_tick = time + if recorder.rings.take_filling_fast() { FAST_TICK } else { TICK };
        }
        for tid in recorder.scheduler.take_expired(time) {
            unless_gone(timer_expired(recorder, tid))?;
        }
        for stream in recorder.lockstep.expire_timers(time)? {
            unless_gone(advance_followers(recorder, stream))?;
        }
        while let Some(stream) = recorder.scheduler.next_to_reschedule() {
            reschedule(recorder, stream)?;
        }

        let time = now();
        let timers = recorder.scheduler.next_timer().into_iter().chain(recorder.lockstep.next_timer());
        let wake_at = timers.fold(next_tick, u64::min);
        if wake_at <= time {
            continue;
        }
        if wake_at < armed_for || armed_for <= time {
            timer.set(Duration::from_micros(wake_at - time), Duration::from_micros(TICK));
            armed_for = wake_at;
        }
        match cordon_tracee::wait() {
            Ok(Some(report)) => dispatch(recorder, report)?,
            Ok(None) => {}
            Err(cordon_tracee::Error::Gone) => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Resumes nothing while the guard keeps the box halted, nor after a divergence until the box is killed.
fn wait_while_halted(recorder: &mut Recorder) -> Result<()> {
    while !recorder.guard.may_resume() {
        keep_log_fresh(recorder)?;
    }
    if recorder.tasks.is_empty() {
        recorder.lockstep.all_tasks_ended();
    }
    if recorder.lockstep.has_divergence_to_report() {
        let halted = halt(&Vec::from_iter(recorder.tasks.iter().map(|task| task.ids.tid)));
        recorder.drain_running()?;
        let (lockstep, leaders) = recorder.lockstep_and_leaders();
        lockstep.report_divergence(halted, &leaders)?;
        while !recorder.hooks.is_killed() {
            // The guard may have work to do on this thread, whatever its answer.
            recorder.guard.may_resume();
            keep_log_fresh(recorder)?;
        }
    }
    Ok(())
}

fn keep_log_fresh(recorder: &mut Recorder) -> Result<()> {
    recorder.drain_running()?;
    recorder.journal.tick()?;
    std::thread::sleep(HALTED_TICK);
    Ok(())
}

fn tick(recorder: &mut Recorder) -> Result<()> {
    cordon_tracee::collect_all();
    witness::drain_and_judge(recorder)?;
    if let Some(clock) = &mut recorder.checkpoints {
        request_due(clock, &mut recorder.tasks, &mut recorder.spaces, &mut recorder.scheduler)?;
    }
    for stream in recorder.lockstep.tick(now())? {
        unless_gone(advance_followers(recorder, stream).and_then(|()| check_deadline(recorder, stream)))?;
    }
    recorder.journal.tick()
}

fn dispatch(recorder: &mut Recorder, report: Report) -> Result<()> {
    let tid = report.tid();
    if let Some(stream) = recorder.lockstep.stream_followed_by(tid) {
        let taken = recorder.lockstep.follower_reported(stream, report);
        return unless_gone(taken.and_then(|()| advance_followers(recorder, stream)));
    }
    match (report, recorder.tasks.get(tid).map(|task| task.ids)) {
        (Report::Stopped(stopped, Stop::Executed(former)), _) => {
            unless_gone(recorder.lifecycle().executed(stopped, former))?;
        }
        (Report::Stopped(stopped, stop), Some(ids)) => {
            let group = recorder.scheduler.group(ids.stream);
            // A thread in exec waits for the others to end, so they cannot wait for it.
            if matches!(stop, Stop::Exiting(_)) && group.has_holder_in(ids.process) {
                group.force_grant(tid);
            }
            if group.holders().contains(&tid) {
                stop::handle(recorder, stopped, Some(stop))?;
            } else {
                recorder.tasks.park(stopped, Some(stop), &mut recorder.scheduler);
            }
        }
        (Report::Ended(_, status), Some(_)) => {
            recorder.lifecycle().retire(tid, Some(status));
        }
        // A task that was killed before its parent could report it has run nothing.
        (Report::Stopped(stopped, Stop::Exiting(_)), None) => {
            if_alive(stopped.resume(Until::Event))?;
        }
        (report, None) => recorder.tasks.note_early(report),
    }
    Ok(())
}

/// Gives the turn to a task that waits for it, or sees to it that the holders give it up.
fn reschedule(recorder: &mut Recorder, stream: Stream) -> Result<()> {
    let Some(group) = recorder.scheduler.find_group(stream).filter(|group| group.has_waiters()) else { return Ok(()) };
    if let Some(tid) = group.grant(now()) {
        let task = recorder.tasks.get_mut(tid).expect("a task leaves the queue when it ends");
        let State::Parked(stopped, stop) = std::mem::replace(&mut task.state, State::InKernel) else {
            unreachable!("a task in the queue is parked");
        };
        return stop::handle(recorder, *stopped, stop);
    }
    for tid in group.holders().to_vec() {
        if let Some(holder) = recorder.tasks.get_mut(tid) {
            let space = recorder.spaces.get_mut(holder.ids.stream).expect("a space lasts as long as its tasks");
            handover::reclaim_turn(holder, space, &mut recorder.scheduler, recorder.journal);
        }
    }
    Ok(())
}

fn timer_expired(recorder: &mut Recorder, tid: Tid) -> Result<()> {
    let Some(task) = recorder.tasks.get_mut(tid) else { return Ok(()) };
    match task.state {
        State::AwaitingFollowers(..) => retry_stop(recorder, tid)?,
        State::Running => {
            let space = recorder.spaces.get_mut(task.ids.stream).expect("a space lasts as long as its tasks");
            handover::escalate(task, space, &mut recorder.scheduler)?;
        }
        // The end of a process's first thread is not reported while it has others.
        State::Ending if procfs::has_ended(tid)? => {
            recorder.lifecycle().retire(tid, None);
        }
        State::Ending => recorder.scheduler.set_timer(tid, now() + STOP_GRACE),
        State::Parked(..) if task.courtesy.is_some() => {
            courtesy::review(task.ids, &mut recorder.tasks, &mut recorder.scheduler)?;
        }
        State::InKernel => {
            recorder.scheduler.reschedule(task.ids.stream);
            repeat::check_deadline(task, &mut recorder.scheduler)?;
        }
        State::Parked(..) => recorder.scheduler.reschedule(task.ids.stream),
    }
    Ok(())
}

fn advance_followers(recorder: &mut Recorder, stream: Stream) -> Result<()> {
    let (lockstep, mut leaders) = recorder.lockstep_and_leaders();
    lockstep.advance(stream, &mut leaders)?.map_or(Ok(()), |tid| retry_stop(recorder, tid))
}

fn check_deadline(recorder: &mut Recorder, stream: Stream) -> Result<()> {
    let (lockstep, mut leaders) = recorder.lockstep_and_leaders();
    lockstep.check_deadline(stream, &mut leaders)?.map_or(Ok(()), |tid| retry_stop(recorder, tid))
}

/// Handles the stop again at which a task waits for its followers, if it does.
fn retry_stop(recorder: &mut Recorder, tid: Tid) -> Result<()> {
    let Some(task) = recorder.tasks.get_mut(tid) else { return Ok(()) };
    match std::mem::replace(&mut task.state, State::InKernel) {
        State::AwaitingFollowers(stopped, stop) => return stop::handle(recorder, *stopped, Some(stop)),
        other => task.state = other,
    }
    Ok(())
}
