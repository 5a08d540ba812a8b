//! Where the scheduler gets its events.

use cordon_log::export::WantedSend;
use cordon_log::schema::Event;
use cordon_monitor::Result;

use crate::engine::Logged;

/// A source hands events over in chunks of about this many bytes of memory.
pub const CHUNK_BYTES: usize = 1 << 19;

/// What is to be done with an event.
#[derive(Debug, PartialEq, Eq)]
pub enum Treatment {
    Replay,
    /// It is a checkpoint, from which these streams start.
    Restore(Vec<u32>),
    /// It needs something that was not replayed, so its stream's process ends just before it.
    Abandon,
}

#[derive(Debug)]
pub struct Queued {
    /// Its place among all the events that are replayed together.
    pub order: u64,
    /// Its number in its own log.
    pub number: u64,
    pub weight: usize,
    pub event: Event,
    pub treatment: Treatment,
    pub send: Option<WantedSend>,
}

impl Queued {
    pub fn new(order: u64, number: u64, event: Event) -> Self {
        Self { order, number, weight: event.weight(), event, treatment: Treatment::Replay, send: None }
    }

    pub fn logged(&self) -> Logged<'_> {
        Logged { number: self.number, event: &self.event }
    }
}

/// Every method is called on the tracer's thread. A failure ends the replay.
pub trait Source {
    /// The next events, in order, or `None` if there are none yet. With `wait`, nothing else is left to do, so `None`
    /// must mean that the source has ended.
    fn take(&mut self, wait: bool) -> Result<Option<Vec<Queued>>>;

    /// Whether the latest [`Self::take`] found that no more events will come.
    fn has_ended(&self) -> bool;

    /// Whether any event of a newly forked stream will come. If not, its process is killed at once.
    fn is_wanted(&self, _stream: u32) -> bool {
        true
    }

    /// Takes the next piece of what an event with a [`Queued::send`] sent.
    fn sent(&mut self, _send: usize, _bytes: &[u8]) -> Result<()> {
        Ok(())
    }
}
