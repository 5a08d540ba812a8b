//! A system call, as a scan sees it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cordon_abi::{Args, MMSGHDR, MSGHDR, failed, nr};
use cordon_log::schema::{Act, Event, Fact};

use crate::history::{Address, NodeId};
use crate::regenerate::Source;

/// Who is behind an event.
#[derive(Clone, Copy)]
pub struct Actor {
    pub stream: u32,
    pub pid: u32,
    pub program: NodeId,
}

/// A call that has ended, perhaps in a later event than it began.
pub struct Call<'a> {
    pub by: Actor,
    pub number: u32,
    pub args: Args,
    pub result: i64,
    /// The descriptors that it takes data from and sends it to.
    pub from: Option<u32>,
    pub to: Option<u32>,
    /// Where in a regular file the data went or came from.
    pub offset: Option<u64>,
    /// The task's last event before the call began.
    pub after: u64,
    /// The event that holds its outcome.
    pub event: &'a Event,
}

impl<'a> Call<'a> {
    pub fn has_failed(&self) -> bool {
        failed(self.result)
    }

    pub fn address(&self) -> Option<Address> {
        self.event.facts().find_map(|fact| if let Fact::Address(it) = fact { Some(Address::parse(it)) } else { None })
    }

    /// The length of each message that it moved.
    pub fn lengths(&self) -> Vec<u64> {
        if !matches!(self.number, nr::sendmmsg | nr::recvmmsg) {
            return vec![self.result as u64];
        }
        let lengths = self.event.acts().filter_map(|act| {
            let Act::Write(write) = act else { return None };
            let place = write.address.checked_sub(self.args[1])?;
            let is_length = place % MMSGHDR == MSGHDR && place / MMSGHDR < self.result as u64;
            Some(u32::from_le_bytes(write.data.bytes[..].try_into().ok().filter(|_| is_length)?).into())
        });
        lengths.collect()
    }

    pub fn only_peeks(&self) -> bool {
        let flags = match self.number {
            nr::recvfrom | nr::recvmmsg => self.args[3],
            nr::recvmsg => self.args[2],
            _ => 0,
        };
        flags as i32 & libc::MSG_PEEK != 0
    }

    /// The names that it was given, and that are not empty.
    pub fn names(&self) -> impl Iterator<Item = &'a Path> + use<'a> {
        self.event.facts().filter_map(|fact| if let Fact::Path(name) = fact { Some(as_path(name)) } else { None })
    }

    /// Where the bytes that it moved can be had, if the log or the program's memory ever held them.
    pub fn source(&self, event: u64) -> Option<Source> {
        let is_copy = self.from.is_some() && self.to.is_some();
        let copied = self.event.notes.iter().position(|note| matches!(note.fact, Some(Fact::Copied(_))));
        if is_copy { copied.map(|index| Source::Note { event, index }) } else { Some(Source::Call(event)) }
    }
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn words(argv: &[Vec<u8>]) -> Vec<OsString> {
    argv.iter().map(|word| OsStr::from_bytes(word).into()).collect()
}
