//! `attach`: standing at the terminal of a service.

use std::os::fd::AsFd;
use std::time::Duration;

use cordon_base::{Context, Result};
use cordon_gate::stdio::{DetachKeys, Typed, Viewer, terminal_size};
use cordon_store::StoredBox;
use cordon_supervisor::{Attachment, Client, Ending, TerminalEvent, TerminalSize};
use cordon_sys::channel::readable;
use cordon_sys::signals::{Signal, Signals};
use rustix::stdio::stdin;

/// How long a Ctrl-P is kept from the program, in case a Ctrl-Q follows.
const SECOND_KEY_WAIT: Duration = Duration::from_millis(500);
/// How long more output is waited for once the service has ended. What it left running may keep the terminal open.
const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(200);
/// How long a box may take to stop after its service has closed the terminal.
const ENDING_WAIT: Duration = Duration::from_secs(30);

pub(crate) fn callers_size() -> TerminalSize {
    terminal_size().map_or_else(TerminalSize::default, |(columns, rows)| TerminalSize { columns, rows })
}

/// Relays between the caller's terminal and the service's. Returns how the service ended, or `None` if the caller has
/// detached first.
pub fn attach(stored: &StoredBox) -> Result<Option<Ending>> {
    let (client, attachment) = Client::attach(stored)?;
    let signals = Signals::catch(&[Signal::WINCH, Signal::HUP, Signal::INT, Signal::TERM])?;
    let viewer = Viewer::new().cannot("take over the terminal")?;
    let mut session = Session { attachment, viewer, keys: DetachKeys::default(), has_input: true };
    session.send_size();
    loop {
        let sources = [client.as_fd(), signals.as_fd(), session.attachment.as_fd(), stdin()];
        let timeout = session.keys.is_holding().then_some(SECOND_KEY_WAIT);
        let ready = readable(&sources[..if session.has_input { 4 } else { 3 }], timeout)?;
        match ready.iter().position(|is_ready| *is_ready) {
            None => {
                let held = session.keys.release();
                session.send(TerminalEvent::Typed(held));
            }
            Some(0) => {
                while readable(&[session.attachment.as_fd()], Some(LAST_OUTPUT_WAIT))?[0] && session.show()? {}
                return client.ending();
            }
            Some(1) if signals.take().is_some_and(|caught| caught.signal != Signal::WINCH) => return Ok(None),
            Some(1) => session.send_size(),
            Some(_) => {
                if ready.get(3) == Some(&true) && !session.read_keys() {
                    return Ok(None);
                }
                if ready[2] && !session.show()? {
                    // The terminal has closed, which it does just before the service ends, or this client was too slow.
                    let has_ended = readable(&[client.as_fd()], Some(ENDING_WAIT))?[0];
                    return if has_ended { client.ending() } else { Ok(None) };
                }
            }
        }
    }
}

struct Session {
    attachment: Attachment,
    viewer: Viewer,
    keys: DetachKeys,
    has_input: bool,
}

impl Session {
    /// Returns false if there is no more to show.
    fn show(&mut self) -> Result<bool> {
        let Some(TerminalEvent::Shown(bytes)) = self.attachment.receive() else { return Ok(false) };
        self.viewer.show(&bytes).cannot("show the service's output").map(|()| true)
    }

    /// Returns false if the user wants to detach.
    fn read_keys(&mut self) -> bool {
        let mut bytes = [0; 4096];
        let length = rustix::io::read(stdin(), &mut bytes).unwrap_or(0);
        self.has_input = length > 0;
        let Typed { keys, wants_to_detach } = self.keys.sift(&bytes[..length]);
        self.send(TerminalEvent::Typed(keys));
        !wants_to_detach
    }

    fn send_size(&self) {
        let TerminalSize { columns, rows } = callers_size();
        self.send(TerminalEvent::Resized { columns, rows });
    }

    fn send(&self, event: TerminalEvent) {
        // If the supervisor has hung up, the next read says so.
        let _ = self.attachment.send(&event);
    }
}
