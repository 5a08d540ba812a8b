//! Delays each TCP segment that ends in a [`PartialMatch`] until the next segment of its connection.
//!
//! None waits for long, since its sender may send no more until it has been acknowledged.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::frame::Frame;
use crate::hold::PartialMatch;

const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// Beyond this many bytes of frames, those that would wait are dropped, and come again as after any loss.
const ROOM: usize = 16 << 20;

type Ends = (SocketAddr, SocketAddr);

pub(super) struct Segment {
    frame: Vec<u8>,
    ends: Ends,
    kind: Kind,
}

enum Kind {
    /// It is not TCP, or is a bare acknowledgement.
    Other,
    /// Its data has been seen before.
    Repeat,
    /// It has new data that ends in no partial match, or it opens or ends the connection.
    Decisive,
    /// It ends in a partial match, which has this timeout and may have begun in an earlier segment.
    Partial(Duration, bool),
}

impl Segment {
    /// The last `new` bytes of its data have not been seen before.
    pub fn new(frame: &Frame, bytes: &[u8], new: usize, partial_match: Option<PartialMatch>) -> Self {
        let kind = match (frame.tcp(), partial_match) {
            (None, _) => Kind::Other,
            (Some((tcp, _)), _) if tcp.fin() || tcp.rst() || tcp.syn() => Kind::Decisive,
            (_, Some(it)) => Kind::Partial(it.timeout.unwrap_or(LONGEST_WAIT), it.length > new),
            _ if new > 0 => Kind::Decisive,
            _ if frame.payload().is_empty() => Kind::Other,
            _ => Kind::Repeat,
        };
        Self { frame: bytes.to_vec(), ends: (frame.source, frame.destination), kind }
    }
}

#[derive(Default)]
pub(super) struct DelayQueue {
    waiting: HashMap<Ends, (Instant, Vec<Vec<u8>>)>,
    size: usize,
}

impl DelayQueue {
    /// Adds to `leaving` whatever may now leave of the segment's connection.
    pub fn pass(&mut self, Segment { frame, ends, kind }: Segment, leaving: &mut Vec<Vec<u8>>) {
        if matches!(kind, Kind::Decisive | Kind::Partial(_, false)) {
            leaving.extend(self.take(ends));
        }
        match kind {
            Kind::Repeat if self.waiting.contains_key(&ends) => {}
            Kind::Partial(..) if self.size >= ROOM => {}
            Kind::Partial(timeout, _) => {
                self.size += frame.len();
                let (due, frames) = self.waiting.entry(ends).or_insert((Instant::now(), Vec::new()));
                *due = Instant::now() + timeout;
                frames.push(frame);
            }
            _ => leaving.push(frame),
        }
    }

    pub fn take_overdue(&mut self) -> Vec<Vec<u8>> {
        let now = Instant::now();
        let overdue = Vec::from_iter(self.waiting.iter().filter(|(_, (due, _))| *due <= now).map(|(ends, _)| *ends));
        overdue.into_iter().flat_map(|ends| self.take(ends)).collect()
    }

    pub fn pause(&self) -> Option<Duration> {
        self.waiting.values().map(|(due, _)| due.saturating_duration_since(Instant::now())).min()
    }

    fn take(&mut self, ends: Ends) -> Vec<Vec<u8>> {
        let Some((_, frames)) = self.waiting.remove(&ends) else { return Vec::new() };
        self.size -= frames.iter().map(Vec::len).sum::<usize>();
        frames
    }
}
