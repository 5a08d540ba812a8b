//! How a caller sees what a replay regenerates.

use std::fs::File;
use std::io;

use cordon_abi::Args;
use cordon_log::schema::Event;
use cordon_tracee::Memory;

/// Every method is called on the thread that called [`crate::replay`], and no stream goes on until it returns. A
/// failure ends the replay with [`cordon_monitor::Error::Output`].
pub trait ReplayHooks {
    /// Takes the next piece of output, in the order of the log. `channel` is 1 for standard output and 2 for error.
    fn on_output(&mut self, _channel: u32, _bytes: &[u8]) -> io::Result<()> {
        Ok(())
    }

    /// Whether [`Self::on_call`] is to see the call that ends in this event. That costs a stop, even if the agent could
    /// have answered it. It may be asked more than once, and must give the same answer.
    fn wants_call(&self, _number: u64, _event: &Event) -> bool {
        false
    }

    /// Comes before the call's output. Calls of different streams come in no fixed order.
    fn on_call(&mut self, _call: CompletedCall) -> io::Result<()> {
        Ok(())
    }

    /// Shows a shared object as it last stood: when it is released, or when the replay ends.
    fn on_shared_object(&mut self, _object: u32, _content: &File) -> io::Result<()> {
        Ok(())
    }

    /// Says how many events are complete, about ten times a second.
    fn on_progress(&mut self, _events: u64) {}
}

/// A process whose call has just ended, having sent what the log says that it did.
pub struct CompletedCall<'a> {
    /// The event that holds the call's outcome, and its number.
    pub event: &'a Event,
    pub number: u64,
    pub call: (u32, Args),
    pub memory: &'a Memory,
}

pub struct NoHooks;

impl ReplayHooks for NoHooks {}
