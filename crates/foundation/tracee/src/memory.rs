//! A tracee's memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use cordon_abi::{PAGE, Region};
use cordon_sys::trace::memory;

use crate::{Doing, Error, Handle, Result, Tid, defer, procfs};

/// How much is copied at a time from a region whose length a program chose.
const PIECE: usize = 1 << 18;

/// One address space. What the program has not mapped is simply not there: reads come back short, not as errors.
/// Any other failure of a method that cannot return it is [deferred](defer).
#[derive(Debug)]
pub struct Memory {
    /// The task through which it is reached, which may be any live task in it.
    pub through: Tid,
    /// Its `mem`, and the task through which that was opened.
    file: Handle<(File, Tid)>,
}

impl Memory {
    pub fn of(tid: Tid) -> Self {
        Self { through: tid, file: Handle::default() }
    }

    /// Fills the start of `buffer` with what is readable at `address`, and returns how much that is.
    pub fn read_into(&self, address: u64, buffer: &mut [u8]) -> usize {
        defer(self.copied(memory::read(self.through.0, address, buffer), "read a process's memory")).unwrap_or(0)
    }

    /// Fills the start of `buffer` with `ranges`, end to end, as far as they are readable, and returns how far that is.
    /// Unlike the other ways of reading, this tells memory that is not mapped from a process that cannot be read.
    pub fn gather(&self, ranges: &[Range<u64>], buffer: &mut [u8]) -> Result<usize> {
        self.copied(memory::gather(self.through.0, ranges, buffer), "read a process's memory")
    }

    /// How many bytes a copy moved, which is none if the first is not mapped.
    fn copied(&self, outcome: io::Result<usize>, action: &'static str) -> Result<usize> {
        outcome.or_else(|cause| match cause.raw_os_error() {
            Some(libc::EFAULT) => Ok(0),
            Some(libc::ESRCH) => Err(Error::Gone),
            _ => Err(procfs::explain(self.through, action, cause)),
        })
    }

    /// Reads as much of the start of a region as is readable.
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

    /// The kernel may copy even an aligned word a byte at a time. If a running task changes it meanwhile, the result
    /// can be a value that was never there: see [`Self::rising_counter`].
    pub fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.read_into(address, &mut bytes) == 8).then(|| u64::from_le_bytes(bytes))
    }

    /// Reads a 32-bit counter that a running task only ever raises. The result is no less than the counter was before
    /// the call, and no more than it is afterwards, but may be a value that it jumped over.
    ///
    /// This is Lamport's way of reading a clock: from the highest byte down to the lowest, and then up again.
    pub fn rising_counter(&self, address: u64) -> Option<u32> {
        let places = [3, 2, 1, 0, 1, 2, 3].map(|byte| address + byte..address + byte + 1);
        let mut bytes = [0; 7];
        defer(self.gather(&places, &mut bytes)).filter(|&count| count == bytes.len())?;
        let first = u32::from_be_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
        let second = u32::from_le_bytes([bytes[3], bytes[4], bytes[5], bytes[6]]);
        // If a byte has changed, the counter has passed the value that has the new byte there and zeros below it.
        let unsure_bits = (first ^ second).checked_ilog2().map_or(0, |highest| highest / 8 * 8);
        Some(second >> unsure_bits << unsure_bits)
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
            0 => defer(self.read_protected(address, &mut bytes)).unwrap_or(0),
            count => count,
        };
        bytes.truncate(count);
        bytes
    }

    fn read_protected(&self, address: u64, buffer: &mut [u8]) -> Result<usize> {
        match self.with_file(|file| file.read_at(buffer, address))? {
            Err(cause) if is_unmapped(&cause) => Ok(0),
            other => other.doing("read a process's memory"),
        }
    }

    /// Writes as the program itself could, and returns whether all of it went.
    #[must_use]
    pub fn write(&self, address: u64, bytes: &[u8]) -> bool {
        let written = self.copied(memory::write(self.through.0, address, bytes), "write to a process's memory");
        defer(written) == Some(bytes.len())
    }

    /// The two writes by which the kernel would fill the `iovec` at `address`: as many of `bytes` as its buffer has room
    /// for, and then their number. Returns `None` if it cannot be read.
    pub fn fitting(&self, address: u64, bytes: &[u8]) -> Option<[(u64, Vec<u8>); 2]> {
        let (buffer, room) = self.word(address).zip(self.word(address.wrapping_add(8)))?;
        let length = room.min(bytes.len() as u64);
        Some([(buffer, bytes[..length as usize].to_vec()), (address + 8, length.to_le_bytes().to_vec())])
    }

    /// Writes even to private pages that are read-only, and below the stack.
    pub fn force(&self, address: u64, bytes: &[u8]) -> Result<()> {
        match self.with_file(|file| file.write_all_at(bytes, address))? {
            // That is how the file says that the address space is no more.
            Err(error) if error.kind() == io::ErrorKind::WriteZero => Err(Error::Gone),
            other => other.doing("write to a process's memory"),
        }
    }

    /// As [`Memory::force`], for a place that may not be mapped. Returns whether all of it went.
    #[must_use]
    pub fn try_force(&self, address: u64, bytes: &[u8]) -> bool {
        match self.force(address, bytes) {
            Err(Error::Io(_, cause)) if is_unmapped(&cause) => false,
            other => defer(other).is_some(),
        }
    }

    /// A kernel may let `mem` past a page's protection only while the task that it was opened through is being traced. So
    /// once that task has ended, the file is opened anew.
    fn with_file<T>(&self, mut access: impl FnMut(&File) -> io::Result<T>) -> Result<io::Result<T>> {
        let open = || procfs::open(self.through, "mem", File::options().read(true).write(true));
        let (file, opener) = &*self.file.get(|| Ok((open()?, self.through)))?;
        match access(file) {
            Err(_) if *opener != self.through => Ok(access(&open()?)),
            outcome => Ok(outcome),
        }
    }
}

/// How `/proc/PID/mem` says that nothing is mapped at an address, or that nothing can be.
fn is_unmapped(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EIO | libc::EINVAL | libc::EOVERFLOW))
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::atomic::{AtomicBool, AtomicU32};

    use super::*;

    #[test]
    fn a_rising_counter_is_read_between_where_it_was_and_where_it_is() {
        let (counter, is_done) = (AtomicU32::new(0), AtomicBool::new(false));
        let memory = Memory::of(Tid(std::process::id() as _));
        let read = |_| {
            [Some(counter.load(SeqCst)), memory.rising_counter(counter.as_ptr() as u64), Some(counter.load(SeqCst))]
        };
        let wrong = std::thread::scope(|scope| {
            scope.spawn(|| {
                for value in (0..u32::MAX).step_by(104).take_while(|_| !is_done.load(SeqCst)) {
                    counter.store(value, SeqCst);
                }
            });
            let wrong = (0..100_000).map(read).find(|readings| !readings.is_sorted());
            is_done.store(true, SeqCst);
            wrong
        });
        assert_eq!(wrong, None);
    }
}
