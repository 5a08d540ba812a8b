//! One command in the guest: its environment, and its streams.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use cordon_base::{Context, Diagnostic, Result};
use cordon_gate::hold::{Destination, Hold, Holdback, Piece};
use cordon_supervisor::Stdio;
use cordon_sys::command::CommandSpec;
use rustix::event::PollFlags;
use rustix::fs::fstat;
use rustix::io::{Errno, write};
use rustix::termios::{OptionalActions, isatty, tcgetattr, tcsetattr};

use super::input::{Input, is_readable, size_of};
use super::link::{Link, Route, is_ready};
use super::shared::Shared;
use super::threads::spawn;
use crate::protocol::{News, Order, Stream};

const OWN_VARIABLES: [&str; 5] = [
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME=/root",
    "USER=root",
    "LOGNAME=root",
    "SHELL=/bin/sh",
];

pub enum Exit {
    Status(u8),
    /// With the number of the error.
    NotStarted(i32),
    /// The machine ended first.
    Lost,
}

/// The caller's environment, less whatever names the host's user or its files.
pub fn as_in_guest(command: CommandSpec) -> CommandSpec {
    let suits = |variable: &OsString| {
        let text = variable.to_string_lossy();
        let (name, value) = text.split_once('=').unwrap_or_default();
        let is_replaced = OWN_VARIABLES.iter().any(|own| own.split('=').next() == Some(name));
        !is_replaced && !value.starts_with('/') && !name.starts_with("LD_")
    };
    CommandSpec { env: command.env.into_iter().filter(suits).chain(OWN_VARIABLES.map(Into::into)).collect(), ..command }
}

/// Returns when the command has ended and its output is passed on. `started` is told whether it reads a terminal.
pub fn run(
    shared: &Arc<Shared>,
    id: u32,
    command: &CommandSpec,
    stdio: Stdio,
    hold: &Hold,
    started: impl FnOnce(bool) -> Result<()>,
) -> Result<Exit> {
    let (streams, Stdio { streams: [input, output, error], terminal, .. }) = (layout(&stdio.streams), stdio);
    if let Some(terminal) = &terminal {
        make_raw(terminal).cannot("set up the terminal")?;
    }
    let screen = terminal.as_ref().map(OwnedFd::try_clone).transpose().cannot("set up the terminal")?;
    let size = terminal.as_ref().map(size_of).unwrap_or_default();
    let mut outlets = [(Stream::Output, Some(output)), (Stream::Error, Some(error)), (Stream::Terminal, screen)]
        .map(|(stream, file)| Outlet::new(stream, file));

    let (route, inbox) = shared.link.start(id, Order::start(id, command, streams, size, is_readable(&input)));
    let input = Arc::new(Input::new(input, route.clone()).cannot("pass on standard input")?);
    let (machine, feeder) = (shared.clone(), input.clone());
    let mut failure = spawn("input", move || feeder.feed(&machine.link, id, terminal.as_ref(), size)).err();
    let (mut started, mut outcome) = (Some(started), None);
    while outcome.is_none() && failure.is_none() {
        let due = outlets.iter().filter_map(|outlet| outlet.holdback.due()).min();
        let first = inbox.recv_timeout(due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now())));
        if first == Err(RecvTimeoutError::Disconnected) {
            outcome = Some(Exit::Lost);
        }
        // All that has come is one batch for the inspector.
        let era = route.era.load(SeqCst);
        for (of_era, news) in first.into_iter().chain(inbox.try_iter().take(256)) {
            route.note_taken(&news);
            match news {
                _ if of_era < era => {}
                News::Started => failure = started.take().and_then(|tell| tell(streams[0] == Stream::Terminal).err()),
                News::Printed(stream, bytes) => outlets[stream as usize - 1].receive(bytes),
                News::Failed(errno) => outcome = Some(Exit::NotStarted(errno)),
                News::Exited(status) => outcome = Some(Exit::Status(status)),
                News::Read(_) => {}
            }
        }
        admit(&mut outlets, outcome.is_some(), hold);
        if route.era.load(SeqCst) != era {
            outlets.iter_mut().for_each(|outlet| (outlet.waiting, outlet.received) = (Vec::new(), 0));
            outcome = None;
        }
        outlets.iter_mut().for_each(|outlet| outlet.deliver(&shared.link, id, &route));
    }
    shared.link.forget(id);
    let fed = input.finish().map_err(|error| {
        let cause = format!("cannot read standard input, so the command's input ended early: {error}");
        Diagnostic::new(cause, "do not rely on what it made of it; if it needs no input, run it with </dev/null")
    });
    failure.map_or(fed.map(|()| outcome.unwrap_or(Exit::Lost)), Err)
}

/// Which stream each of descriptors 0 to 2 is to be in the guest.
fn layout([input, output, error]: &[OwnedFd; 3]) -> [Stream; 3] {
    let identity = |file| fstat(file).map(|found| (found.st_dev, found.st_ino)).ok();
    let last = if identity(output) == identity(error) { Stream::Output } else { Stream::Error };
    [(input, Stream::Input), (output, Stream::Output), (error, last)]
        .map(|(file, own)| if isatty(file) { Stream::Terminal } else { own })
}

/// The guest's own terminal edits, echoes and sends signals.
fn make_raw(terminal: &OwnedFd) -> rustix::io::Result<()> {
    let mut settings = tcgetattr(terminal)?;
    settings.make_raw();
    tcsetattr(terminal, OptionalActions::Now, &settings)
}

struct Outlet {
    stream: Stream,
    /// `None` once its reader has left.
    file: Option<OwnedFd>,
    waiting: Vec<u8>,
    /// How much init has sent since it last had an acknowledgement.
    received: usize,
    holdback: Holdback,
}

/// Leaves waiting only what may be passed on now. A command's end waits for a verdict as its output does.
fn admit(outlets: &mut [Outlet; 3], has_ended: bool, hold: &Hold) {
    let Some(inspector) = hold.as_deref() else { return };
    outlets.iter_mut().for_each(|outlet| outlet.holdback.begin(&mut outlet.waiting, has_ended));
    let pieces = [Destination::Output, Destination::Error, Destination::Terminal].into_iter().zip(outlets.iter());
    let pieces = pieces.map(|(destination, outlet)| Piece {
        destination,
        before: outlet.holdback.before(),
        bytes: &outlet.waiting,
    });
    let batch = Vec::from_iter(pieces.filter(|piece| !piece.bytes.is_empty()));
    if batch.is_empty() && !has_ended || inspector.admit(&batch) {
        outlets.iter_mut().for_each(|outlet| outlet.holdback.keep_partial_match(&mut outlet.waiting, inspector));
    } else {
        outlets.iter_mut().for_each(|outlet| outlet.waiting.clear());
    }
}

impl Outlet {
    fn new(stream: Stream, file: Option<OwnedFd>) -> Self {
        Self { stream, file, waiting: Vec::new(), received: 0, holdback: Holdback::default() }
    }

    fn receive(&mut self, bytes: Vec<u8>) {
        self.received += bytes.len();
        self.waiting.extend(bytes);
    }

    fn deliver(&mut self, link: &Link, id: u32, route: &Route) {
        let bytes = std::mem::take(&mut self.waiting);
        if self.file.take_if(|file| !write_all(file, &bytes, route)).is_some() {
            // The command gets its own SIGPIPE.
            link.send(&Order::close(id, self.stream));
        }
        if self.received > 0 {
            link.send(&Order::acknowledge(id, self.stream, std::mem::take(&mut self.received)));
        }
    }
}

/// Gives up on a reader that has stalled once the machine has gone, which must not have to wait for it.
fn write_all(file: &OwnedFd, mut bytes: &[u8], route: &Route) -> bool {
    while !bytes.is_empty() {
        if !is_ready(file, PollFlags::OUT) {
            if route.is_over.load(SeqCst) {
                return false;
            }
            continue;
        }
        match write(file, &bytes[..bytes.len().min(libc::PIPE_BUF)]) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::INTR | Errno::AGAIN) => {}
            Err(_) => return false,
        }
    }
    true
}
