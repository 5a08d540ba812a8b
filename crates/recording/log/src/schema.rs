//! The records of a recording, as Protocol Buffers.
//!
//! The schema only grows: a tag is never reused or given a new meaning. A reader may skip a [`Note`] or a field that it
//! does not know. Anything that it must not skip raises the minimum reader version of the recordings that hold it.

mod checkpoint;
pub mod machine;

use prost::{Enumeration, Message, Oneof};

pub use self::checkpoint::{Part, Saved, SavedSpace, SavedTask};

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

/// The first record.
#[derive(Clone, PartialEq, Message)]
pub struct Header {
    /// The release of cordon that made the recording.
    #[prost(string, tag = "1")]
    pub recorder: String,
    /// Microseconds since 1970.
    #[prost(uint64, tag = "2")]
    pub started: u64,
    #[prost(bytes = "vec", repeated, tag = "3")]
    pub command: Vec<Vec<u8>>,
    /// The version of the agent's layout, or 0 if there was no agent.
    #[prost(uint32, tag = "4")]
    pub agent: u32,
    /// The processor features that the program was shown, and so may have used.
    #[prost(string, repeated, tag = "5")]
    pub features: Vec<String>,
    /// Where the processor's XSAVE put each enabled component, if the program was shown XSAVE.
    #[prost(uint32, repeated, tag = "6")]
    pub xsave_offsets: Vec<u32>,
    /// A recording that has this also has a [`Departure`] for all that left the box.
    #[prost(message, optional, tag = "7")]
    pub watch: Option<Watch>,
    /// What was recorded, as [`WorkloadKind::name`] spells it. Early recordings have neither this nor `architecture`,
    /// so read both through [`Header::workload_kind`].
    #[prost(string, tag = "8")]
    pub workload: String,
    /// The instruction set of what was recorded, as `uname -m` spells it.
    #[prost(string, tag = "9")]
    pub architecture: String,
    /// If this is a recording of a machine, the version of QEMU that ran it.
    #[prost(string, tag = "20")]
    pub qemu: String,
}

/// What could raise an alarm in the run.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Watch {
    #[prost(bool, tag = "1")]
    pub has_guard: bool,
    #[prost(bool, tag = "2")]
    pub has_variants: bool,
    /// cordon began the run, after an alarm in the box's previous recording.
    #[prost(bool, tag = "3")]
    pub is_restart: bool,
}

/// The last record of a recording that was finished.
#[derive(Clone, PartialEq, Message)]
pub struct Seal {
    /// Why the run was stopped, if it did not end by itself.
    #[prost(string, tag = "1")]
    pub stopped: String,
}

/// One step of one task: run to `point`, if there is one, then take `outcome` and `actions`.
///
/// An event's number is its place among the events, from 1.
#[derive(Clone, PartialEq, Message)]
pub struct Event {
    /// The address space. Each has a stream of its own, from its fork or exec on.
    #[prost(uint32, tag = "1")]
    pub stream: u32,
    /// The thread's id inside the box.
    #[prost(uint32, tag = "2")]
    pub task: u32,
    /// Microseconds since the start. On disk, since the previous event.
    #[prost(uint64, tag = "3")]
    pub time: u64,
    /// Streams that share memory with this one: their earlier events must be over before this one starts.
    #[prost(uint32, repeated, tag = "4")]
    pub after: Vec<u32>,
    #[prost(oneof = "Point", tags = "5, 6, 7")]
    pub point: Option<Point>,
    /// How the task's latest call ended. A call that gave up its turn ends in a later event than it began.
    #[prost(message, optional, tag = "8")]
    pub outcome: Option<Outcome>,
    #[prost(message, repeated, tag = "9")]
    pub actions: Vec<Action>,
    #[prost(message, repeated, tag = "10")]
    pub notes: Vec<Note>,
}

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
    /// As in [`Registers::extended`].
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

/// A change that replay must make.
#[derive(Clone, PartialEq, Message)]
pub struct Action {
    #[prost(oneof = "Act", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15")]
    pub act: Option<Act>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Act {
    #[prost(message, tag = "1")]
    Write(Write),
    #[prost(message, tag = "2")]
    Registers(Registers),
    #[prost(message, tag = "3")]
    Output(Output),
    #[prost(message, tag = "4")]
    Map(Map),
    #[prost(message, tag = "5")]
    Unmap(Span),
    #[prost(message, tag = "6")]
    Protect(Span),
    #[prost(message, tag = "7")]
    Advise(Span),
    #[prost(message, tag = "8")]
    Remap(Remap),
    /// The stack may grow to this many bytes.
    #[prost(uint64, tag = "9")]
    StackLimit(u64),
    #[prost(message, tag = "10")]
    Begin(Begin),
    #[prost(message, tag = "11")]
    Spawn(Spawn),
    #[prost(message, tag = "12")]
    End(End),
    /// Makes a shared object, or changes its size.
    #[prost(message, tag = "13")]
    Resize(Resize),
    #[prost(message, tag = "14")]
    Amend(Amend),
    /// Nothing maps this shared object any more.
    #[prost(uint32, tag = "15")]
    Release(u32),
}

/// Bytes, here or in the content store.
#[derive(Clone, PartialEq, Message)]
pub struct Data {
    #[prost(bytes = "vec", tag = "1")]
    pub bytes: Vec<u8>,
    /// If not empty, the data is `length` bytes from `offset` of this content.
    #[prost(bytes = "vec", tag = "2")]
    pub content: Vec<u8>,
    #[prost(uint64, tag = "3")]
    pub offset: u64,
    #[prost(uint64, tag = "4")]
    pub length: u64,
    /// The bytes are worth sharing with other readers of the same file.
    #[prost(bool, tag = "5")]
    pub shareable: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Write {
    #[prost(uint64, tag = "1")]
    pub address: u64,
    #[prost(message, required, tag = "2")]
    pub data: Data,
}

#[derive(Clone, PartialEq, Message)]
pub struct Registers {
    /// A bit for each word of `user_regs_struct` that has a value in `general`.
    #[prost(uint32, tag = "1")]
    pub which: u32,
    #[prost(uint64, repeated, tag = "2")]
    pub general: Vec<u64>,
    /// If not empty, the floating-point and vector registers, in a layout that no processor's choices affect.
    #[prost(bytes = "vec", tag = "3")]
    pub extended: Vec<u8>,
}

/// What the call sent went to standard output (1) or error (2).
#[derive(Clone, PartialEq, Message)]
pub struct Output {
    #[prost(uint32, tag = "1")]
    pub channel: u32,
    /// What was sent, if the kernel copied it from a file and it never was in the program's memory.
    #[prost(message, optional, tag = "2")]
    pub copied: Option<Data>,
}

/// Maps stored content, a shared object, or with neither, zeros.
#[derive(Clone, PartialEq, Message)]
pub struct Map {
    #[prost(uint64, tag = "1")]
    pub address: u64,
    #[prost(uint64, tag = "2")]
    pub length: u64,
    #[prost(uint32, tag = "3")]
    pub protection: u32,
    #[prost(bool, tag = "4")]
    pub shared: bool,
    #[prost(bool, tag = "5")]
    pub grows_down: bool,
    #[prost(bytes = "vec", tag = "6")]
    pub content: Vec<u8>,
    #[prost(uint32, tag = "7")]
    pub object: u32,
    #[prost(uint64, tag = "8")]
    pub offset: u64,
    /// The file's name in the box.
    #[prost(bytes = "vec", tag = "9")]
    pub path: Vec<u8>,
}

/// Pages, and the protection or advice for them.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Span {
    #[prost(uint64, tag = "1")]
    pub address: u64,
    #[prost(uint64, tag = "2")]
    pub length: u64,
    #[prost(uint32, tag = "3")]
    pub value: u32,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Remap {
    #[prost(uint64, tag = "1")]
    pub address: u64,
    #[prost(uint64, tag = "2")]
    pub length: u64,
    #[prost(uint64, tag = "3")]
    pub new_address: u64,
    #[prost(uint64, tag = "4")]
    pub new_length: u64,
    /// `MREMAP_DONTUNMAP`.
    #[prost(bool, tag = "5")]
    pub keeps_old: bool,
}

/// Starts a stream with an empty address space and one task. The actions that follow fill it, as exec did.
#[derive(Clone, PartialEq, Message)]
pub struct Begin {
    /// The stream in which the task called exec, or 0 for the first.
    #[prost(uint32, tag = "1")]
    pub from: u32,
    #[prost(bytes = "vec", tag = "2")]
    pub program: Vec<u8>,
    #[prost(bytes = "vec", repeated, tag = "3")]
    pub argv: Vec<Vec<u8>>,
    #[prost(uint32, tag = "4")]
    pub umask: u32,
    /// The file that exec was given, if `program` is only its interpreter.
    #[prost(bytes = "vec", tag = "5")]
    pub script: Vec<u8>,
}

/// A new task, with the caller's registers but for `registers`.
#[derive(Clone, PartialEq, Message)]
pub struct Spawn {
    #[prost(uint32, tag = "1")]
    pub task: u32,
    /// The process that it belongs to.
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    /// Its stream. A new one starts with a copy of the caller's address space.
    #[prost(uint32, tag = "3")]
    pub stream: u32,
    #[prost(message, required, tag = "4")]
    pub registers: Registers,
}

/// The task leaves the stream, which ends with its last task.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct End {
    /// As `wait` gives it; none if the task goes on in another stream, after exec.
    #[prost(int32, optional, tag = "1")]
    pub status: Option<i32>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Resize {
    #[prost(uint32, tag = "1")]
    pub object: u32,
    #[prost(uint64, tag = "2")]
    pub size: u64,
}

/// Writes to a shared object.
#[derive(Clone, PartialEq, Message)]
pub struct Amend {
    #[prost(uint32, tag = "1")]
    pub object: u32,
    #[prost(uint64, tag = "2")]
    pub offset: u64,
    #[prost(message, required, tag = "3")]
    pub data: Data,
}

/// A fact for investigators, which replay does not need.
#[derive(Clone, PartialEq, Message)]
pub struct Note {
    #[prost(oneof = "Fact", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 20")]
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
    #[prost(message, tag = "8")]
    Alarm(AlarmRecord),
    #[prost(message, tag = "20")]
    Machine(machine::MachineRecord),
}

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
    /// The file's name as the kernel resolved it. Where it is empty, the event's [`Fact::Path`] gives it.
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

/// A file, folder or symbolic link as it stood before the run first changed or moved it, or a link that it went through.
///
/// What a folder holds is noted just before the folder is renamed, in events that have no stream.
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

/// Bytes that the gate let out. With no guard, replies through a published port have none. Its event has no stream.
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
    /// It is a SYN.
    #[prost(bool, tag = "6")]
    pub opens: bool,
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

impl From<Act> for Action {
    fn from(act: Act) -> Self {
        Self { act: Some(act) }
    }
}

impl From<Fact> for Note {
    fn from(fact: Fact) -> Self {
        Self { fact: Some(fact) }
    }
}

impl From<Vec<u8>> for Data {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

impl Data {
    pub fn len(&self) -> u64 {
        if self.content.is_empty() { self.bytes.len() as u64 } else { self.length }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl Act {
    pub fn write(address: u64, data: impl Into<Data>) -> Self {
        Self::Write(Write { address, data: data.into() })
    }
}

impl Event {
    pub fn act(&mut self, act: Act) {
        self.actions.push(act.into());
    }

    pub fn note(&mut self, fact: Fact) {
        self.notes.push(fact.into());
    }

    pub fn acts(&self) -> impl Iterator<Item = &Act> {
        self.actions.iter().filter_map(|action| action.act.as_ref())
    }

    pub fn facts(&self) -> impl Iterator<Item = &Fact> {
        self.notes.iter().filter_map(|note| note.fact.as_ref())
    }

    /// Every piece of data in the event.
    pub fn data_mut(&mut self) -> impl Iterator<Item = &mut Data> {
        let in_actions = self.actions.iter_mut().filter_map(|action| match action.act.as_mut()? {
            Act::Write(Write { data, .. }) | Act::Amend(Amend { data, .. }) => Some(data),
            Act::Output(output) => output.copied.as_mut(),
            _ => None,
        });
        in_actions.chain(self.notes.iter_mut().filter_map(|note| match note.fact.as_mut()? {
            Fact::Original(Original { data, .. }) | Fact::Copied(Copied { data, .. }) => Some(data),
            _ => None,
        }))
    }

    /// The hash of each stored content that the event names.
    pub fn contents(&self) -> impl Iterator<Item = &[u8]> {
        let in_actions = self.acts().chain(self.saved_acts()).filter_map(|act| match act {
            Act::Write(Write { data, .. }) | Act::Amend(Amend { data, .. }) => Some(&data.content),
            Act::Output(output) => output.copied.as_ref().map(|data| &data.content),
            Act::Map(map) => Some(&map.content),
            _ => None,
        });
        let in_notes = self.facts().filter_map(|fact| match fact {
            Fact::Original(Original { data, .. }) | Fact::Copied(Copied { data, .. }) => Some(&data.content),
            _ => None,
        });
        let in_machine = self.machine_step().into_iter().flat_map(machine::Step::contents);
        in_actions.chain(in_notes).chain(in_machine).map(Vec::as_slice).filter(|hash| !hash.is_empty())
    }

    /// Roughly how much memory the event takes.
    pub fn weight(&self) -> usize {
        let landmark = match &self.point {
            Some(Point::Landmark(landmark)) => landmark.encoded_len() * 4,
            _ => 0,
        };
        let actions = self.actions.iter().map(|it| size_of::<Action>() + it.encoded_len());
        let notes = self.notes.iter().map(|it| size_of::<Note>() + it.encoded_len());
        size_of::<Self>() + size_of_val(&self.after[..]) + landmark + actions.chain(notes).sum::<usize>()
    }
}
