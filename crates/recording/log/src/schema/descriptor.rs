//! What a file descriptor names. Both events and checkpoints say that.

use prost::{Enumeration, Message};

/// What a descriptor names, in this event and the stream's later ones.
#[derive(Clone, PartialEq, Message)]
pub struct Descriptor {
    #[prost(uint32, tag = "1")]
    pub number: u32,
    #[prost(enumeration = "FileKind", tag = "2")]
    pub kind: i32,
    #[prost(uint64, tag = "3")]
    pub device: u64,
    #[prost(uint64, tag = "4")]
    pub inode: u64,
    /// The file's name as the kernel resolved it. Where it is empty, the event's [`super::Fact::Path`] gives it.
    #[prost(bytes = "vec", tag = "5")]
    pub path: Vec<u8>,
    /// What `openat2` was asked for. The other calls have these among their arguments.
    #[prost(uint32, tag = "6")]
    pub flags: u32,
    #[prost(uint32, tag = "7")]
    pub mode: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum FileKind {
    Other = 0,
    Regular = 1,
    Directory = 2,
    Pipe = 3,
    Socket = 4,
    Device = 5,
}
