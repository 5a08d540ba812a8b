//! A follower's own value for each pointer that the leader has given the kernel to keep: handlers, and the data of
//! `epoll` and of timers.

use std::collections::HashMap;

use cordon_abi::{Form, PAGE};
use cordon_monitor::{Error, Result};

const MOST_POINTERS: usize = 1 << 20;

/// Whether a field that is meant for a pointer holds one. Otherwise it is a small number, such as `SIG_IGN` or a
/// descriptor, of which programs set only the low half.
pub fn is_pointer(field: u64) -> bool {
    u64::from(field as u32) >= PAGE
}

/// A value that it does not have is the same in the follower as in the leader.
#[derive(Clone, Debug, Default)]
pub struct PointerMap(HashMap<u64, u64>);

impl PointerMap {
    /// Takes in the kept fields of two requests that agree. Fails if there are too many to remember.
    pub fn pair(&mut self, leaders: &[u64], own: &[u64]) -> Result<()> {
        for (leaders, own) in leaders.iter().zip(own).filter(|(leaders, _)| is_pointer(**leaders)) {
            if leaders == own {
                self.0.remove(leaders);
            } else {
                self.0.insert(*leaders, *own);
            }
        }
        let excess = "the program has given the kernel over a million pointers to keep\nrun it without variants";
        if self.0.len() > MOST_POINTERS { Err(Error::Variant(excess.into())) } else { Ok(()) }
    }

    pub fn own(&self, leaders: u64) -> u64 {
        self.0.get(&leaders).copied().unwrap_or(leaders)
    }

    pub fn leaders(&self, own: u64) -> u64 {
        self.0.iter().find(|(_, it)| **it == own).map_or(own, |(leaders, _)| *leaders)
    }

    /// Puts the follower's pointers in an array of structures that the kernel wrote for the leader.
    pub fn translate(&self, form: Form, bytes: &mut [u8]) {
        for structure in bytes.chunks_exact_mut(form.size() as usize) {
            for offset in form.pointers() {
                let field = structure[*offset..].first_chunk_mut().expect("a form holds its pointers");
                *field = self.own(u64::from_le_bytes(*field)).to_le_bytes();
            }
        }
    }
}
