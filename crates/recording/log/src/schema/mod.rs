//! The records of a recording, as Protocol Buffers.
//!
//! The schema only grows: a tag is never reused or given a new meaning. A reader may skip a [`Note`] or a field that it
//! does not know. Anything that it must not skip raises the minimum reader version of the recordings that hold it.

mod action;
mod checkpoint;
mod descriptor;
mod event;
mod fact;
mod header;
pub mod machine;
mod point;
mod witness;

use prost::{Message, Oneof};

pub use self::action::{
    Act, Action, Amend, Begin, Data, End, Map, Output, Registers, Remap, Resize, Span, Spawn, Write,
};
pub use self::checkpoint::{Part, Saved, SavedSpace, SavedTask};
pub use self::descriptor::{Descriptor, FileKind};
pub use self::event::Event;
pub use self::fact::{AlarmRecord, Copied, Departure, Fact, Note, Original, Refusal, Socket, Terminal, Visitor};
pub use self::header::{AlarmSources, Header, Seal, WorkloadKind, path_digest};
pub use self::point::{Call, Fault, Landmark, Outcome, Point};
pub use self::witness::{ObjectDigest, Subject, Testimony, Witnessed};

#[derive(Clone, PartialEq, Message)]
pub struct Record {
    #[prost(oneof = "Body", tags = "1, 2, 3")]
    pub body: Option<Body>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Body {
    #[prost(message, tag = "1")]
    Header(Header),
    #[prost(message, tag = "2")]
    Event(Event),
    #[prost(message, tag = "3")]
    Seal(Seal),
}
