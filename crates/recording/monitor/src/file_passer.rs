//! Passing files into an empty box, whose processes share one descriptor table.

use std::collections::HashMap;
use std::hash::Hash;
use std::os::fd::{AsFd, OwnedFd};

use cordon_abi::agent::MONITOR_ARGS;
use cordon_abi::{Memory as _, nr};
use cordon_sys::scm_rights;
use cordon_tracee::{Doing, Memory, Stopped};

use crate::Result;
use crate::zygote::SYSCALL_SITE;

/// How many files the box keeps open.
const MOST_OPEN: usize = 256;

#[derive(Debug)]
pub struct FilePasser<K> {
    socket: OwnedFd,
    passed: HashMap<K, u64>,
}

impl<K: Eq + Hash> FilePasser<K> {
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket, passed: HashMap::new() }
    }

    /// The box's descriptor for a file, if it still has one.
    pub fn find(&self, key: &K) -> Option<u64> {
        self.passed.get(key).copied()
    }

    /// Has `task` take a file, and returns its descriptor.
    pub fn pass(&mut self, key: K, file: impl AsFd, task: &mut Stopped, memory: &Memory) -> Result<u64> {
        if self.passed.len() >= MOST_OPEN {
            self.passed.clear();
            task.checked_syscall(SYSCALL_SITE, "close descriptors", nr::close_range, &[3, u32::MAX.into(), 0])?;
        }
        scm_rights::send(&self.socket, &[0], &[file.as_fd()]).doing("pass a file")?;

        // A msghdr, its iovec, its byte, and room for one descriptor.
        let at = |word: u64| MONITOR_ARGS + 8 * word;
        memory.force(
            MONITOR_ARGS,
            &[0, 0, at(7), 1, at(10), 24, 0, at(9), 1, 0, 0, 0, !0].map(u64::to_le_bytes).concat(),
        )?;
        task.checked_syscall(SYSCALL_SITE, "pass a file", nr::recvmsg, &[0, MONITOR_ARGS, 0])?;
        Ok(*self.passed.entry(key).or_insert(memory.number(at(12), 4)))
    }
}
