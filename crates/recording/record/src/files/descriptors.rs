//! What an address space's descriptors named when they were last seen, and what its agent may do with each.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use cordon_abi::agent::{DESCRIPTORS, Descriptor as Rights, MOST_DESCRIPTORS};
use cordon_log::schema::{Fact, FileKind};
use cordon_monitor::layout::FileId;
use cordon_tracee::Memory;

use super::open_file::{FileStatus, OpenFile};
use crate::agent::state::write_data;

#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    status: FileStatus,
    /// What the agent has been told that it may do.
    granted: Rights,
    /// How many bytes of it the program has asked for.
    requested: u64,
    /// It is some process's memory, in /proc.
    is_memory: bool,
    /// It is a socket, and the log has its addresses.
    has_addresses: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Descriptors(HashMap<u32, Entry>);

impl Descriptors {
    /// Takes in what a descriptor names. If that is news, returns the fact to log.
    pub fn update(&mut self, file: &OpenFile) -> Option<Fact> {
        let entry = self.0.entry(file.fd).or_default();
        if std::mem::replace(&mut entry.status, file.status).id == file.status.id {
            return None;
        }
        let path = file.path();
        let is_memory = path.ends_with(b"/mem") && file.is_in_proc();
        *entry = Entry { is_memory, requested: 0, has_addresses: false, ..*entry };
        Some(Fact::Descriptor(file.status.describe(file.fd, path)))
    }

    pub fn opened_by_agent(&mut self, fd: u32, status: FileStatus) {
        if u64::from(fd) < MOST_DESCRIPTORS {
            // The agent has granted itself some rights, so it must be taken to have them all.
            self.0.insert(fd, Entry { status, granted: Rights(!0), ..Entry::default() });
        }
    }

    pub fn closed_by_agent(&mut self, fd: u32) {
        self.0.remove(&fd);
    }

    /// Forgets descriptors that have been closed or replaced.
    pub fn forget(&mut self, range: RangeInclusive<u32>, memory: &Memory) {
        let known = || self.0.keys().copied().filter(|fd| range.contains(fd)).collect();
        for fd in if range.start() == range.end() { vec![*range.start()] } else { known() } {
            self.revoke(fd, memory);
            self.0.remove(&fd);
        }
    }

    pub fn status(&self, fd: u32) -> Option<FileStatus> {
        self.0.get(&fd).map(|entry| entry.status)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &FileStatus)> {
        self.0.iter().map(|(fd, entry)| (*fd, &entry.status))
    }

    pub fn is_process_memory(&self, fd: u32) -> bool {
        self.0.get(&fd).is_some_and(|entry| entry.is_memory)
    }

    /// Whether this is a socket whose addresses the stream has yet to log.
    pub fn lacks_addresses(&self, file: &OpenFile) -> bool {
        file.status.kind() == FileKind::Socket && self.0.get(&file.fd).is_some_and(|entry| !entry.has_addresses)
    }

    pub fn addresses_logged(&mut self, fd: u32) {
        self.0.entry(fd).or_default().has_addresses = true;
    }

    /// Counts a request for `bytes`, and returns the total for the descriptor.
    pub fn count_request(&mut self, fd: u32, bytes: u64) -> u64 {
        let entry = self.0.entry(fd).or_default();
        entry.requested = entry.requested.saturating_add(bytes);
        entry.requested
    }

    /// Tells the agent in `memory` what it may do with a known descriptor.
    pub fn grant(&mut self, fd: u32, rights: Rights, memory: &Memory) {
        let Some(entry) = self.0.get_mut(&fd).filter(|_| u64::from(fd) < MOST_DESCRIPTORS) else { return };
        if std::mem::replace(&mut entry.granted, rights) != rights {
            write_data(memory, DESCRIPTORS + 4 * u64::from(fd), &rights.0.to_le_bytes());
        }
    }

    /// Makes the agent bring the next use of a descriptor to the recorder.
    pub fn revoke(&mut self, fd: u32, memory: &Memory) {
        self.grant(fd, Rights(0), memory);
    }

    /// The same, for every descriptor that names the same file as `fd`.
    pub fn revoke_aliases(&mut self, fd: u32, memory: &Memory) {
        let Some(file) = self.status(fd) else { return };
        for fd in Vec::from_iter(self.iter().filter(|(_, status)| status.id == file.id).map(|(fd, _)| fd)) {
            self.revoke(fd, memory);
        }
    }

    /// The descriptors by which the agent may write to a file.
    pub fn granted_writes_to(&self, file: FileId) -> Vec<u32> {
        let writers = self.0.iter().filter(|(_, entry)| entry.status.id == file && entry.granted.has(Rights::WRITE));
        writers.map(|(fd, _)| *fd).collect()
    }

    pub fn is_socket_granted_writes(&self, fd: u32) -> bool {
        self.0.get(&fd).is_some_and(|it| it.status.kind() == FileKind::Socket && it.granted.has(Rights::WRITE))
    }
}
