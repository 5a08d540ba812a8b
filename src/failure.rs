//! How cordon tells the user that it failed: the cause, the remedy and an exit status.
//!
//! In any error, the first line of the message is the cause and further lines are the remedy.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

/// The command line makes no sense.
pub const USAGE: u8 = 2;
/// A recording is damaged, or its replay diverged.
pub const UNFAITHFUL: u8 = 121;
/// cordon could not do what was asked.
pub const OWN_ERROR: u8 = 125;

/// An error with a remedy, and perhaps an exit status other than [`OWN_ERROR`].
#[derive(Debug, thiserror::Error)]
#[error("{cause}\n{remedy}")]
pub struct Failure {
    cause: String,
    remedy: String,
    status: u8,
}

impl Failure {
    pub fn new(cause: impl Display, remedy: impl Display) -> Self {
        Self { cause: cause.to_string(), remedy: remedy.to_string(), status: OWN_ERROR }
    }

    #[must_use]
    pub fn with_status(self, status: u8) -> Self {
        Self { status, ..self }
    }
}

/// Prints `message` on standard error in cordon's voice. A closed standard error is no reason to fail.
pub fn say(message: impl Display) {
    let text = format!("cordon: {}\n", message.to_string().replace('\n', "\n  "));
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Prints `error` and returns the status to exit with.
pub fn report(error: &anyhow::Error) -> ExitCode {
    let reader_left = |error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe;
    if error.downcast_ref().is_some_and(reader_left) {
        // As in `cordon ls | head -1`: end as quietly as SIGPIPE would have.
        return ExitCode::from(128 + 13);
    }
    say(cordon_sandbox::describe(error.as_ref()));
    let is_damaged = matches!(error.downcast_ref(), Some(cordon_log::Error::Damaged(_)));
    let is_damaged = is_damaged || error.downcast_ref().is_some_and(cordon_machine::Error::is_unfaithful);
    let usual = if is_damaged || error.is::<cordon_monitor::Divergence>() { UNFAITHFUL } else { OWN_ERROR };
    ExitCode::from(error.downcast_ref::<Failure>().map_or(usual, |failure| failure.status))
}

/// Makes a panic on any thread end the process, and with it any box that it supervises, with a plain message.
pub fn report_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let payload = panic.payload();
        let what = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        say(format_args!(
            "internal error at {place}: {}\nthis is a bug in cordon; please report it",
            what.unwrap_or("?")
        ));
        std::process::exit(OWN_ERROR.into());
    }));
}
