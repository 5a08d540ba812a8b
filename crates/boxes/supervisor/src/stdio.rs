//! A command's streams and its place in job control, and how they travel between processes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use cordon_sys::exec::{JobSetup, PassedPipe};
use rustix::process::Pid;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use serde::{Deserialize, Serialize};

/// The box's ends of a command's streams. Never a file of the host's.
#[derive(Debug)]
pub struct Stdio {
    pub streams: [OwnedFd; 3],
    pub passed: Vec<PassedPipe>,
    /// A terminal of the box's own, to be the controlling one.
    pub terminal: Option<OwnedFd>,
    /// Whether the command has the terminal from the start, or only once it reaches for it.
    pub in_foreground: bool,
    /// Whether the command leads its process group. One that does cannot start a session.
    pub leads_group: bool,
    /// For a recording's witnesses: the number of each input pipe, and a socket that gets a copy of all that it does.
    pub input_copies: Vec<(RawFd, OwnedFd)>,
}

/// What a [`Stdio`] is besides descriptors.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Wiring {
    /// The number of each passed pipe, and whether it is an output.
    passed: Vec<(RawFd, bool)>,
    has_terminal: bool,
    in_foreground: bool,
    leads_group: bool,
    #[serde(default)]
    input_copies: Vec<RawFd>,
}

impl Stdio {
    /// The standard streams alone, as a service has them.
    pub fn plain(streams: [OwnedFd; 3]) -> Self {
        Self {
            streams,
            passed: Vec::new(),
            terminal: None,
            in_foreground: false,
            leads_group: true,
            input_copies: Vec::new(),
        }
    }

    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let passed = self.passed.iter().map(|pipe| &pipe.end);
        let copies = self.input_copies.iter().map(|(_, copy)| copy);
        self.streams.iter().chain(passed).chain(&self.terminal).chain(copies).map(AsFd::as_fd).collect()
    }

    /// The passed pipe with this number, or else standard input.
    pub fn input(&self, number: RawFd) -> BorrowedFd<'_> {
        self.passed.iter().find(|pipe| pipe.number == number).map_or(&self.streams[0], |pipe| &pipe.end).as_fd()
    }

    pub fn wiring(&self) -> Wiring {
        Wiring {
            passed: self.passed.iter().map(|pipe| (pipe.number, pipe.is_output)).collect(),
            has_terminal: self.terminal.is_some(),
            in_foreground: self.in_foreground,
            leads_group: self.leads_group,
            input_copies: self.input_copies.iter().map(|(number, _)| *number).collect(),
        }
    }

    pub fn from_parts(wiring: &Wiring, descriptors: Vec<OwnedFd>) -> Option<Self> {
        let Wiring { has_terminal, in_foreground, leads_group, .. } = *wiring;
        let mut descriptors = descriptors.into_iter();
        let streams = [descriptors.next()?, descriptors.next()?, descriptors.next()?];
        let pipe = |&(number, is_output)| Some(PassedPipe { number, is_output, end: descriptors.next()? });
        let passed = wiring.passed.iter().map(pipe).collect::<Option<_>>()?;
        let terminal = if has_terminal { Some(descriptors.next()?) } else { None };
        let input_copies = wiring.input_copies.iter().map(|number| Some((*number, descriptors.next()?)));
        Some(Self {
            streams,
            passed,
            terminal,
            in_foreground,
            leads_group,
            input_copies: input_copies.collect::<Option<_>>()?,
        })
    }

    /// The command joins the process `group`, or else leads a new one.
    pub fn setup(&self, group: Option<Pid>) -> JobSetup<'_> {
        let terminal = self.terminal.as_ref().filter(|_| self.in_foreground).map(AsFd::as_fd);
        JobSetup { streams: self.streams.each_ref().map(AsFd::as_fd), passed: &self.passed, group, terminal }
    }
}

impl Wiring {
    /// Gives `descriptor` a number that no passed pipe is to have.
    pub fn move_aside(&self, descriptor: OwnedFd) -> io::Result<OwnedFd> {
        match self.passed.iter().map(|(number, _)| number).max() {
            Some(highest) => Ok(rustix::io::fcntl_dupfd_cloexec(descriptor, highest.saturating_add(1))?),
            None => Ok(descriptor),
        }
    }
}

/// Replaces this process's descriptors 0 to 2.
pub fn set_stdio([input, output, error]: [&OwnedFd; 3]) -> rustix::io::Result<()> {
    dup2_stdin(input)?;
    dup2_stdout(output)?;
    dup2_stderr(error)
}
