//! Reading part of a file whose position belongs to someone else.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use cordon_base::Cancellation;
use rustix::fs::{SeekFrom, seek, tell};
use rustix::io::Errno;

/// It reads as far as the range and the file both go, and fails once it is cancelled.
pub struct FileRange<'a> {
    file: &'a File,
    left: Range<u64>,
    cancellation: &'a Cancellation,
}

impl<'a> FileRange<'a> {
    pub fn new(file: &'a File, offset: u64, length: u64, cancellation: &'a Cancellation) -> Self {
        Self { file, left: offset..offset.saturating_add(length), cancellation }
    }

    /// Passes over the largest multiple of `step` bytes that lies in a hole, and returns how many bytes that is.
    pub fn skip_hole(&mut self, step: u64) -> io::Result<u64> {
        let position = tell(self.file)?;
        let data = match seek(self.file, SeekFrom::Data(self.left.start)) {
            Err(Errno::NXIO) => self.file.metadata()?.len(),
            // The file system cannot tell where its holes are.
            Err(Errno::INVAL) => self.left.start,
            found => found?,
        };
        seek(self.file, SeekFrom::Start(position))?;
        let skipped = data.min(self.left.end).saturating_sub(self.left.start) / step * step;
        self.left.start += skipped;
        Ok(skipped)
    }

    /// Has `wait` clean the range's pages, a few at a time so that it can be cancelled.
    pub fn await_writeback(mut self, wait: fn(&File, u64, u64) -> io::Result<()>) -> io::Result<()> {
        const STEP: u64 = 16 << 20;
        while !self.left.is_empty() {
            self.cancellation.check()?;
            wait(self.file, self.left.start, STEP.min(self.left.end - self.left.start))?;
            self.left.start = self.left.start.saturating_add(STEP);
            if !self.left.is_empty() {
                self.skip_hole(STEP)?;
            }
        }
        Ok(())
    }
}

impl Read for FileRange<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.cancellation.check()?;
        let wanted = (self.left.end - self.left.start).min(buffer.len() as u64) as usize;
        self.file.read_at(&mut buffer[..wanted], self.left.start).inspect(|count| self.left.start += *count as u64)
    }
}
