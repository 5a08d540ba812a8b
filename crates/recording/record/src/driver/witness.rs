//! Calling the witnesses, if the run has any, with the rings drained where they need that.

use cordon_monitor::Result;

use super::recorder::Recorder;
use crate::current::Current;
use crate::files::names::opens_for_change;
use crate::syscall::Syscall;

/// Drains the ring of every running task, and logs the verdicts that are then ready.
pub fn drain_and_judge(recorder: &mut Recorder) -> Result<()> {
    settle_files(recorder)?;
    if let Some(witnesses) = recorder.witnesses {
        witnesses.sweep(&recorder.spaces);
    }
    Ok(())
}

fn settle_files(recorder: &mut Recorder) -> Result<()> {
    // A file's last write is in some ring by the time that the file is closed.
    let released = recorder.witnesses.as_mut().map(|witnesses| witnesses.released_files());
    recorder.drain_running()?;
    if let Some((witnesses, released)) = recorder.witnesses.as_mut().zip(released) {
        witnesses.judge(released, recorder.journal);
    }
    Ok(())
}

pub fn began(recorder: &mut Recorder, current: &Current) {
    if let Some(witnesses) = recorder.witnesses.as_mut().filter(|_| current.space.exec_from == 0) {
        witnesses.began(current);
    }
}

pub fn entering(recorder: &mut Recorder, current: &mut Current, syscall: &Syscall) -> Result<()> {
    let Some(witnesses) = recorder.witnesses else { return Ok(()) };
    if witnesses.is_crowded() && opens_for_change(syscall, &current.space.memory) {
        settle_files(recorder)?;
    } else if witnesses.needs_all_claims(current, syscall) {
        recorder.drain_running()?;
    }
    let Recorder { witnesses, spaces, objects, .. } = recorder;
    witnesses.as_mut().map_or(Ok(()), |witnesses| witnesses.entering(current, syscall, spaces, objects))
}

pub fn finished(
    recorder: &mut Recorder,
    current: &mut Current,
    syscall: &Syscall,
    result: i64,
    offset: Option<u64>,
) -> Result<()> {
    let Recorder { witnesses, spaces, objects, .. } = recorder;
    witnesses.as_mut().map_or(Ok(()), |it| it.finished(current, syscall, (result, offset), spaces, objects))
}
