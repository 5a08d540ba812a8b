//! Traced processes: states, memory, injected calls and dirty pages.
//!
//! A task can be looked at only through its [`Stopped`], which resuming consumes. A tracee can be killed at any moment,
//! so anything here may fail with [`Error::Gone`]; its end is then reported by [`wait`] as usual. The result of a call
//! made in a tracee is the tracee's business, and never an error of this crate.
//!
//! Callers pass over a task that has gone, so nothing but the kernel's word for that may become [`Error::Gone`].

mod breakpoints;
mod deferred;
mod dirty;
mod extended;
mod halt;
mod handle;
mod hooks;
mod inject;
mod interruptions;
mod memory;
pub mod procfs;
mod registers;
mod resident;
mod signal;
mod start_vectors;
mod statuses;
mod stopped;
mod waiting;

use std::{fmt, io};

pub use breakpoints::{Breakpoint, Watch};
pub use cordon_sys::trace::ptrace::Until;
pub use deferred::{defer, take_deferred};
pub use dirty::DirtyPages;
pub use extended::{Extended, Lane, XSAVE_IN_USE, xsave_offsets};
pub use halt::{Halted, halt};
pub use handle::Handle;
pub use hooks::{TraceHooks, is_killing};
pub use inject::{Approach, CALL_THEN_TRAP, SyscallSite};
pub use memory::Memory;
pub use registers::{Register, Registers};
pub use resident::{private_pages, resident_pages};
pub use signal::{Signal, signal_bit};
pub use start_vectors::StartVectors;
pub use statuses::{check_for_exit_stops, collect_all};
pub use stopped::{Stop, Stopped};
pub use waiting::{Report, await_report, wait, wait_for};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the task was killed")]
    Gone,
    #[error(
        "cannot trace the program: {0}\n\
         cordon needs ptrace: kernel.yama.ptrace_scope must not be 3, and no debugger or container policy may be in the way"
    )]
    Forbidden(io::Error),
    #[error("cannot {0}: {1}{remedy}", remedy = remedy(.1))]
    Io(&'static str, io::Error),
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EMFILE) => "\nraise the hard limit on open files, which `ulimit -Hn` shows, and run it again",
        Some(libc::ENFILE) => "\nthe host has too many open files: close some, or raise fs.file-max",
        Some(libc::ENOMEM) => "\nfree some of the host's memory, and run it again",
        _ => "",
    }
}

/// Turns [`Error::Gone`] into `None`.
pub fn if_alive<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Gone) => Ok(None),
        other => other.map(Some),
    }
}

/// Whether an error says that this process lacks something, and so says nothing of what it asked about.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

/// Names the action in an I/O error, and recognises the errors that mean that the task has gone.
pub trait Doing<T> {
    fn doing(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for std::result::Result<T, E> {
    fn doing(self, action: &'static str) -> Result<T> {
        self.map_err(|cause| match cause.into() {
            cause if matches!(cause.raw_os_error(), Some(libc::ESRCH | libc::ECHILD)) => Error::Gone,
            cause => Error::Io(action, cause),
        })
    }
}

/// A thread's id, as the tracer sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid(pub i32);

impl Tid {
    /// Makes this thread the tracer of a task and of all that it goes on to start. They die if this thread ends.
    pub fn seize(self, more_options: i32) -> Result<()> {
        let children = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
        let options = children | libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL;
        cordon_sys::trace::ptrace::seize(self.0, options | more_options).map_err(Error::Forbidden)
    }

    /// Makes a task report soon. If it has just stopped for another reason, it reports again when it is resumed.
    pub fn interrupt(self) -> Result<()> {
        interruptions::add(self.0);
        cordon_sys::trace::ptrace::interrupt(self.0).doing("interrupt a task")
    }

    /// Whether it has been interrupted since this was last asked, and has not reported that as such.
    pub fn take_interruption(self) -> bool {
        interruptions::take(self.0)
    }

    pub fn signal(self, signal: i32) -> Result<()> {
        cordon_sys::trace::ptrace::signal_thread(self.0, signal).doing("signal a task")
    }

    pub fn as_pid(self) -> rustix::process::Pid {
        rustix::process::Pid::from_raw(self.0).expect("the id of a task is positive")
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
