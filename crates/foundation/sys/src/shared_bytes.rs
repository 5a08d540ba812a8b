//! Reading a file that another process is writing through a mapping of its own.

use std::fs::File;
use std::io;
use std::ptr::{NonNull, null_mut};

use cordon_base::OrLog;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// The bytes may change at any time, so no reference to them is ever made. The file must not shrink.
pub struct SharedBytes {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: the mapping belongs to no thread, and is only read.
unsafe impl Send for SharedBytes {}
// SAFETY: as above.
unsafe impl Sync for SharedBytes {}

impl SharedBytes {
    pub fn map(file: &File) -> io::Result<Self> {
        let length = file.metadata()?.len() as usize;
        // SAFETY: a new mapping at an address of the kernel's choosing disturbs nothing.
        let start = unsafe { mmap(null_mut(), length, ProtFlags::READ, MapFlags::SHARED, file, 0) }?;
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, length })
    }

    pub fn address(&self) -> u64 {
        self.start.as_ptr() as u64
    }

    pub fn size(&self) -> u64 {
        self.length as u64
    }

    /// `None` if the bytes are not all in the file.
    pub fn read(&self, offset: u64, into: &mut [u8]) -> Option<()> {
        let from = self.span(offset, into.len())?;
        // SAFETY: both are valid for that length, and whatever bytes are there will do.
        unsafe { libc::memcpy(into.as_mut_ptr().cast(), from, into.len()) };
        Some(())
    }

    pub fn holds(&self, offset: u64, bytes: &[u8]) -> bool {
        // SAFETY: both are valid for that length, and are only read.
        self.span(offset, bytes.len())
            .is_some_and(|at| unsafe { libc::memcmp(bytes.as_ptr().cast(), at, bytes.len()) } == 0)
    }

    fn span(&self, offset: u64, length: usize) -> Option<*const libc::c_void> {
        let fits = offset.checked_add(length as u64)? <= self.size();
        fits.then(|| self.start.as_ptr().wrapping_add(offset as usize).cast_const().cast())
    }
}

impl Drop for SharedBytes {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing refers to it.
        unsafe { munmap(self.start.as_ptr().cast(), self.length) }.or_log("unmap shared memory");
    }
}
