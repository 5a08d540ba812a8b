//! A pty in a box, and the copy of what it shows that a tracer gets. Echo is the kernel's output and not the program's,
//! so a tracer sees it nowhere else.

use std::io;
use std::os::fd::OwnedFd;

use cordon_sys::channel::Channel;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// A new pty that belongs to the box.
pub struct OpenedTerminal {
    pub master: OwnedFd,
    /// If the box has a tracer: the socket of a [`TerminalTap`].
    pub tap: Option<OwnedFd>,
    /// If that tracer holds output: where to read what the terminal shows. The master is then only for writing.
    pub screen: Option<OwnedFd>,
}

impl OpenedTerminal {
    pub(crate) fn into_descriptors(self) -> Vec<OwnedFd> {
        [self.master].into_iter().chain(self.tap).chain(self.screen).collect()
    }

    pub(crate) fn from_descriptors(descriptors: Vec<OwnedFd>) -> Option<Self> {
        let mut descriptors = descriptors.into_iter();
        Some(Self { master: descriptors.next()?, tap: descriptors.next(), screen: descriptors.next() })
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum TerminalEvent {
    Shown(Vec<u8>),
    /// Keys that the terminal is about to be given.
    Typed(Vec<u8>),
    /// This is also the first event of all.
    Resized {
        columns: u16,
        rows: u16,
    },
}

/// The client's end.
pub struct TerminalTap(Mutex<Channel<TerminalEvent, ()>>);

impl TerminalTap {
    pub fn new(socket: OwnedFd) -> Self {
        Self(Mutex::new(Channel::new(socket)))
    }

    /// Waits while the tracer is behind.
    pub fn send(&self, event: &TerminalEvent) {
        // A tracer that has no use for the events closes its end.
        let _ = self.0.lock().send(event);
    }
}

/// The tracer's end. It waits for each event, and ends once the box has closed its terminal and all has been shown.
pub struct TerminalFeed(Channel<(), TerminalEvent>);

impl TerminalFeed {
    /// Returns the socket of the other end too.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        Channel::pair().map(|(feed, tap)| (Self(feed), tap))
    }
}

impl Iterator for TerminalFeed {
    type Item = TerminalEvent;

    fn next(&mut self) -> Option<TerminalEvent> {
        self.0.receive()
    }
}
