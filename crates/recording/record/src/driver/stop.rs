//! One stop of a task that has the turn. It may log an event, and ends by resuming or parking the task.

use cordon_log::schema::{Act, End};
use cordon_monitor::{Result, now, unless_gone};
use cordon_tracee::{Stop, Stopped, Until};

use super::recorder::Recorder;
use super::{notices, syscall};
use crate::agent::control;
use crate::current::Current;
use crate::lockstep::Leader;
use crate::next::Next;
use crate::preempt::preemptor::has_moved;
use crate::process::attributes::exit_writes;
use crate::schedule::scheduler::STOP_GRACE;
use crate::seccomp::outer;
use crate::signal::{delivery, kernel};
use crate::task::State;
use crate::vsyscall;
use crate::waits::{repeat, resume};

/// Handles a stop, or with none, lets a parked task go on.
pub fn handle(recorder: &mut Recorder, stopped: Stopped, stop: Option<Stop>) -> Result<()> {
    let mut task = recorder.tasks.remove(stopped.tid()).expect("only known tasks get the turn");
    let stream = task.ids.stream;
    let mut space = recorder.spaces.take(stream);
    let is_logged = recorder.journal.is_kept();
    let mut current = Current::new(&mut task, &mut space, stopped, is_logged, recorder.guard, recorder.warnings);
    let result = dispatch(recorder, &mut current, stop).and_then(|next| finish(recorder, current, next));
    if recorder.scheduler.group(stream).has_waiters() {
        recorder.scheduler.reschedule(stream);
    }
    recorder.spaces.insert(space);
    recorder.tasks.insert(task);
    unless_gone(result)
}

fn dispatch(recorder: &mut Recorder, current: &mut Current, stop: Option<Stop>) -> Result<Next> {
    let was_running = matches!(std::mem::replace(&mut current.task.state, State::InKernel), State::Running);
    if was_running {
        let records = recorder.drainer().drain(current.task.ids, current.space, false)?;
        recorder.lockstep.agent_logged(current.stream(), &records);
    }
    let stop = stop.map(|stop| current.stopped.fault_first(stop)).transpose()?;
    let stop = stop.map(|stop| outer::untrap(current, stop)).transpose()?;
    if let Some(stop) = stop {
        notices::stopped(recorder, current, stop)?;
    }
    if let Some((witnesses, stop)) = recorder.witnesses.as_mut().zip(stop) {
        witnesses.stopped(current, stop)?;
    }
    if !matches!(stop, Some(Stop::Exiting(_))) {
        let has_moved = was_running && has_moved(current, stop);
        if let Some(handler) = recorder.lockstep.leader_stopped(Leader::new(current), has_moved)?
            && let Some(next) = delivery::adopt_open_handler(current, handler, stop, &mut *recorder.lockstep)?
        {
            return Ok(next);
        }
    }
    // A task that gave up the turn in mid-syscall goes on with that.
    let Some(stop) = stop.or(current.task.syscall.as_ref().map(|_| Stop::Syscall)) else { return Ok(Next::Proceed) };
    repeat::stopped(current.task, stop);
    if let Some((number, moved)) = resume::take_from_agent(current, stop)? {
        recorder.witnesses.iter_mut().for_each(|witnesses| witnesses.taken_from_agent(current.tid(), number, moved));
        return syscall::enter(recorder, current);
    }
    if let Some(number) = current.task.vsyscall.take().filter(|_| matches!(stop, Stop::Interrupted | Stop::JobControl))
    {
        return vsyscall::make(current, number, stop, &mut recorder.preemptor());
    }
    match stop {
        Stop::Seccomp if vsyscall::is_entry(current) => vsyscall::skip(current),
        Stop::Seccomp if control::asks_approval(current) => {
            let group = recorder.scheduler.group(current.stream());
            control::approve_send(current, group, &mut *recorder.lockstep)
        }
        Stop::Seccomp => syscall::enter(recorder, current),
        Stop::Syscall => syscall::leave(recorder, current),
        Stop::Spawned(child) => {
            recorder.lifecycle().spawned(current, child)?;
            Ok(Next::Enter(Until::Syscall))
        }
        Stop::Signal(signal) => {
            let (mut preemptor, cpu) = recorder.preemptor_and_cpu();
            delivery::signalled(current, signal, &mut preemptor, cpu)
        }
        Stop::Interrupted => recorder.preemptor().interrupted(current),
        Stop::JobControl => recorder.preemptor().stopped_by_job_control(current),
        Stop::Exiting(status) => exiting(recorder, current, status),
        Stop::Executed(_) => unreachable!("the event loop handles exec, which moves the task to another space"),
    }
}

/// Logs the end of a task whose memory is still there.
fn exiting(recorder: &mut Recorder, current: &mut Current, status: i32) -> Result<Next> {
    current.guard.exiting(&current.stopped);
    let ids = current.task.ids;
    if let Some(mut syscall) = current.task.syscall.take() {
        if let Some(event) = syscall.entry_event.take() {
            current.event = event;
        }
        // The user has seen what it wrote, although the program never learns that.
        let result = resume::last_result(current, &mut syscall)?;
        if syscall.files.channel.is_some() && result > 0 {
            syscall::log_effects(recorder, current, &mut syscall, result)?;
        }
        current.commit(recorder.journal, &mut recorder.scheduler);
    } else if current.task.has_run
        && !current.is_at_event()
        && recorder.scheduler.group(ids.stream).has_others_than(ids.process)
    {
        recorder.preemptor().log_last_writes(current)?;
    }
    for write in exit_writes(current, recorder.scheduler.group(ids.stream)) {
        current.event.act(write);
    }
    recorder.lockstep.task_ended(ids);
    current.event.act(Act::End(End { status: Some(status) }));
    Ok(Next::End)
}

/// Logs the stop's event, and does with the task what comes `next`.
fn finish(recorder: &mut Recorder, mut current: Current, next: Next) -> Result<()> {
    let ids = current.task.ids;
    current.commit(recorder.journal, &mut recorder.scheduler);
    if matches!(next, Next::Proceed)
        && let Some(mut checkpointer) = recorder.checkpointer()
    {
        checkpointer.save_if_due(&mut current)?;
    }
    for signal in std::mem::take(&mut current.stopped.intercepted) {
        current.task.signals.defer(signal);
    }
    if std::mem::take(&mut current.space.leaves_group) {
        recorder.scheduler.separate(ids.stream);
    }

    let group = recorder.scheduler.group(ids.stream);
    current.task.last_registers = current.stopped.registers;
    let next = match next {
        Next::Proceed if current.task.courtesy.is_some() => Next::Sleep,
        Next::Proceed | Next::Run(_) if current.task.is_attached && current.is_at_event() => Next::Sleep,
        Next::Proceed if group.must_yield(now()) && recorder.lockstep.is_in_sync(ids.stream) => Next::Yield,
        other => other,
    };
    match next {
        Next::Proceed => {
            kernel::raise_deferred(&mut current)?;
            run(recorder, current, Until::Event)?;
        }
        Next::Run(until) => run(recorder, current, until)?,
        Next::Enter(until) if current.task.syscall.is_some() => {
            current.guard.resume_in_syscall(current.stopped, until)?;
        }
        Next::Enter(until) => current.stopped.resume(until)?,
        Next::Deliver(signal, until) => current.stopped.deliver(&signal, until)?,
        Next::AwaitFollowers(stop) => current.task.state = State::AwaitingFollowers(Box::new(current.stopped), stop),
        Next::Listen => {
            group.release(ids.tid);
            current.stopped.resume(Until::Continued)?;
        }
        Next::Yield | Next::Sleep => {
            group.release(ids.tid);
            if matches!(next, Next::Yield) {
                group.enqueue(ids.tid);
            } else if current.task.courtesy.is_some() {
                recorder.scheduler.set_timer(ids.tid, now() + STOP_GRACE);
            }
            current.task.has_run = false;
            current.task.state = State::Parked(Box::new(current.stopped), None);
        }
        Next::End => {
            current.task.state = State::Ending;
            // The end of a process's first thread may not be reported, and others may be waiting for it.
            if ids.tid == ids.process && group.is_shared() {
                recorder.scheduler.set_timer(ids.tid, now() + STOP_GRACE);
            }
            current.stopped.resume(Until::Event)?;
        }
    }
    Ok(())
}

/// Lets the task run the program's instructions.
fn run(recorder: &mut Recorder, mut current: Current, until: Until) -> Result<()> {
    let task = &mut *current.task;
    task.state = State::Running;
    task.has_run = true;
    if task.signals.has_deferred() && !task.is_stop_requested {
        task.is_stop_requested = true;
        recorder.scheduler.set_timer(task.ids.tid, now() + STOP_GRACE);
    }
    let group = recorder.scheduler.group(current.stream());
    control::prepare_to_run(&mut current, group, &mut *recorder.lockstep);
    notices::resuming(recorder, &current);
    recorder.lockstep.leader_resuming(Leader::new(&mut current))?;
    Ok(current.stopped.resume(until)?)
}
