//! A command's standard streams, and how they travel between processes.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cordon_sys::exec::JobSetup;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use serde::{Deserialize, Serialize};

/// The box's ends of a command's standard streams. Never a file of the host's.
#[derive(Debug)]
pub struct Stdio {
    pub streams: [OwnedFd; 3],
    /// A terminal of the box's own, to be the controlling one.
    pub terminal: Option<OwnedFd>,
    /// Whether the command has the terminal from the start, or only once it reaches for it.
    pub in_foreground: bool,
}

/// What a [`Stdio`] is besides descriptors.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Wiring {
    has_terminal: bool,
    in_foreground: bool,
}

impl Stdio {
    pub fn parts(&self) -> (Wiring, Vec<BorrowedFd<'_>>) {
        let wiring = Wiring { has_terminal: self.terminal.is_some(), in_foreground: self.in_foreground };
        (wiring, self.streams.iter().chain(&self.terminal).map(AsFd::as_fd).collect())
    }

    pub fn setup(&self) -> JobSetup<'_> {
        let terminal = self.terminal.as_ref().filter(|_| self.in_foreground).map(AsFd::as_fd);
        JobSetup { streams: self.streams.each_ref().map(AsFd::as_fd), terminal }
    }

    pub fn from_parts(wiring: Wiring, mut descriptors: Vec<OwnedFd>) -> Option<Self> {
        let terminal = if wiring.has_terminal { Some(descriptors.pop()?) } else { None };
        Some(Self { streams: descriptors.try_into().ok()?, terminal, in_foreground: wiring.in_foreground })
    }
}

/// Replaces this process's descriptors 0 to 2.
pub fn set_stdio([input, output, error]: [&OwnedFd; 3]) -> rustix::io::Result<()> {
    dup2_stdin(input)?;
    dup2_stdout(output)?;
    dup2_stderr(error)
}
