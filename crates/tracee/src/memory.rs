//! A tracee's memory.

use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use cordon_abi::{PAGE, Region};
use cordon_sys::trace::memory;

use crate::{Doing, Result, Tid, procfs};

/// How much is copied at a time from a region whose length a program chose.
const PIECE: usize = 1 << 18;

/// One address space. What the program has not mapped is simply not there: reads come back short, not as errors.
#[derive(Debug)]
pub struct Memory {
    /// Any live task in it.
    pub through: Tid,
    file: OnceCell<File>,
}

impl Memory {
    pub fn of(tid: Tid) -> Self {
        Self { through: tid, file: OnceCell::new() }
    }

    /// Fills the start of `buffer` with what is readable at `address`, and returns how much that is.
    pub fn read_into(&self, address: u64, buffer: &mut [u8]) -> usize {
        memory::read(self.through.0, address, buffer).unwrap_or(0)
    }

    /// Fills the start of `buffer` with `ranges`, end to end, as far as they are readable, and returns how far that is.
    /// Unlike the other ways of reading, this tells memory that is not mapped from a process that cannot be read.
    pub fn gather(&self, ranges: &[Range<u64>], buffer: &mut [u8]) -> Result<usize> {
        match memory::gather(self.through.0, ranges, buffer) {
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => Ok(0),
            other => other.doing("read a process's memory"),
        }
    }

    /// The readable start of a region.
    pub fn read(&self, region: Region) -> Vec<u8> {
        let mut bytes = Vec::new();
        while (bytes.len() as u64) < region.length {
            let start = bytes.len();
            bytes.resize(region.length.min((2 * start).max(PIECE) as u64) as usize, 0);
            let count = self.read_into(region.address.wrapping_add(start as u64), &mut bytes[start..]);
            if start + count < bytes.len() {
                bytes.truncate(start + count);
                break;
            }
        }
        bytes
    }

    pub fn bytes(&self, address: u64, length: u64) -> Vec<u8> {
        self.read(Region { address, length })
    }

    /// The way to read a value that a running task changes. The kernel copies an aligned word at once, but may copy
    /// anything shorter a byte at a time, and so give a value that was never there.
    pub fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.read_into(address, &mut bytes) == 8).then(|| u64::from_le_bytes(bytes))
    }

    /// The string at `address`, cut at `limit` bytes.
    pub fn string(&self, address: u64, limit: usize) -> Vec<u8> {
        let mut text = Vec::new();
        while text.len() < limit {
            let at = address.wrapping_add(text.len() as u64);
            let piece = self.bytes(at, (PAGE - at % PAGE).min(text.len() as u64 + 256));
            let end = piece.iter().position(|byte| *byte == 0);
            text.extend(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() || piece.is_empty() {
                break;
            }
        }
        text.truncate(limit);
        text
    }

    /// Up to `length` bytes of code, which need not be readable.
    pub fn code(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let count = match self.read_into(address, &mut bytes) {
            0 => self.file().ok().and_then(|file| file.read_at(&mut bytes, address).ok()).unwrap_or(0),
            count => count,
        };
        bytes.truncate(count);
        bytes
    }

    /// Writes as the program itself could, and returns whether all of it went.
    #[must_use]
    pub fn write(&self, address: u64, bytes: &[u8]) -> bool {
        memory::write(self.through.0, address, bytes).is_ok_and(|count| count == bytes.len())
    }

    /// Writes even to private pages that are read-only, and below the stack.
    pub fn force(&self, address: u64, bytes: &[u8]) -> Result<()> {
        match self.file()?.write_all_at(bytes, address) {
            // That is how the file says that the address space is no more.
            Err(error) if error.kind() == io::ErrorKind::WriteZero => Err(crate::Error::Gone),
            other => other.doing("write to a process's memory"),
        }
    }

    fn file(&self) -> Result<&File> {
        if let Some(file) = self.file.get() {
            return Ok(file);
        }
        let file = procfs::open(self.through, "mem", File::options().read(true).write(true))?;
        Ok(self.file.get_or_init(|| file))
    }
}

impl cordon_abi::Memory for Memory {
    fn scan(&self, region: Region, visit: &mut dyn FnMut(&[u8]) -> bool) {
        let (mut small, mut large) = ([0; 256], Vec::new());
        let mut done = 0;
        while done < region.length {
            // A name is usually short, and a page of it costs more to copy than to ask for twice.
            let wanted =
                (region.length - done).min(if done == 0 && region.length == PAGE { 256 } else { PIECE as u64 });
            let buffer = small.get_mut(..wanted as usize).unwrap_or_else(|| {
                large.resize(wanted as usize, 0);
                &mut large
            });
            let count = self.read_into(region.address.wrapping_add(done), buffer);
            if !visit(&buffer[..count]) || count < buffer.len() {
                return;
            }
            done += wanted;
        }
    }
}
