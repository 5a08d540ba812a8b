//! One direction of a relayed connection.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::Instant;

use cordon_base::OrLog;
use mio::net::TcpStream;

use crate::hold::{Holdback, Inspector};

/// How many chunks one connection moves before the others have a turn.
const TURN: usize = 8;

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Progress {
    Finished,
    Blocked,
    More,
}

#[derive(Default)]
pub(super) struct Direction {
    /// The bytes that have been read but not yet written. Nothing more is read meanwhile, so a slow reader slows the
    /// writer.
    waiting: Vec<u8>,
    pub finished: bool,
    /// Whether what is read, the end included, needs [`Self::release`].
    holds: bool,
    /// While bytes are held, whether the source had more after them.
    held: Option<Progress>,
    failure: Option<io::Error>,
    holdback: Holdback,
}

impl Direction {
    pub fn new(holds: bool) -> Self {
        Self { holds, ..Self::default() }
    }

    /// `tap` is shown all that is read, and no bytes at the end.
    pub fn pump(
        &mut self,
        mut from: &TcpStream,
        mut to: &TcpStream,
        chunk: &mut [u8],
        tap: impl Fn(&[u8]),
    ) -> io::Result<Progress> {
        let mut read = |chunk: &mut [u8]| unless_blocked(from.read(chunk).inspect(|length| tap(&chunk[..*length])));
        for _ in 0..TURN {
            if self.finished {
                return Ok(Progress::Finished);
            }
            if !self.flush(to)? {
                return Ok(Progress::Blocked);
            }
            if self.holds {
                return self.gather(read, chunk).map(|()| Progress::Blocked);
            }
            match read(chunk)? {
                None => return Ok(Progress::Blocked),
                Some(0) => return Ok(self.finish(to)),
                Some(length) => {
                    let written = unless_blocked(to.write(&chunk[..length]))?.unwrap_or(0);
                    self.waiting = chunk[written..length].to_vec();
                }
            }
        }
        Ok(Progress::More)
    }

    /// Says whether all that waited is written.
    fn flush(&mut self, mut to: &TcpStream) -> io::Result<bool> {
        while !self.waiting.is_empty() {
            let Some(written) = unless_blocked(to.write(&self.waiting))? else { return Ok(false) };
            self.waiting = self.waiting.split_off(written);
        }
        Ok(true)
    }

    /// Reads what is ready, up to about a chunk, so that one inspection does for all of it.
    fn gather(
        &mut self,
        mut read: impl FnMut(&mut [u8]) -> io::Result<Option<usize>>,
        chunk: &mut [u8],
    ) -> io::Result<()> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        let left = loop {
            match read(chunk) {
                Ok(None) => break Progress::Blocked,
                Ok(Some(0)) => break Progress::Finished,
                Ok(Some(length)) => self.waiting.extend(&chunk[..length]),
                // What came before a reset still counts.
                Err(error) => {
                    self.failure = Some(error);
                    break Progress::More;
                }
            }
            if self.waiting.len() >= chunk.len() {
                break Progress::More;
            }
        };
        self.holdback.begin(&mut self.waiting, left == Progress::Finished || self.failure.is_some());
        self.held = Some(left).filter(|left| *left != Progress::Blocked || !self.waiting.is_empty());
        Ok(())
    }

    pub fn held(&self) -> Option<&[u8]> {
        self.held.map(|_| &self.waiting[..])
    }

    /// The bytes that came before those held.
    pub fn bytes_before(&self) -> Vec<u8> {
        self.holdback.before().to_vec()
    }

    /// Returns when it needs a turn even if neither socket is ready.
    pub fn due(&self) -> Option<Instant> {
        self.holdback.due()
    }

    /// Keeps back what may not leave yet of an admitted batch, and returns how many bytes may.
    pub fn keep_partial_match(&mut self, inspector: &dyn Inspector) -> usize {
        self.holdback.keep_partial_match(&mut self.waiting, inspector);
        self.waiting.len()
    }

    pub fn release(&mut self, to: &TcpStream) -> io::Result<Progress> {
        Ok(match (self.held.take(), self.flush(to)?) {
            (Some(Progress::Finished), true) => self.finish(to),
            (Some(left), true) => left,
            _ => Progress::Blocked,
        })
    }

    pub fn finish(&mut self, to: &TcpStream) -> Progress {
        match to.shutdown(Shutdown::Write) {
            // The peer has gone, which the other direction will find.
            Err(error) if error.kind() == ErrorKind::NotConnected => {}
            other => {
                other.or_log("pass on the end of a stream");
            }
        }
        *self = Self { finished: true, ..Self::default() };
        Progress::Finished
    }
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
