//! What a guard asks of the supervisor that runs it.

use std::io;
use std::path::PathBuf;

use cordon_alarm::{Alarm, Withheld};

/// Stores what a guard finds, and acts on the box.
///
/// The methods are called on any of the guard's, the tracer's or the gate's threads, and must not call back into the
/// guard. Output is already being refused when an alarm or a failure is reported.
pub trait GuardHooks: Send + Sync {
    /// Tells the user something that is no alarm.
    fn note(&self, note: &str);

    /// Stores an alarm that has no evidence yet, and returns a directory for the evidence. The box is halted. After an
    /// error the guard goes on without the files, and the alarm lists them as missing.
    fn begin_alarm(&self, alarm: &Alarm) -> io::Result<PathBuf>;

    /// Stores the same alarm with its evidence, and responds to it. The box stays halted until it is killed or, if it
    /// is a machine, rolled back.
    fn respond(&self, alarm: Alarm);

    /// Adds refused output to the latest alarm, if there is one. It is never called between the two calls above.
    fn withhold(&self, output: Vec<Withheld>);

    /// Kills the box, which cannot be audited, and fails the run. Any lines of `reason` after the first are the remedy.
    fn fail(&self, reason: String);

    /// Returns whether the box has been killed. It must not block, since a tracer polls it.
    fn is_killed(&self) -> bool;
}
