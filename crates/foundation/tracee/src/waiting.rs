//! Waiting for this thread's tracees.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use cordon_sys::trace::ptrace;

use crate::{Doing, Error, Result, Stop, Stopped, Tid, procfs, take_deferred};

thread_local! {
    /// Statuses taken from the kernel and not yet reported. Like the tracees themselves, they belong to a thread.
    static UNREPORTED: RefCell<VecDeque<(Tid, i32)>> = const { RefCell::new(VecDeque::new()) };
    pub(crate) static MINDS_EXIT_STOPS: Cell<bool> = const { Cell::new(false) };
}

/// From now on this thread looks, before it resumes a task, whether that has been killed meanwhile. It would then be in
/// its exit stop, and pass that unreported.
pub fn check_for_exit_stops() {
    MINDS_EXIT_STOPS.set(true);
}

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
    let next = match UNREPORTED.with_borrow_mut(VecDeque::pop_front) {
        None => ptrace::wait(None, true).doing("wait")?.map(|(tid, status)| (Tid(tid), status)),
        queued => queued,
    };
    match next {
        Some((tid, status)) if !libc::WIFSTOPPED(status) => Ok(Some(Report::Ended(tid, status))),
        Some((tid, status)) => match Stopped::from_status(tid, status) {
            Err(Error::Gone) => Ok(None),
            other => other.map(|(stopped, stop)| Some(Report::Stopped(stopped, stop))),
        },
        None => Ok(None),
    }
}

/// Queues every report that is ready. The kernel always offers the same tasks first, which could starve the others.
pub fn collect_all() {
    while let Ok(Some((tid, status))) = ptrace::wait(None, false) {
        UNREPORTED.with_borrow_mut(|queue| queue.push_back((Tid(tid), status)));
    }
}

pub(crate) fn has_report(tid: Tid) -> bool {
    if let Ok(Some((_, status))) = ptrace::wait(Some(tid.0), false) {
        UNREPORTED.with_borrow_mut(|queue| queue.push_back((tid, status)));
    }
    UNREPORTED.with_borrow(|queue| queue.iter().any(|(it, _)| *it == tid))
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
    wait_for_unless(tid, || false)
}

/// As [`wait_for`]. Each signal to this thread is a chance for `is_overdue` to have the task interrupted.
pub(crate) fn wait_for_unless(tid: Tid, mut is_overdue: impl FnMut() -> bool) -> Result<(Stopped, Stop)> {
    let queued = UNREPORTED.with_borrow_mut(|queue| queue.remove(queue.iter().position(|(it, _)| *it == tid)?));
    let mut status = queued.map(|(_, status)| status);
    loop {
        match status {
            Some(status) if libc::WIFSTOPPED(status) && status >> 16 != libc::PTRACE_EVENT_EXIT => {
                return Stopped::from_status(tid, status);
            }
            Some(status) => {
                UNREPORTED.with_borrow_mut(|queue| queue.push_back((tid, status)));
                return Err(Error::Gone);
            }
            None => status = ptrace::wait(Some(tid.0), true).doing("wait")?.map(|(_, status)| status),
        }
        if status.is_none() && is_overdue() {
            tid.interrupt()?;
        }
        // The end of a process's first thread is not reported while it has others.
        if status.is_none() && procfs::has_ended(tid)? {
            return Err(Error::Gone);
        }
    }
}
