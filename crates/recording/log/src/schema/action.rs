//! The changes that replay makes at a point, in place of the kernel.

use prost::{Message, Oneof};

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
    /// If not empty, the floating-point and vector registers, in a layout that no CPU's choices affect.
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

impl From<Act> for Action {
    fn from(act: Act) -> Self {
        Self { act: Some(act) }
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
