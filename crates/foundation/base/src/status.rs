//! cordon's own exit statuses. They are part of its interface; see `docs/compatibility.md`.

/// The command line makes no sense.
pub const USAGE: u8 = 2;
/// The guard or the variants raised an alarm.
pub const ALARM: u8 = 120;
/// A recording is damaged, or its replay diverged.
pub const UNFAITHFUL: u8 = 121;
/// cordon could not do what was asked.
pub const OWN_ERROR: u8 = 125;
/// The command was found, and cannot be executed.
pub const NOT_EXECUTABLE: u8 = 126;
/// The command was not found.
pub const NOT_FOUND: u8 = 127;

/// How a shell reports a process that `signal` killed.
pub const fn killed_by(signal: i32) -> u8 {
    128 + signal as u8
}
