//! `debug`: gdb on a recording.

use std::ffi::OsString;
use std::fs::Permissions;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use cordon_base::Diagnostic;
use cordon_debug::gdb::{Session, serve};
use cordon_store::Home;
use cordon_sys::signals::{Signal, SignalSet};
use indicatif::{ProgressBar, ProgressStyle};

use crate::failure::{of_output, say};
use crate::machines;
use crate::recordings::{Found, LimitFlags, catalog};

/// What gdb runs first.
const SETTINGS: &str = include_str!("debug.gdb");

#[derive(clap::Args)]
pub struct Debug {
    /// A recording as BOX.N, a box for its latest recording, or an exported file with a / in its name
    #[arg(value_name = "REC")]
    recording: String,
    /// The process, by its id inside the box [default: the first, or the one that has the event]
    #[arg(long)]
    pid: Option<u32>,
    /// Start just after this event, and not at the program's first instruction
    #[arg(long, value_name = "EVENT")]
    at: Option<u64>,
    /// Start no gdb, but wait for one on this port of 127.0.0.1; 0 picks a free port
    #[arg(long, value_name = "PORT", conflicts_with = "gdb_args")]
    listen: Option<u16>,
    #[command(flatten)]
    limits: LimitFlags,
    /// More arguments for gdb
    #[arg(last = true, value_name = "GDB ARGS")]
    gdb_args: Vec<OsString>,
}

impl Debug {
    pub fn execute(self, home: &Home) -> Result<ExitCode> {
        let found = Found::new(&catalog(home), &self.recording, self.limits)?;
        let opened = found.one()?;
        let (recording, failed) = (&opened.recording, || format!("cannot debug {}", opened.name));
        let listener = self.listen.map(listen).transpose()?;
        if machines::is_of_machine(opened) {
            ensure!(self.pid.is_none(), machines::has_no_processes("--pid"));
            let guest = machines::Debuggee::open(recording, self.at, self.limits).with_context(failed)?;
            let symbols = guest.symbols().map(Path::to_owned);
            return attach(listener, symbols.as_deref(), self.gdb_args, |socket| guest.serve(socket))
                .with_context(failed);
        }

        let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template("replaying {wide_bar} {percent}%")?);
        let shown = bar.clone();
        let progress = move |done: usize, all: usize| {
            shown.set_length(all as u64);
            shown.set_position(done as u64);
        };
        let session =
            Session::open(recording, self.pid, self.at, self.limits.resolve(recording.time_taken()), progress);
        bar.finish_and_clear();
        let session = session.map_err(unwrapped).with_context(failed)?;
        introduce(&session);
        attach(listener, None, self.gdb_args, |socket| serve(session, socket).map_err(unwrapped)).with_context(failed)
    }
}

/// Has `serve` talk to a debugger: the one that comes to `listener`, or else a gdb of its own.
fn attach(
    listener: Option<TcpListener>,
    symbols: Option<&Path>,
    args: Vec<OsString>,
    serve: impl FnOnce(OwnedFd) -> Result<()>,
) -> Result<ExitCode> {
    let Some(listener) = listener else { return run_gdb(symbols, args, serve) };
    let symbols: String = symbols.iter().map(|path| format!("symbol-file {}, and ", path.display())).collect();
    say(format_args!("waiting for a debugger; in gdb, type: {symbols}target remote {}", listener.local_addr()?));
    serve(accept_own_user(&listener)?).map(|()| ExitCode::SUCCESS)
}

/// Says what gdb cannot: where history starts and ends, and how to get beyond that.
fn introduce(session: &Session) {
    let script = session.slice();
    let mut lines = vec![format!("process {}, after event {}", script.pid, session.event())];
    if let Some(checkpoint) = script.checkpoint().filter(|_| script.birth() == script.first()) {
        lines.push(format!(
            "history starts at the checkpoint at event {}; give an earlier --at to see more",
            checkpoint.number
        ));
    }
    if let Some(event) = script.successor {
        lines.push(format!("history ends where it runs another program, which --at {event} debugs"));
    } else if let Some(last) = script.entries.last().filter(|_| script.is_cut) {
        lines.push(format!("history ends at event {}; give a later --at to see more", last.number));
    }
    say(lines.join("\n"));
}

fn run_gdb(symbols: Option<&Path>, args: Vec<OsString>, serve: impl FnOnce(OwnedFd) -> Result<()>) -> Result<ExitCode> {
    let folder = tempfile::Builder::new().prefix("cordon-gdb-").permissions(Permissions::from_mode(0o700)).tempdir();
    let folder = folder.context("cannot make a folder for gdb's socket")?;
    let path = folder.path().join("socket");
    let listener = UnixListener::bind(&path).with_context(|| format!("cannot listen at {}", path.display()))?;
    let settings = folder.path().join("settings.gdb");
    std::fs::write(&settings, SETTINGS).with_context(|| format!("cannot write {}", settings.display()))?;
    let mut gdb = Command::new("gdb");
    gdb.args(["-q", "-ix"]).arg(settings);
    gdb.args(symbols.iter().flat_map(|path| [Path::new("--symbols"), path]));
    gdb.arg("-ex").arg(format!("target remote {}", path.display())).args(args);

    // The tracer waits for any child of its thread, so gdb must be another's.
    let (started, has_started) = std::sync::mpsc::channel();
    let parent = std::thread::spawn(move || {
        let child = gdb.spawn();
        let _ = started.send(());
        let status = child.and_then(|mut child| child.wait());
        // In case it never came.
        let _ = UnixStream::connect(path);
        status
    });
    let _ = has_started.recv();
    // The terminal's keys are for gdb.
    SignalSet(SignalSet::ignored().0 | SignalSet::of(&[Signal::INT, Signal::QUIT]).0).ignore_only();
    let (socket, _) = listener.accept().context("cannot hear from gdb")?;
    drop(listener);
    let served = serve(socket.into());
    let status = match parent.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(
                Diagnostic::new("gdb is not installed", "install it, or use --listen and a gdb elsewhere").into()
            );
        }
        other => other.context("cannot run gdb")?,
    };
    served?;
    Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(0) as u8))
}

fn listen(port: u16) -> Result<TcpListener> {
    let refused =
        |error| Diagnostic::new(format!("cannot listen on port {port}: {error}"), "give another, or 0 for any");
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(refused)?)
}

/// A recording holds its program's secrets, and any user of this machine can reach the port.
fn accept_own_user(listener: &TcpListener) -> Result<OwnedFd> {
    let address = listener.local_addr()?;
    loop {
        let (socket, peer) = listener.accept().context("cannot hear from a debugger")?;
        if owner(peer, address) == Some(rustix::process::geteuid().as_raw()) {
            socket.set_nodelay(true)?;
            return Ok(socket.into());
        }
        say("refused a connection from another user");
    }
}

/// The user whose socket at `from` is connected to `to`, both on loopback.
fn owner(from: SocketAddr, to: SocketAddr) -> Option<u32> {
    const ESTABLISHED: &str = "01";
    let written = |address| match address {
        SocketAddr::V4(it) => format!("{:08X}:{:04X}", it.ip().to_bits().swap_bytes(), it.port()),
        SocketAddr::V6(_) => String::new(),
    };
    // An IPv6 socket may have an IPv4 address, which is then the end of its own.
    let tables = ["tcp", "tcp6"].map(|name| std::fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let is = |field: &str, address| field.trim_start_matches("0000000000000000FFFF0000") == written(address);
    tables.iter().flat_map(|table| table.lines()).find_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
        [_, local, remote, ESTABLISHED, _, _, _, uid, ..] if is(local, from) && is(remote, to) => uid.parse().ok(),
        _ => None,
    })
}

/// Unwraps the errors that have an exit status of their own.
fn unwrapped(error: cordon_debug::Error) -> anyhow::Error {
    match error {
        cordon_debug::Error::Replay(error) => of_output(error),
        other => other.into(),
    }
}
