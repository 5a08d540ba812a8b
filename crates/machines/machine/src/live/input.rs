//! A command's input, on its way to the guest.
//!
//! The guest is sent a copy of what waits in a pipe, and that is taken only once init says that the command has read it.
//! So what is left is left for the caller. An init that an older snapshot holds says so when it has written it.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use cordon_gate::stdio::Peekable;
use parking_lot::Mutex;
use rustix::event::PollFlags;
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{Errno, read};
use rustix::termios::{isatty, tcgetwinsize};

use super::link::{Link, NAP, Route, is_ready};
use crate::protocol::{MOST_PAYLOAD, Order, Size, Stream, WINDOW};

pub struct Input {
    file: OwnedFd,
    /// `None` for a terminal or a file, which is read ahead.
    pipe: Option<Peekable>,
    is_terminal: bool,
    route: Arc<Route>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many of the pipe's first bytes the guest has been sent.
    lent: usize,
    failure: Option<io::Error>,
}

/// `nohup` leaves a command an input that is not.
pub fn is_readable(file: &OwnedFd) -> bool {
    !fcntl_getfl(file).is_ok_and(|flags| flags & OFlags::RWMODE == OFlags::WRONLY)
}

pub fn size_of(terminal: &OwnedFd) -> Size {
    tcgetwinsize(terminal).map(|size| [size.ws_row, size.ws_col]).unwrap_or_default()
}

impl Input {
    pub fn new(file: OwnedFd, route: Arc<Route>) -> io::Result<Self> {
        Ok(Self {
            pipe: Peekable::new(file.as_fd())?,
            is_terminal: isatty(&file),
            file,
            route,
            state: Mutex::default(),
        })
    }

    /// Sends the command its input and the size of its terminal, until it ends.
    pub fn feed(&self, link: &Link, id: u32, terminal: Option<&OwnedFd>, mut size: Size) {
        let (mut buffer, mut closed_in) = (vec![0; WINDOW], None);
        while !self.route.is_over.load(SeqCst) {
            // No signal comes to a terminal that is nobody's controlling one.
            if let Some(new) = terminal.map(size_of).filter(|new| *new != size) {
                size = new;
                link.send(&Order::resize(id, size));
            }
            let era = self.route.era.load(SeqCst);
            if closed_in == Some(era) {
                std::thread::sleep(NAP);
                continue;
            }
            match self.next(&mut buffer) {
                Ok(None) => {}
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Ok(Some(length @ 1..)) => {
                    buffer[..length].chunks(MOST_PAYLOAD).for_each(|some| link.send(&Order::input(id, some)));
                }
                end => {
                    self.state.lock().failure = end.err();
                    link.send(&Order::close(id, Stream::Input));
                    closed_in = Some(era);
                }
            }
        }
    }

    /// Gets bytes to send, which are none at the end of input. `None` if there is nothing to do after a short wait.
    fn next(&self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let least = if self.pipe.is_some() { WINDOW } else { 1 };
        let room = self.route.room(least);
        self.take_what_was_read(&mut self.state.lock(), buffer)?;
        if room < least || !is_ready(&self.file, PollFlags::IN) {
            return Ok(None);
        }
        let mut state = self.state.lock();
        if self.route.is_over.load(SeqCst) {
            return Ok(None);
        }
        let length = match &self.pipe {
            Some(pipe) => pipe.peek(buffer).inspect(|length| state.lent = *length)?,
            None if !is_readable(&self.file) => 0,
            None => match read(&self.file, &mut buffer[..room]) {
                // That is how a terminal hangs up.
                Err(Errno::IO) if self.is_terminal => 0,
                other => other?,
            },
        };
        // Each copy costs a round trip, so those of a long input had better be large.
        if let Some(pipe) = self.pipe.as_ref().filter(|_| length >= WINDOW / 4) {
            pipe.enlarge(WINDOW);
        }
        self.route.note_sent(length);
        Ok(Some(length))
    }

    fn take_what_was_read(&self, state: &mut State, spare: &mut [u8]) -> io::Result<()> {
        let unread = self.route.unread();
        while let Some(pipe) = self.pipe.as_ref().filter(|_| state.lent > unread) {
            match pipe.take(&mut spare[..state.lent - unread])? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                taken => state.lent -= taken,
            }
        }
        Ok(())
    }

    /// Leaves the input where the command stopped reading. Its route must be over.
    pub fn finish(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        let mut spare = vec![0; state.lent];
        self.take_what_was_read(&mut state, &mut spare)?;
        state.failure.take().map_or(Ok(()), Err)
    }
}
