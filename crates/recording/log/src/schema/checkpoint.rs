//! Checkpoints: all that replay needs to take up a group of address spaces, with no earlier event.
//!
//! A checkpoint is an event with no point and no action, and a note for each [`Part`], so a replay from the start
//! passes over it. Each lists the whole of memory, as stored content that it shares with the one before wherever
//! nothing changed.

use prost::{Message, Oneof};

use super::action::{Act, Action, Registers};
use super::descriptor::Descriptor;
use super::point::Call;

#[derive(Clone, PartialEq, Message)]
pub struct Saved {
    #[prost(oneof = "Part", tags = "1, 2, 3, 4, 5")]
    pub part: Option<Part>,
}

/// In order: the time, the actions that make the shared objects, and then each space, followed by its own parts.
#[derive(Clone, PartialEq, Oneof)]
pub enum Part {
    /// The event's time since the start. The log's writer fills it in.
    #[prost(uint64, tag = "1")]
    Time(u64),
    #[prost(message, tag = "2")]
    Space(SavedSpace),
    #[prost(message, tag = "3")]
    Task(SavedTask),
    #[prost(message, tag = "4")]
    Action(Action),
    #[prost(message, tag = "5")]
    Descriptor(Descriptor),
}

#[derive(Clone, PartialEq, Message)]
pub struct SavedSpace {
    #[prost(uint32, tag = "1")]
    pub stream: u32,
    #[prost(bytes = "vec", tag = "2")]
    pub program: Vec<u8>,
    /// The auxiliary vector.
    #[prost(bytes = "vec", tag = "3")]
    pub auxv: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SavedTask {
    #[prost(uint32, tag = "1")]
    pub task: u32,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(message, required, boxed, tag = "3")]
    pub registers: Box<Registers>,
    /// The call that it is in, whose outcome a later event has.
    #[prost(message, optional, tag = "4")]
    pub call: Option<Call>,
}

impl From<Act> for Part {
    fn from(act: Act) -> Self {
        Self::Action(act.into())
    }
}
