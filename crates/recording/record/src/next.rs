//! What subsystems tell the driver to do with a stopped task.

use cordon_abi::errno;
use cordon_tracee::{Signal, Stop, Until};

use crate::warnings::Warnings;

/// What a task does once its stop has been handled.
pub enum Next {
    /// It stands where its latest event left it, so it can take a signal or give up the turn before it runs.
    Proceed,
    /// It is between events, and must run on to the next.
    Run(Until),
    /// It goes into the kernel, and stops again before it runs an instruction.
    Enter(Until),
    Deliver(Signal, Until),
    /// It keeps the turn, and this stop is handled again when the followers have got as far.
    AwaitFollowers(Stop),
    /// It gives up the turn, and gets in line again.
    Yield,
    /// It gives up the turn until it is woken.
    Sleep,
    /// It gives up the turn, and stays in its job-control stop.
    Listen,
    /// Its end has been logged, and the kernel may finish it off.
    End,
}

/// What a subsystem makes of a syscall that is about to start.
pub enum Verdict {
    Allow,
    /// The kernel is not asked, and the syscall returns this.
    Return(i64),
    /// The subsystem has cancelled the syscall and logged that, usually so that the task makes it again later.
    Cancelled(Next),
}

impl Verdict {
    pub fn fail(errno: i32) -> Self {
        Self::Return(errno::result(errno))
    }

    /// Fails a syscall that Linux might have allowed, and tells the user what was refused and why.
    pub fn refuse(warnings: &Warnings, what: &str, reason: &str, errno: i32) -> Self {
        warnings.refused(what, reason, errno);
        Self::fail(errno)
    }
}
