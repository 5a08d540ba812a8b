//! What the kernel puts on a new program's stack.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The most of a command line that is noted. All of it is on the stack, which is logged too.
const MOST_ARGS: usize = 4096;

#[derive(Clone, Debug)]
pub struct Start {
    /// From the stack pointer to the top.
    pub bytes: Vec<u8>,
    pub address: u64,
}

impl Start {
    fn word(&self, index: usize) -> u64 {
        self.bytes.as_chunks().0.get(index).map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    fn set_word(&mut self, index: usize, word: u64) {
        self.bytes[8 * index..][..8].copy_from_slice(&word.to_le_bytes());
    }

    fn text(&self, address: u64) -> &[u8] {
        let rest = self.bytes.get(address.wrapping_sub(self.address) as usize..).unwrap_or_default();
        rest.split(|byte| *byte == 0).next().unwrap_or_default()
    }

    pub fn argv(&self) -> Vec<Vec<u8>> {
        (1..=(self.word(0) as usize).min(MOST_ARGS)).map(|index| self.text(self.word(index)).to_vec()).collect()
    }

    /// The name that exec was given, if the kernel has handed it on to an interpreter, after at most one option.
    pub fn script(&self) -> Option<&Path> {
        let name = self.text(self.auxiliary(libc::AT_EXECFN)?);
        let is_handed_on = (2..=self.word(0).min(3) as usize).any(|index| self.text(self.word(index)) == name);
        is_handed_on.then(|| Path::new(OsStr::from_bytes(name)))
    }

    /// The index of each entry of the auxiliary vector.
    fn entries(&self) -> impl Iterator<Item = usize> {
        let environment = self.word(0) as usize + 2;
        let vector = (environment..).find(|index| self.word(*index) == 0).unwrap_or(0) + 1;
        (vector..).step_by(2).take_while(|index| self.word(*index) != 0)
    }

    fn entry(&self, kind: u64) -> Option<usize> {
        self.entries().find(|index| self.word(*index) == kind)
    }

    pub fn auxiliary(&self, kind: u64) -> Option<u64> {
        self.entry(kind).map(|index| self.word(index + 1))
    }

    /// The whole auxiliary vector, as a core has it.
    pub fn auxiliary_vector(&self) -> Vec<u8> {
        self.entries().flat_map(|index| &self.bytes[8 * index..][..16]).copied().chain([0; 16]).collect()
    }

    /// Changes an entry of the auxiliary vector, if it is there.
    pub fn set_auxiliary(&mut self, kind: u64, value: u64) {
        if let Some(index) = self.entry(kind) {
            self.set_word(index + 1, value);
        }
    }

    /// Makes an entry of the auxiliary vector one that the program ignores.
    pub fn hide(&mut self, kind: u64) {
        if let Some(index) = self.entry(kind) {
            self.set_word(index, libc::AT_IGNORE);
        }
    }

    /// The same for a stack at another address.
    pub fn moved_to(&self, address: u64) -> Self {
        let mut moved = Self { bytes: self.bytes.clone(), address };
        for index in 1..self.entries().last().map_or(0, |last| last + 2) {
            let offset = self.word(index).wrapping_sub(self.address);
            if offset < self.bytes.len() as u64 {
                moved.set_word(index, address + offset);
            }
        }
        moved
    }
}
