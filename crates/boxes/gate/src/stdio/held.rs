//! Holding a box's standard output, error and terminal until a witness has seen them and an inspector admits them.
//!
//! This runs in the supervisor, so that what has not been admitted never reaches the caller's process at all.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::JoinHandle;

use cordon_sys::exec::PassedPipe;
use rustix::termios::isatty;

use super::observer::{Observer, nobody};
use super::output::{self, Outlet, is_same_file};
use crate::hold::{Destination, Hold, Holdback};

/// Is told of each stream, by its pipe or its pty's master, and returns who is to be shown it.
pub type Watch = Box<dyn Fn(Destination, BorrowedFd) -> io::Result<Observer>>;

pub struct HeldOutput {
    inspector: Hold,
    watch: Option<Watch>,
    pumps: Vec<JoinHandle<io::Result<()>>>,
    stop: PipeReader,
    running: PipeWriter,
}

impl HeldOutput {
    pub fn new(inspector: Hold, watch: Option<Watch>) -> io::Result<Self> {
        let (stop, running) = io::pipe()?;
        Ok(Self { inspector, watch, pumps: Vec::new(), stop, running })
    }

    /// Takes over reading a pty, and writes what is admitted to the pipe `screen`.
    pub fn hold_terminal(&mut self, master: OwnedFd, screen: OwnedFd) -> io::Result<()> {
        self.pump(master, screen, Destination::Terminal)
    }

    /// Returns what the command is to have in place of its standard output and error.
    pub fn hold_streams(&mut self, [output, error]: [OwnedFd; 2]) -> io::Result<[OwnedFd; 2]> {
        let are_one = is_same_file(&output, &error)?;
        let output = self.hold_stream(output, Destination::Output)?;
        let error = if are_one { output.try_clone()? } else { self.hold_stream(error, Destination::Error)? };
        Ok([output, error])
    }

    /// The same for a pipe that the command writes to.
    pub fn hold_passed(&mut self, pipe: PassedPipe) -> io::Result<PassedPipe> {
        Ok(PassedPipe { end: self.hold_stream(pipe.end, Destination::Descriptor(pipe.number))?, ..pipe })
    }

    fn hold_stream(&mut self, stream: OwnedFd, destination: Destination) -> io::Result<OwnedFd> {
        if isatty(&stream) {
            return Ok(stream);
        }
        let (from, into) = io::pipe()?;
        self.pump(from.into(), stream, destination).map(|()| into.into())
    }

    fn pump(&mut self, from: OwnedFd, to: OwnedFd, destination: Destination) -> io::Result<()> {
        let observer = self.watch.as_ref().map_or_else(|| Ok(nobody()), |watch| watch(destination, from.as_fd()))?;
        let outlet = match self.inspector.clone() {
            Some(inspector) => Outlet::Held(File::from(to), inspector, destination, Holdback::default()),
            None => Outlet::Passed(File::from(to)),
        };
        output::pump(from, outlet, observer, self.stop.try_clone()?).map(|pump| self.pumps.push(pump))
    }

    /// Waits until all that the box has written is passed on or refused. An error means that some was lost.
    pub fn finish(self) -> io::Result<()> {
        drop(self.running);
        output::join_all(self.pumps)
    }
}
