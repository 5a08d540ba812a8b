//! Keeping the listener's notices true: no path may change its meaning while a notified syscall is under way.

use cordon_abi::{Class, Role, nr};
use cordon_monitor::Result;
use cordon_tracee::{Stop, await_report, if_alive};
use cordon_witness::Doubt;

use super::recorder::Recorder;
use crate::current::Current;
use crate::files::names::{open_flags, opens_for_change};
use crate::syscall::Syscall;

/// Takes each stop of a task, once its ring has been drained.
pub fn stopped(recorder: &mut Recorder, current: &Current, stop: Stop) -> Result<()> {
    let Some(witnesses) = recorder.witnesses else { return Ok(()) };
    let (notified, mut inspector) = witnesses.inspecting(&mut recorder.contents);
    let task = current.task.ids;
    notified.board.lock().stopped(task.tid);
    match stop {
        Stop::Seccomp => notified.close(task, None, &mut inspector),
        Stop::Exiting(_) => notified.close(task, current.is_in_agent().then_some(Doubt::Killed), &mut inspector),
        _ => notified.inspect(task, &mut inspector),
    }
}

/// Takes a syscall that no other subsystem has seen yet. If it may change a name or a mode, this waits until every
/// notified syscall has ended, and has its result looked at.
pub fn entering(recorder: &mut Recorder, current: &Current, syscall: &Syscall) -> Result<()> {
    let Some(witnesses) = recorder.witnesses.as_mut().filter(|_| may_disturb(current, syscall)) else { return Ok(()) };
    witnesses.notified.board.lock().begin_naming(current.tid());
    if witnesses.notified.unfinished().is_empty() {
        return Ok(());
    }
    recorder.drain_running()?;
    let Some(witnesses) = recorder.witnesses else { return Ok(()) };
    let (notified, mut inspector) = witnesses.inspecting(&mut recorder.contents);
    for task in notified.unfinished().into_iter().filter_map(|tid| recorder.tasks.get(tid)) {
        if task.is_running() {
            if_alive(task.ids.tid.interrupt())?;
            await_report(task.ids.tid)?;
        }
        notified.inspect(task.ids, &mut inspector)?;
    }
    Ok(())
}

fn may_disturb(current: &Current, syscall: &Syscall) -> bool {
    let memory = &current.space.memory;
    match syscall.number {
        nr::fchdir | nr::bind | nr::fchmod | nr::fsetxattr => true,
        _ if open_flags(syscall, memory).is_some() => opens_for_change(syscall, memory),
        _ => syscall.shape.class != Class::Input && syscall.shape.position(Role::Path).is_some(),
    }
}

/// Takes a task that is about to run the program's instructions.
pub fn resuming(recorder: &mut Recorder, current: &Current) {
    if let Some(witnesses) = recorder.witnesses {
        let (notified, inspector) = witnesses.inspecting(&mut recorder.contents);
        let is_alone = current.task.uses_agent && !recorder.scheduler.group(current.stream()).is_shared();
        notified.renew_room(inspector.files);
        notified.board.lock().resuming(current.tid(), is_alone);
    }
}
