//! A process, as plain values.

use std::ops::Range;
use std::path::PathBuf;

/// The words of `struct user_regs_struct`.
pub type Registers = [u64; 27];

/// Fills the start of a buffer with what is readable at an address, and returns how much that is.
pub type Memory<'a> = &'a dyn Fn(u64, &mut [u8]) -> usize;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    /// `PROT_READ`, `PROT_WRITE` and `PROT_EXEC`.
    pub protection: i32,
    pub offset: u64,
    /// The mapped file as the process named it; empty if there is none.
    pub path: PathBuf,
}

impl Mapping {
    pub(crate) fn has_file(&self) -> bool {
        !self.path.as_os_str().is_empty()
    }
}
