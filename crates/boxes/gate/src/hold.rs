//! Holding output back until something has inspected it.
//!
//! Each way out of a box reads what is ready, offers it as one batch, and waits. That is all the queueing there is:
//! while it waits it reads no more, so a box that writes faster than it can be inspected is slowed by its own full
//! buffers.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Decides whether output may leave. Each way out calls it on a thread of its own, so calls overlap. It cannot fail: an
/// inspector that cannot tell refuses.
pub trait Inspector: Send + Sync {
    /// Returns how many of a flow's earlier bytes it needs to see with each piece. The number must not change.
    fn lookbehind(&self) -> usize;

    /// Given the last bytes of a flow, returns those that may be the start of something that it would refuse.
    fn partial_match(&self, end: &[u8]) -> Option<PartialMatch>;

    /// Waits for a verdict on a batch, which the box has already written. A batch that is refused is dropped.
    fn admit(&self, batch: &[Piece]) -> bool;
}

/// The last bytes of a flow, which are to wait for the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartialMatch {
    pub length: usize,
    /// After this long with no more bytes they leave, since they may be the end of a prompt. It is `None` if they are
    /// so much of a forbidden text that they must wait for what follows.
    pub timeout: Option<Duration>,
}

/// The inspector of a box's output. With none, nothing is held.
pub type Hold = Option<Arc<dyn Inspector>>;

/// Output of one flow. It has no bytes if it only opens, closes or acknowledges.
#[derive(Clone, Copy, Debug)]
pub struct Piece<'a> {
    pub destination: Destination,
    pub before: &'a [u8],
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Output,
    Error,
    /// To this descriptor of the caller's, which an argument has named.
    Descriptor(i32),
    Terminal,
    Screen,
    /// To this client of a published port.
    Reply(SocketAddr),
    Outbound(SocketAddr),
    NameServer,
    SshAgent,
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Output => formatter.write_str("standard output"),
            Self::Error => formatter.write_str("standard error"),
            Self::Descriptor(number) => write!(formatter, "/dev/fd/{number}"),
            Self::Terminal => formatter.write_str("the terminal"),
            Self::Screen => formatter.write_str("the screen"),
            Self::Reply(client) => write!(formatter, "the client {client}"),
            Self::Outbound(peer) => write!(formatter, "{peer}"),
            Self::NameServer => formatter.write_str("the name server"),
            Self::SshAgent => formatter.write_str("the ssh agent"),
        }
    }
}

/// The last bytes that a flow has sent, as many as the inspector needs to look behind.
#[derive(Debug, Default)]
pub struct FlowTail(Vec<u8>);

impl FlowTail {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Returns the tail as it was before `bytes`.
    pub fn advance(&mut self, bytes: &[u8], inspector: &dyn Inspector) -> Vec<u8> {
        let wanted = inspector.lookbehind();
        let new = &bytes[bytes.len().saturating_sub(wanted)..];
        let old = &self.0[self.0.len().saturating_sub(wanted - new.len())..];
        let next = [old, new].concat();
        std::mem::replace(&mut self.0, next)
    }
}

/// A stream whose [`PartialMatch`] is kept back, and offered again with what follows it.
#[derive(Debug, Default)]
pub struct Holdback {
    /// The last bytes that have left.
    tail: FlowTail,
    kept: Vec<u8>,
    due: Option<Instant>,
    keeps_nothing: bool,
}

impl Holdback {
    /// Returns when to make a batch even if there are no new bytes.
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Puts the bytes that were kept back before `new`, if there are new bytes, the timeout has passed, or the stream
    /// ends.
    pub fn begin(&mut self, new: &mut Vec<u8>, is_last: bool) {
        self.keeps_nothing = is_last || new.is_empty() && self.due.is_some_and(|due| due <= Instant::now());
        if self.keeps_nothing || !new.is_empty() {
            self.due = None;
            new.splice(..0, self.kept.drain(..));
        }
    }

    /// The bytes that came before the batch.
    pub fn before(&self) -> &[u8] {
        self.tail.bytes()
    }

    /// Takes from the end of an admitted batch what may not leave yet.
    pub fn keep_partial_match(&mut self, batch: &mut Vec<u8>, inspector: &dyn Inspector) {
        if batch.is_empty() {
            return;
        }
        let end = [self.before(), &batch[batch.len().saturating_sub(inspector.lookbehind())..]].concat();
        if let Some(PartialMatch { length, timeout }) = inspector.partial_match(&end).filter(|_| !self.keeps_nothing) {
            self.kept = batch.split_off(batch.len().saturating_sub(length));
            self.due = timeout.map(|timeout| Instant::now() + timeout);
        }
        self.tail.advance(batch, inspector);
    }
}

/// A [`Piece`] that waits for its batch to be complete, with what is needed to send it.
pub(crate) struct HeldPiece<T> {
    pub destination: Destination,
    pub before: Vec<u8>,
    pub bytes: Vec<u8>,
    pub label: T,
}

/// Empties `pieces`, and returns those that may leave.
pub(crate) fn admitted<T>(pieces: &mut Vec<HeldPiece<T>>, inspector: &dyn Inspector) -> Vec<HeldPiece<T>> {
    let batch = Vec::from_iter(pieces.iter().map(|it| Piece {
        destination: it.destination,
        before: &it.before,
        bytes: &it.bytes,
    }));
    if !batch.is_empty() && !inspector.admit(&batch) {
        pieces.clear();
    }
    std::mem::take(pieces)
}
