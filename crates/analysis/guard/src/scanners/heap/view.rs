//! What the checks of slabs and of cells share: a heap's secrets and tables, and the wording of findings.

use cordon_abi::heap::{Canary, Layout, word};
use cordon_tracee::Result;

use super::pages::Pages;
use crate::scanner::{Allocation, Finding};

/// How many bytes of the right content go with a finding.
const SHOWN: u64 = 48;

/// One program's heap, during one audit.
pub struct View {
    pub layout: Layout,
    pub canary: Canary,
    /// The first words of its tables.
    pub words: Vec<u64>,
}

impl View {
    pub fn new(layout: Layout, canary: Canary, subject: &impl Pages) -> Result<Self> {
        Ok(Self { layout, canary, words: subject.read(layout.base, word::COUNT as u64)? })
    }

    pub fn allocation(&self, subject: &impl Pages, address: u64, size: u64, site: u16) -> Allocation {
        let allocated_at = subject.word(self.layout.sites() + 8 * u64::from(site)).unwrap_or(0);
        Allocation { address, size, allocated_at, freed_at: 0 }
    }

    /// Pairs the address of a wrong byte with the canary that should be there, up to `end`.
    pub fn damage(&self, address: u64, end: u64) -> Option<(u64, Vec<u8>)> {
        Some((address, (address..end.min(address + SHOWN)).map(|at| self.canary.byte(at)).collect()))
    }

    /// Finds the first byte at or after `from` that is not canary. `words` begin at the word that holds `from`.
    pub fn first_wrong(&self, words: &[u64], from: u64) -> Option<u64> {
        let bytes = (from & !7..).zip(words.iter().flat_map(|word| word.to_le_bytes())).skip(from as usize % 8);
        bytes.into_iter().find(|(address, byte)| *byte != self.canary.byte(*address)).map(|(address, _)| address)
    }
}

pub fn an_object(size: u64) -> String {
    format!("an object of {size} byte{}", if size == 1 { "" } else { "s" })
}

/// Describes a write past the end of a live object, or anywhere in a freed one.
pub fn overwritten(object: Allocation, is_live: bool, address: u64) -> Finding {
    let (what, offset) = (an_object(object.size), address - object.address);
    let summary = match is_live {
        true => format!("overflow of {what}: byte {offset} was written"),
        false => format!("write after free: byte {offset} of {what} was written"),
    };
    Finding { object: Some(object), ..Finding::new(summary) }
}
