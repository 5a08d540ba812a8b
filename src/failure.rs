//! How cordon tells the user that it failed: the cause, the remedy and an exit status.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use cordon_base::{Diagnostic, status};
use rustix::io::Errno;

/// Prints `message` on standard error in cordon's voice. A closed standard error is no reason to fail.
pub fn say(message: impl Display) {
    let text = format!("cordon: {}\n", message.to_string().replace('\n', "\n  "));
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Prints `error` and returns the status to exit with.
pub fn report(error: &anyhow::Error) -> ExitCode {
    if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) {
        // As in `cordon ls | head -1`: end as quietly as SIGPIPE would have.
        return ExitCode::from(status::killed_by(libc::SIGPIPE));
    }
    let diagnostic = Diagnostic::from_chain(error.as_ref());
    say(&diagnostic);
    ExitCode::from(diagnostic.exit_status())
}

/// For the failure of work that writes the user's output. If its reader has left, [`report`] says nothing.
pub fn of_output(error: impl Into<Diagnostic>) -> anyhow::Error {
    let diagnostic = error.into();
    if diagnostic.is_errno(Errno::PIPE) { io::Error::from(Errno::PIPE).into() } else { diagnostic.into() }
}

/// Makes a panic on any thread end the process, and with it any box that it supervises, with a plain message.
pub fn report_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let payload = panic.payload();
        let what = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        let cause = format!("internal error at {place}: {}", what.unwrap_or("?"));
        // A detached supervisor has no standard error.
        tracing::error!("{cause}");
        say(Diagnostic::new(cause, "this is a bug in cordon; please report it"));
        std::process::exit(status::OWN_ERROR.into());
    }));
}

/// Tells the user why a service did not start, if it did not, and returns the status to exit with.
pub fn of_service(failure: Option<cordon_supervisor::Ending>) -> ExitCode {
    let Some(ending) = failure else { return ExitCode::SUCCESS };
    ending.notes.iter().for_each(say);
    ExitCode::from(ending.status)
}
