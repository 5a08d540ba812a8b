//! The caller's side of a box's standard streams.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use cordon_sys::exec::PassedPipe;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::retry_on_intr;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::isatty;

use super::error::InputError;
use super::escape_filter::EscapeFilter;
use super::feed::Inlet;
use super::input::Input;
use super::observer::{Observer, copier, nobody};
use super::output::{self, IdleStream, Outlet, is_same_file};
use super::passed::NamedDescriptor;
use super::pty::Pty;
use super::terminal::Terminal;

/// A shell sends no signal when it brings a running job to the foreground, so a background job has to look.
const FOREGROUND_CHECK: Duration = Duration::from_millis(100);

/// What the command gets.
pub struct BoxEnds {
    pub streams: [OwnedFd; 3],
    pub passed: Vec<PassedPipe>,
    pub terminal: Option<OwnedFd>,
    /// Whether the command is to have the keyboard from the start. In a pipeline it is not, since a neighbour such as
    /// `less` may be using it: call [`Relay::claim_keyboard`] if the command reaches for its terminal.
    pub in_foreground: bool,
    /// If they were asked for, a socket for each input pipe, by its number, that gets a copy of all that it does.
    pub input_copies: Vec<(RawFd, OwnedFd)>,
}

/// The caller's side. Input moves during [`Self::wait`], which also starts a thread for each stream that has output.
pub struct Relay {
    terminal: Option<Terminal>,
    inputs: Vec<Input>,
    idle: Vec<IdleStream>,
    pumps: Vec<JoinHandle<io::Result<()>>>,
    stop: PipeReader,
    /// Closing this tells the pumps to pass on what is left and end.
    running: PipeWriter,
    used_clipboard: Arc<AtomicBool>,
}

/// What did not get through.
pub struct Losses {
    pub input: Option<InputError>,
    pub output: Option<io::Error>,
    /// Lines were typed that the command never read.
    pub has_typed_lines: bool,
    /// The command tried to set or read the clipboard.
    pub used_clipboard: bool,
}

/// Whether [`Relay::start`] needs a pty.
pub fn has_terminal() -> bool {
    [stdin(), stdout(), stderr()].iter().any(isatty)
}

impl Relay {
    /// Starts relaying this process's standard streams, and those that are `named`.
    pub fn start(mut pty: Option<Pty>, named: Vec<NamedDescriptor>, copies_input: bool) -> io::Result<(Self, BoxEnds)> {
        let in_pipeline =
            matches!(FileType::from_raw_mode(fstat(stdout())?.st_mode), FileType::Fifo | FileType::Socket);
        let in_foreground = isatty(stdin()) && !in_pipeline;
        let tap = pty.as_ref().and_then(|pty| pty.tap.clone());
        let held = pty.as_mut().and_then(|pty| pty.screen.take());
        let (terminal, slave) = pty.map(|pty| Terminal::new(pty, in_pipeline)).transpose()?.unzip();
        let (stop, running) = io::pipe()?;
        let filter = EscapeFilter::live();
        let used_clipboard = filter.clipboard_flag();
        let mut relay =
            Self { terminal, inputs: Vec::new(), idle: Vec::new(), pumps: Vec::new(), stop, running, used_clipboard };
        if let Some(terminal) = &relay.terminal {
            let shown = held.map_or_else(|| terminal.master().try_clone_to_owned(), Ok)?;
            relay.idle.push(IdleStream { from: shown, outlet: Outlet::Screen(terminal.screen()?, filter, tap) });
        }
        let through_pty = |stream: BorrowedFd| slave.as_ref().filter(|_| isatty(stream)).map(OwnedFd::try_clone);
        let mut outward =
            |stream: BorrowedFd| through_pty(stream).unwrap_or_else(|| relay.add_output(stream.try_clone_to_owned()?));
        let output = outward(stdout())?;
        // Two pipes to one file would lose the order in which the two streams were written.
        let error = if is_same_file(stdout(), stderr())? { output.try_clone()? } else { outward(stderr())? };
        let mut input_copies = Vec::new();
        let mut observe = |number| -> io::Result<Observer> {
            let Some((observer, copy)) = copies_input.then(copier).transpose()? else { return Ok(nobody()) };
            input_copies.push((number, copy));
            Ok(observer)
        };
        let input = match through_pty(stdin()) {
            Some(slave) => slave?,
            None => {
                let (input, inside) = Input::new(stdin(), observe(0)?)?;
                relay.inputs.extend(input);
                inside
            }
        };
        let pass = |NamedDescriptor { number, file, is_output }| {
            let end = if is_output { relay.add_output(file)? } else { relay.add_input(file, observe(number)?)? };
            Ok(PassedPipe { number, is_output, end })
        };
        let passed = named.into_iter().map(pass).collect::<io::Result<_>>()?;
        if in_foreground {
            relay.claim_keyboard();
        }
        Ok((relay, BoxEnds { streams: [input, output, error], passed, terminal: slave, in_foreground, input_copies }))
    }

    /// Returns the box's end of a pipe that is fed from `file`.
    fn add_input(&mut self, file: OwnedFd, observer: Observer) -> io::Result<OwnedFd> {
        let (input, inside) = Input::read_ahead(file, observer)?;
        self.inputs.push(input);
        Ok(inside)
    }

    /// Returns the box's end of a pipe that leads to `file`.
    fn add_output(&mut self, file: OwnedFd) -> io::Result<OwnedFd> {
        let (from, into) = io::pipe()?;
        self.idle.push(IdleStream { from: from.into(), outlet: Outlet::Stream(file.into()) });
        Ok(into.into())
    }

    /// Moves input until one of `events` is readable, and says which are.
    pub fn wait<const N: usize>(&mut self, events: [BorrowedFd; N]) -> io::Result<[bool; N]> {
        loop {
            let is_waiting_for_foreground = self.terminal.as_mut().is_some_and(Terminal::take_keyboard_if_possible);
            let timeout = Timespec::try_from(FOREGROUND_CHECK).ok().filter(|_| is_waiting_for_foreground);
            let keyboard = self.terminal.as_mut().and_then(Terminal::keyboard).map(|keys| keys as &mut dyn Inlet);
            let inlets = self.inputs.iter_mut().map(Input::inlet).chain(keyboard);
            let mut feeds: Vec<&mut dyn Inlet> = inlets.filter(|feed| feed.interest().is_some()).collect();
            let mut waiting = Vec::from(events.each_ref().map(|event| PollFd::new(event, PollFlags::IN)));
            waiting.extend(feeds.iter().filter_map(|feed| feed.interest()));
            waiting.extend(self.idle.iter().map(|stream| PollFd::new(&stream.from, PollFlags::IN)));
            retry_on_intr(|| poll(&mut waiting, timeout.as_ref()))?;
            let ready: Vec<bool> = waiting.iter().map(|waited| !waited.revents().is_empty()).collect();
            let (has_event, (inputs, outputs)) = (ready[..N].contains(&true), ready[N..].split_at(feeds.len()));
            if !has_event {
                for (feed, _) in feeds.iter_mut().zip(inputs).filter(|(_, ready)| **ready) {
                    feed.advance();
                }
            }
            for index in (0..outputs.len()).rev().filter(|index| outputs[*index]) {
                let stream = self.idle.remove(index);
                self.pump_or_close(stream)?;
            }
            if has_event {
                return Ok(std::array::from_fn(|index| ready[index]));
            }
        }
    }

    fn pump_or_close(&mut self, stream: IdleStream) -> io::Result<()> {
        if stream.has_output()? {
            self.pumps.push(output::pump(stream.from, stream.outlet, nobody(), self.stop.try_clone()?)?);
        }
        Ok(())
    }

    pub fn has_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    /// Whether keys are going to the box, Ctrl-Z included.
    pub fn has_keyboard(&mut self) -> bool {
        self.terminal.as_mut().and_then(Terminal::keyboard).is_some()
    }

    /// From now on, sends keys to the box whenever this process is in the foreground.
    pub fn claim_keyboard(&mut self) {
        if let Some(terminal) = &mut self.terminal {
            terminal.claim();
        }
    }

    /// Gives the terminal back as it was, before this process stops. The next [`Self::wait`] takes it again.
    pub fn release_keyboard(&mut self) {
        if let Some(terminal) = &mut self.terminal {
            terminal.release();
        }
    }

    /// Gives the box's terminal the size of the caller's.
    pub fn resize(&self) {
        if let Some(terminal) = &self.terminal {
            terminal.resize();
        }
    }

    /// Passes on what the box has written so far and restores the terminal.
    pub fn finish(mut self) -> Losses {
        let started = std::mem::take(&mut self.idle).into_iter().try_for_each(|stream| self.pump_or_close(stream));
        drop(self.running);
        let input = self.inputs.into_iter().map(Input::finish).fold(Ok(()), Result::and).err();
        let pumped = output::join_all(self.pumps);
        let has_typed_lines = self.terminal.is_some_and(|terminal| terminal.has_unread_lines());
        let output = pumped.and(started).err();
        Losses { input, output, has_typed_lines, used_clipboard: self.used_clipboard.load(Relaxed) }
    }
}
