//! The terminal of a service. Its output goes to the service's log, and to the clients that have attached.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;

use cordon_base::OrLog;
use cordon_sys::channel::Channel;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::screen::{Screen, TerminalSize};
use crate::{OpenedTerminal, Stdio, TerminalEvent, TerminalTap};

/// Between a console and a client. One sends what is shown, and the other keys and sizes.
pub type Attachment = Channel<TerminalEvent, TerminalEvent>;

pub(crate) struct Console {
    /// It never blocks, so that a program which reads no input cannot hold up its own output.
    master: File,
    /// The tracer's, until all has been shown.
    tap: Mutex<Option<TerminalTap>>,
    view: Mutex<View>,
}

struct View {
    screen: Screen,
    clients: Vec<Arc<Attachment>>,
}

impl Console {
    /// Returns the streams for the service too. The console lasts until the box has closed those.
    pub fn open(opened: OpenedTerminal, size: TerminalSize, log: PipeWriter) -> io::Result<(Arc<Self>, Stdio)> {
        let OpenedTerminal { master, tap, screen } = opened;
        unlockpt(&master)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let slave = ioctl_tiocgptpeer(&master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        let streams = [slave.try_clone()?, slave.try_clone()?, slave.try_clone()?];
        let output = File::from(screen.map_or_else(|| master.try_clone(), Ok)?);
        let view = Mutex::new(View { screen: Screen::new(size), clients: Vec::new() });
        let console = Arc::new(Self { master: master.into(), tap: Mutex::new(tap.map(TerminalTap::new)), view });
        console.resize(size);
        let shared = Arc::clone(&console);
        thread::Builder::new().name("console".into()).spawn(move || shared.show_all(&output, log))?;
        Ok((console, Stdio { terminal: Some(slave), in_foreground: true, ..Stdio::plain(streams) }))
    }

    /// Returns the client's end of a new [`Attachment`]. Once that has said its size, it is sent the screen.
    pub fn attach(self: &Arc<Self>) -> io::Result<OwnedFd> {
        let (client, far) = Attachment::pair()?;
        let (console, client) = (Arc::clone(self), Arc::new(client.with_send_timeout()?));
        thread::Builder::new().name("keyboard".into()).spawn(move || console.listen_to(&client))?;
        Ok(far)
    }

    fn show_all(&self, mut output: &File, mut log: PipeWriter) {
        let mut chunk = [0; 8192];
        // Reading fails once the box has closed the terminal.
        while let Ok(length @ 1..) = when_ready(output, PollFlags::IN, || output.read(&mut chunk)) {
            let event = TerminalEvent::Shown(chunk[..length].to_vec());
            self.tell_tracer(&event);
            log.write_all(&chunk[..length]).or_log("add to the service's log");
            let mut view = self.view.lock();
            let answers = view.screen.show(&chunk[..length]);
            if view.clients.is_empty() && !answers.is_empty() {
                self.tell_tracer(&TerminalEvent::Typed(answers.clone()));
                (&self.master).write_all(&answers).or_log("answer a question to the terminal");
            }
            view.clients.retain(|client| send_or_hang_up(client, &event));
        }
        self.tap.lock().take();
        for client in self.view.lock().clients.drain(..) {
            client.hang_up().or_log("hang up on a client");
        }
    }

    fn listen_to(&self, client: &Arc<Attachment>) {
        let mut has_screen = false;
        while let Some(event) = client.receive() {
            match event {
                TerminalEvent::Typed(keys) => self.type_keys(&keys).or_log("pass keys on").unwrap_or_default(),
                TerminalEvent::Resized { columns, rows } => self.resize(TerminalSize { columns, rows }),
                TerminalEvent::Shown(_) => break,
            }
            if !std::mem::replace(&mut has_screen, true) {
                let mut view = self.view.lock();
                if send_or_hang_up(client, &TerminalEvent::Shown(view.screen.drawing())) {
                    view.clients.push(Arc::clone(client));
                }
            }
        }
        self.view.lock().clients.retain(|other| !Arc::ptr_eq(other, client));
    }

    fn type_keys(&self, mut keys: &[u8]) -> io::Result<()> {
        self.tell_tracer(&TerminalEvent::Typed(keys.to_vec()));
        while !keys.is_empty() {
            keys = &keys[when_ready(&self.master, PollFlags::OUT, || (&self.master).write(keys))?..];
        }
        Ok(())
    }

    fn resize(&self, size @ TerminalSize { columns, rows }: TerminalSize) {
        self.view.lock().screen.resize(size);
        self.tell_tracer(&TerminalEvent::Resized { columns, rows });
        let size = Winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&self.master, size).or_log("resize the service's terminal");
    }

    fn tell_tracer(&self, event: &TerminalEvent) {
        if let Some(tap) = &*self.tap.lock() {
            tap.send(event);
        }
    }
}

/// A client that has stopped reading must not hold the service up for good.
fn send_or_hang_up(client: &Attachment, event: &TerminalEvent) -> bool {
    client.send(event).inspect_err(|_| client.hang_up().or_log("hang up on a client").unwrap_or_default()).is_ok()
}

/// Makes a transfer on a file that never blocks, and waits until it can.
fn when_ready(file: &File, wanted: PollFlags, mut transfer: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        let mut waiting = [PollFd::new(file, wanted)];
        rustix::io::retry_on_intr(|| poll(&mut waiting, None))?;
        match transfer() {
            Err(error)
                if error.kind() == io::ErrorKind::WouldBlock && !waiting[0].revents().contains(PollFlags::HUP) => {}
            done => return done,
        }
    }
}
