//! The raw wait statuses of this thread's tracees, and the queue of those that have been taken but not yet reported.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use cordon_sys::trace::ptrace;

use crate::{Doing, Error, Result, Tid, defer, procfs};

thread_local! {
    /// Like the tracees themselves, their statuses belong to a thread.
    static UNREPORTED: RefCell<VecDeque<(Tid, i32)>> = const { RefCell::new(VecDeque::new()) };
    static CHECKS_FOR_EXIT_STOPS: Cell<bool> = const { Cell::new(false) };
}

/// From now on this thread checks, before it resumes a task, whether that has been killed meanwhile. The task would
/// then be in its exit stop, and would pass it unreported.
pub fn check_for_exit_stops() {
    CHECKS_FOR_EXIT_STOPS.set(true);
}

pub(crate) fn checks_for_exit_stops() -> bool {
    CHECKS_FOR_EXIT_STOPS.get()
}

/// Waits for the next status of any tracee. It returns `None` if a signal to this thread came first.
pub(crate) fn next() -> Result<Option<(Tid, i32)>> {
    match UNREPORTED.with_borrow_mut(VecDeque::pop_front) {
        None => Ok(ptrace::wait(None, true).doing("wait")?.map(|(tid, status)| (Tid(tid), status))),
        queued => Ok(queued),
    }
}

/// Queues a status of `tid`, or of any tracee, if one is ready. A failure is [deferred](defer).
fn collect_one(tid: Option<Tid>) -> bool {
    let Some(Some((tid, status))) = defer(ptrace::wait(tid.map(|tid| tid.0), false).doing("wait")) else {
        return false;
    };
    UNREPORTED.with_borrow_mut(|queue| queue.push_back((Tid(tid), status)));
    true
}

/// Queues every report that is ready. The kernel always offers the same tasks first, which could starve the others.
pub fn collect_all() {
    while collect_one(None) {}
}

pub(crate) fn has_report(tid: Tid) -> bool {
    collect_one(Some(tid)) || UNREPORTED.with_borrow(|queue| queue.iter().any(|(other, _)| *other == tid))
}

/// Waits for the status of the next stop of `tid`. If the task ends instead, that stays queued and this is
/// [`Error::Gone`]. Each signal to this thread is a chance for `is_overdue` to have the task interrupted.
pub(crate) fn next_stop(tid: Tid, mut is_overdue: impl FnMut() -> bool) -> Result<i32> {
    let queued = UNREPORTED.with_borrow_mut(|queue| queue.remove(queue.iter().position(|(other, _)| *other == tid)?));
    let status = match queued {
        Some((_, status)) => status,
        None => loop {
            if let Some((_, status)) = ptrace::wait(Some(tid.0), true).doing("wait")? {
                break status;
            }
            if is_overdue() {
                tid.interrupt()?;
            }
            // The end of a process's first thread is not reported while it has others.
            if procfs::has_ended(tid)? {
                return Err(Error::Gone);
            }
        },
    };
    if libc::WIFSTOPPED(status) && status >> 16 != libc::PTRACE_EVENT_EXIT {
        return Ok(status);
    }
    UNREPORTED.with_borrow_mut(|queue| queue.push_back((tid, status)));
    Err(Error::Gone)
}
