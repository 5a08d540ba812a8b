//! Starting a gdb of cordon's own, which connects through a private socket.

use std::ffi::OsString;
use std::fs::Permissions;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::Barrier;

use cordon_base::{Context, Diagnostic, OrLog, Result};
use cordon_sys::signals::{Signal, SignalSet};

/// What gdb runs first.
const SETTINGS: &str = include_str!("settings.gdb");

/// Runs gdb on the terminal with these further arguments, has `serve` talk to it, and returns its status once it has
/// ended. From then on this process ignores the terminal's SIGINT and SIGQUIT, which are meant for gdb.
pub fn launch(
    symbols: Option<&Path>,
    args: &[OsString],
    serve: impl FnOnce(OwnedFd) -> Result<()>,
) -> Result<ExitStatus> {
    let directory = tempfile::Builder::new().prefix("cordon-gdb-").permissions(Permissions::from_mode(0o700)).tempdir();
    let directory = directory.cannot("make a folder for gdb's socket")?;
    let (socket, settings) = (directory.path().join("socket"), directory.path().join("settings.gdb"));
    let listener = UnixListener::bind(&socket).cannot_at("listen at", &socket)?;
    std::fs::write(&settings, SETTINGS).cannot_at("write", &settings)?;
    let mut gdb = Command::new("gdb");
    gdb.args(["-q", "-ix"]).arg(settings);
    if let Some(symbols) = symbols {
        gdb.arg("--symbols").arg(symbols);
    }
    gdb.arg("-ex").arg(format!("target remote {}", socket.display())).args(args);

    let spawned = Barrier::new(2);
    let (served, status) = std::thread::scope(|scope| {
        // The tracer waits for any child of its thread, so gdb must be another's.
        let parent = scope.spawn(|| {
            let child = gdb.spawn();
            spawned.wait();
            let status = child.and_then(|mut child| child.wait());
            // If gdb never connected, this ends the wait for it. If it did, nothing listens any more.
            match UnixStream::connect(&socket) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {}
                connected => _ = connected.or_log("end the wait for gdb"),
            }
            status
        });
        // gdb would inherit what is ignored before it starts.
        spawned.wait();
        SignalSet(SignalSet::ignored().0 | SignalSet::of(&[Signal::INT, Signal::QUIT]).0).ignore_only();
        let accepted = listener.accept().cannot("hear from gdb");
        drop(listener);
        let served = accepted.and_then(|(connection, _)| serve(connection.into()));
        (served, parent.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    match status {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(Diagnostic::new("gdb is not installed", "install it, or use --listen and a gdb elsewhere"))
        }
        status => status.cannot("run gdb").and_then(|status| served.map(|()| status)),
    }
}
