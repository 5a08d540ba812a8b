//! Waiting for this thread's tracees.

use crate::statuses::{self, has_report};
use crate::{Error, Result, Stop, Stopped, Tid, procfs, take_deferred};

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly every report is a stop")]
pub enum Report {
    Stopped(Stopped, Stop),
    /// The task has gone, with this status.
    Ended(Tid, i32),
}

impl Report {
    pub fn tid(&self) -> Tid {
        match self {
            Self::Stopped(stopped, _) => stopped.tid(),
            Self::Ended(tid, _) => *tid,
        }
    }
}

/// The next report of any tracee, or `None` if a signal to this thread came first. [`Error::Gone`] if none is left.
pub fn wait() -> Result<Option<Report>> {
    take_deferred()?;
    match statuses::next()? {
        Some((tid, status)) if !libc::WIFSTOPPED(status) => Ok(Some(Report::Ended(tid, status))),
        Some((tid, status)) => match Stopped::from_status(tid, status) {
            Err(Error::Gone) => Ok(None),
            other => other.map(|(stopped, stop)| Some(Report::Stopped(stopped, stop))),
        },
        None => Ok(None),
    }
}

/// Waits until a task has stopped or ended, and leaves that for [`wait`] to report.
pub fn await_report(tid: Tid) -> Result<()> {
    // The end of a process's first thread is not reported while it has others.
    while !has_report(tid) && !procfs::has_ended(tid)? {
        std::thread::sleep(std::time::Duration::from_micros(50));
    }
    Ok(())
}

/// The next stop of one task. If it ends instead, that is left for [`wait`] to report.
pub fn wait_for(tid: Tid) -> Result<(Stopped, Stop)> {
    Stopped::from_status(tid, statuses::next_stop(tid, || false)?)
}
