//! The points that replay can run a task to, and how a call ends.

use prost::{Message, Oneof};

#[derive(Clone, PartialEq, Oneof)]
pub enum Point {
    #[prost(message, tag = "5")]
    Call(Call),
    #[prost(message, tag = "6")]
    Fault(Fault),
    #[prost(message, boxed, tag = "7")]
    Landmark(Box<Landmark>),
}

/// The task's next system call.
#[derive(Clone, PartialEq, Message)]
pub struct Call {
    #[prost(uint32, tag = "1")]
    pub number: u32,
    #[prost(uint64, repeated, tag = "2")]
    pub args: Vec<u64>,
    /// The checksum of the registers.
    #[prost(uint32, tag = "3")]
    pub registers: u32,
    /// Logged by the agent, inside the process, so a hostile program could have forged it.
    #[prost(bool, tag = "4")]
    pub fast: bool,
}

/// The task's next instruction that faults or traps.
#[derive(Clone, PartialEq, Message)]
pub struct Fault {
    #[prost(uint32, tag = "1")]
    pub signal: u32,
    #[prost(uint64, tag = "2")]
    pub address: u64,
    #[prost(uint32, tag = "3")]
    pub registers: u32,
}

/// The first time that the task is in this state.
#[derive(Clone, PartialEq, Message)]
pub struct Landmark {
    /// All of `user_regs_struct`.
    #[prost(uint64, repeated, tag = "1")]
    pub general: Vec<u64>,
    /// As in [`super::Registers::extended`].
    #[prost(bytes = "vec", tag = "2")]
    pub extended: Vec<u8>,
    /// The code at rip.
    #[prost(bytes = "vec", tag = "3")]
    pub code: Vec<u8>,
    /// Page numbers, each as the distance from the one before, of every page that the task may have written on its way.
    #[prost(uint64, repeated, tag = "4")]
    pub pages: Vec<u64>,
    /// The CRC-32C of each.
    #[prost(fixed32, repeated, tag = "5")]
    pub checksums: Vec<u32>,
    /// A bit for each of the general registers that changed since the previous visit.
    #[prost(uint32, tag = "6")]
    pub changing: u32,
    /// Addresses and values of words that tell this visit from others, the most telling first.
    #[prost(uint64, repeated, tag = "7")]
    pub words: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Outcome {
    #[prost(sint64, tag = "1")]
    pub result: i64,
    /// The checksum of what the call sent out of the program.
    #[prost(fixed32, tag = "2")]
    pub checksum: u32,
    /// Where in a regular file the data went or came from.
    #[prost(uint64, optional, tag = "3")]
    pub offset: Option<u64>,
}
