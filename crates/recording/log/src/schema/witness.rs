//! What was seen of a run from outside its programs, which can forge whatever the agent logs.

use prost::{Enumeration, Message};

/// Something on which a witness and the log disagree, or which no witness could check. Its event has no stream.
#[derive(Clone, PartialEq, Message)]
pub struct Testimony {
    #[prost(enumeration = "Subject", tag = "1")]
    pub subject: i32,
    /// The file's path, or the protocol and the other side's address.
    #[prost(bytes = "vec", tag = "2")]
    pub name: Vec<u8>,
    /// The process that it is about, or that opened the file or used the connection. It is 0 if none is known.
    #[prost(uint32, tag = "3")]
    pub pid: u32,
    /// How an honest program could have caused it. If this is empty, the log is contradicted.
    #[prost(string, tag = "4")]
    pub doubt: String,
    /// How many bytes the witness saw, and how many the log tells of. Both are 0 if nothing could be compared.
    #[prost(uint64, tag = "5")]
    pub seen: u64,
    #[prost(uint64, tag = "6")]
    pub logged: u64,
    /// The first byte at which they differ, if that is known.
    #[prost(uint64, optional, tag = "7")]
    pub offset: Option<u64>,
    /// The start of what the witness saw there.
    #[prost(bytes = "vec", tag = "8")]
    pub excerpt: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Subject {
    /// Calls of any kind, as when a process has overwritten its agent's records.
    Calls = 0,
    /// The kernel's counts of the bytes that a thread has read and written.
    Reads = 1,
    Writes = 2,
    File = 3,
    /// The standard streams, or with a name, other pipes that the command was given.
    Input = 4,
    Output = 5,
    Error = 6,
    Terminal = 7,
    /// What has crossed the gate on a network, outward and inward.
    Sent = 8,
    Received = 9,
    /// A file that was made, or whose mode was set.
    Change = 10,
}

impl Testimony {
    pub fn is_contradiction(&self) -> bool {
        self.doubt.is_empty()
    }
}

/// All that the witnesses of a run saw.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Witnessed {
    /// How many testimonies of each kind there were. Only the first few are logged.
    #[prost(uint64, tag = "1")]
    pub contradictions: u64,
    #[prost(uint64, tag = "2")]
    pub doubts: u64,
    /// The bytes that the kernel counted.
    #[prost(uint64, tag = "3")]
    pub read: u64,
    #[prost(uint64, tag = "4")]
    pub written: u64,
    /// How many times a file was compared with what the log wrote to it.
    #[prost(uint64, tag = "5")]
    pub files: u64,
    /// The bytes that crossed the gate, outward and inward.
    #[prost(uint64, tag = "6")]
    pub sent: u64,
    #[prost(uint64, tag = "7")]
    pub received: u64,
}

/// The keyed hash of a file as it stood when the last mapping of its shared object went.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct ObjectDigest {
    #[prost(uint32, tag = "1")]
    pub object: u32,
    #[prost(fixed32, tag = "2")]
    pub digest: u32,
}
