//! What an event says besides what replay must do.

use prost::{Message, Oneof};

use super::action::Data;
use super::checkpoint::{Part, Saved};
use super::descriptor::Descriptor;
use super::machine::{MachineRecord, Step};
use super::witness::{ObjectDigest, Testimony};

/// A fact for investigators, which replay does not need.
#[derive(Clone, PartialEq, Message)]
pub struct Note {
    #[prost(oneof = "Fact", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 20, 30")]
    pub fact: Option<Fact>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Fact {
    /// A file name that the call was given, as it was given, in the order of the arguments.
    #[prost(bytes = "vec", tag = "1")]
    Path(Vec<u8>),
    #[prost(message, tag = "2")]
    Descriptor(Descriptor),
    /// The task's working directory from now on.
    #[prost(bytes = "vec", tag = "3")]
    Directory(Vec<u8>),
    #[prost(message, tag = "4")]
    Original(Original),
    #[prost(message, tag = "5")]
    Copied(Copied),
    /// The `siginfo_t` of a signal that is being delivered.
    #[prost(bytes = "vec", tag = "6")]
    Signal(Vec<u8>),
    #[prost(message, tag = "7")]
    Terminal(Terminal),
    #[prost(message, tag = "9")]
    Socket(Socket),
    /// The `sockaddr` that a datagram went to or came from, that `bind` took, or that `connect` failed to reach.
    #[prost(bytes = "vec", tag = "10")]
    Address(Vec<u8>),
    #[prost(message, tag = "11")]
    Visitor(Visitor),
    /// The permission bits that the call gave a file, by setting its access control list.
    #[prost(uint32, tag = "12")]
    Permissions(u32),
    #[prost(message, tag = "13")]
    Saved(Saved),
    #[prost(message, tag = "14")]
    Departure(Departure),
    /// The keyed hash of the data that the call moved past a witness. Unlike a checksum, a program cannot match it.
    #[prost(fixed32, tag = "15")]
    Digest(u32),
    #[prost(message, tag = "16")]
    ObjectDigest(ObjectDigest),
    #[prost(message, tag = "17")]
    Testimony(Testimony),
    #[prost(message, tag = "8")]
    Alarm(AlarmRecord),
    #[prost(message, tag = "20")]
    Machine(MachineRecord),
    #[prost(message, tag = "30")]
    Refusal(Refusal),
}

/// A file, directory or symbolic link as it stood before the run first changed or moved it, or a link that it went
/// through.
///
/// What a directory holds is noted just before the directory is renamed, in events that have no stream.
#[derive(Clone, PartialEq, Message)]
pub struct Original {
    #[prost(bytes = "vec", tag = "1")]
    pub path: Vec<u8>,
    #[prost(uint32, tag = "2")]
    pub mode: u32,
    /// The content, or the link's target.
    #[prost(message, required, tag = "3")]
    pub data: Data,
    /// The user may not read the file, so `data` is empty.
    #[prost(bool, tag = "4")]
    pub unreadable: bool,
}

/// Bytes that the kernel copied from one descriptor to another.
#[derive(Clone, PartialEq, Message)]
pub struct Copied {
    /// Where they were in the source, if that is a regular file.
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    #[prost(message, required, tag = "2")]
    pub data: Data,
}

/// What the user's terminal was sent, echo included, or its new size. Its event has no stream.
#[derive(Clone, PartialEq, Message)]
pub struct Terminal {
    #[prost(bytes = "vec", tag = "1")]
    pub shown: Vec<u8>,
    #[prost(uint32, tag = "2")]
    pub columns: u32,
    #[prost(uint32, tag = "3")]
    pub rows: u32,
}

/// The two ends of a socket, each as a `sockaddr` or empty.
#[derive(Clone, PartialEq, Message)]
pub struct Socket {
    /// Its descriptor.
    #[prost(uint32, tag = "1")]
    pub number: u32,
    /// It has connections, and not datagrams.
    #[prost(bool, tag = "2")]
    pub is_stream: bool,
    #[prost(bytes = "vec", tag = "3")]
    pub local: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    pub remote: Vec<u8>,
    /// For a Unix socket, the process that made the other end, or 0 if that has ended.
    #[prost(uint32, tag = "5")]
    pub peer: u32,
}

/// Who is behind a flow through a published port, whom the program may see otherwise. Its event has no stream.
#[derive(Clone, PartialEq, Message)]
pub struct Visitor {
    #[prost(bool, tag = "1")]
    pub is_stream: bool,
    /// The address and port that the flow comes from inside the box, and the port that it goes to.
    #[prost(string, tag = "2")]
    pub seen_as: String,
    #[prost(uint32, tag = "3")]
    pub port: u32,
    /// The true address and port.
    #[prost(string, tag = "4")]
    pub from: String,
}

/// Bytes that the gate let out. With no guard, a published port or a port of the host's has none. Its event has no stream.
#[derive(Clone, PartialEq, Message)]
pub struct Departure {
    #[prost(bool, tag = "1")]
    pub is_stream: bool,
    /// The box's own port, and the true address and port of the other side.
    #[prost(uint32, tag = "2")]
    pub port: u32,
    #[prost(string, tag = "3")]
    pub peer: String,
    #[prost(uint32, tag = "4")]
    pub length: u32,
    /// For a TCP segment, which may repeat an earlier one, the number of its first byte.
    #[prost(fixed32, optional, tag = "5")]
    pub sequence: Option<u32>,
    /// It begins a connection: it is a SYN, or the box has called a port of the host's.
    #[prost(bool, tag = "6")]
    pub opens: bool,
    /// The name that the box looked the peer up by or, later in a connection, the site that it asked for.
    #[prost(string, optional, tag = "7")]
    pub host: Option<String>,
}

/// Something that the box tried to reach, and was kept from. If the gate refused it, its event has no stream.
#[derive(Clone, PartialEq, Message)]
pub struct Refusal {
    /// A name as the box spelt it, or else an address.
    #[prost(string, optional, tag = "1")]
    pub host: Option<String>,
    /// A question to the name server has none.
    #[prost(uint32, optional, tag = "2")]
    pub host_port: Option<u32>,
    /// The box's own port, and the address and port that it sent to, which may be its name server's.
    #[prost(uint32, tag = "3")]
    pub port: u32,
    #[prost(string, tag = "4")]
    pub peer: String,
    #[prost(bytes = "vec", optional, tag = "5")]
    pub path: Option<Vec<u8>>,
}

/// The box was halted for this. Its event has no stream.
#[derive(Clone, PartialEq, Message)]
pub struct AlarmRecord {
    #[prost(string, tag = "1")]
    pub scanner: String,
    #[prost(string, tag = "2")]
    pub summary: String,
    #[prost(uint32, tag = "3")]
    pub pid: u32,
    /// The alarm as `report --json` prints it, without what is learnt later.
    #[prost(bytes = "vec", tag = "4")]
    pub json: Vec<u8>,
}

impl From<Fact> for Note {
    fn from(fact: Fact) -> Self {
        Self { fact: Some(fact) }
    }
}

impl From<Part> for Fact {
    fn from(part: Part) -> Self {
        Self::Saved(Saved { part: Some(part) })
    }
}

impl From<Step> for Fact {
    fn from(step: Step) -> Self {
        Self::Machine(MachineRecord { step: Some(step) })
    }
}
