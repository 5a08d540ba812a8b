//! The events of a machine. Each has no stream, and one note.

use prost::{Enumeration, Message, Oneof};
use serde::{Deserialize, Serialize};

/// A point in a machine's recording. Alarms store it; the log itself has only the instruction counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// The index of the segment, from 0.
    pub segment: usize,
    /// How many instructions the guest has executed since it booted.
    pub instructions: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct MachineRecord {
    #[prost(oneof = "Step", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9")]
    pub step: Option<Step>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Step {
    #[prost(message, boxed, tag = "1")]
    Open(Box<Open>),
    #[prost(message, tag = "2")]
    Advance(Advance),
    #[prost(message, tag = "3")]
    Close(Close),
    /// An Ethernet frame. This and the rest are for investigators: replay does not need them.
    #[prost(bytes = "vec", tag = "4")]
    Received(Vec<u8>),
    #[prost(bytes = "vec", tag = "5")]
    Sent(Vec<u8>),
    /// What the kernel printed.
    #[prost(bytes = "vec", tag = "6")]
    Console(Vec<u8>),
    #[prost(message, tag = "7")]
    Printed(Printed),
    /// The command's status, as a shell would give it.
    #[prost(uint32, tag = "8")]
    Exited(u32),
    /// The command has been executed.
    #[prost(message, tag = "9")]
    Started(()),
}

/// Some of the command's output. Replay gives all of it.
#[derive(Clone, PartialEq, Message)]
pub struct Printed {
    #[prost(uint64, tag = "1")]
    pub length: u64,
    /// Its first few bytes, to find the place by.
    #[prost(bytes = "vec", tag = "2")]
    pub start: Vec<u8>,
}

/// Begins a segment, with the whole state of the machine.
#[derive(Clone, PartialEq, Message)]
pub struct Open {
    #[prost(enumeration = "Origin", tag = "1")]
    pub origin: i32,
    /// How many instructions the guest has executed since it booted.
    #[prost(uint64, tag = "2")]
    pub instructions: u64,
    /// The 16 bytes that vmgenid shows.
    #[prost(bytes = "vec", tag = "3")]
    pub generation: Vec<u8>,
    /// The hash of a stored content.
    #[prost(bytes = "vec", tag = "4")]
    pub kernel: Vec<u8>,
    /// The same, of the qcow2 image beneath `disk`.
    #[prost(bytes = "vec", tag = "5")]
    pub base: Vec<u8>,
    #[prost(message, required, tag = "6")]
    pub ram: Sparse,
    /// A qcow2 image whose one snapshot is the state of the CPU and the devices.
    #[prost(message, required, tag = "7")]
    pub devices: Sparse,
    /// A qcow2 image.
    #[prost(message, required, tag = "8")]
    pub disk: Sparse,
}

/// How a segment follows the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Origin {
    /// From the instruction at which that closed.
    Continued = 0,
    /// It is the first, or the machine was taken back to an earlier state. Its generation is new.
    Resumed = 1,
    /// The machine could not be saved where that closed, and ran unrecorded until it could.
    Gap = 2,
}

/// A file that is zero but for its pieces.
#[derive(Clone, PartialEq, Message)]
pub struct Sparse {
    #[prost(uint64, tag = "1")]
    pub size: u64,
    #[prost(message, repeated, tag = "2")]
    pub pieces: Vec<Piece>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Piece {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    /// The hash of a stored content.
    #[prost(bytes = "vec", tag = "2")]
    pub content: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Advance {
    /// The guest has got this far, and every earlier event is behind it.
    #[prost(uint64, tag = "1")]
    pub instructions: u64,
    /// More of QEMU's own log of the segment: interrupts, clocks, entropy, frames and the order of disk requests.
    #[prost(bytes = "vec", tag = "2")]
    pub inputs: Vec<u8>,
}

/// Ends a segment, with what its replay must come to.
#[derive(Clone, PartialEq, Message)]
pub struct Close {
    #[prost(uint64, tag = "1")]
    pub instructions: u64,
    /// The hash of the offset and content hash of each piece of RAM.
    #[prost(bytes = "vec", tag = "2")]
    pub ram: Vec<u8>,
}

impl Step {
    pub(super) fn contents(&self) -> Vec<&Vec<u8>> {
        let Self::Open(open) = self else { return Vec::new() };
        let pieces = [&open.ram, &open.devices, &open.disk].into_iter().flat_map(|file| &file.pieces);
        [&open.kernel, &open.base].into_iter().chain(pieces.map(|piece| &piece.content)).collect()
    }
}
