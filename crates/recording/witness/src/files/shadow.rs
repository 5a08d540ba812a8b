//! What a file must hold if the log is true. It is in memory while it is small, and otherwise in a file with no name.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use cordon_monitor::holes::next_data;

use super::extents::{PIECE, read};
use super::workspace::Workspace;

const MOST_IN_MEMORY: u64 = 64 << 10;

#[derive(Debug)]
enum Bytes {
    /// From the shadow's start on.
    Memory(Vec<u8>),
    /// At the same offsets as in the real file.
    Disk(File),
}

#[derive(Debug)]
pub(super) struct Shadow {
    /// It says nothing of what comes before this. That spares copying a file which is only appended to.
    start: u64,
    size: u64,
    bytes: Bytes,
    workspace: Arc<Workspace>,
}

impl Shadow {
    /// The shadow of a file that has `size` bytes, of which it knows none.
    pub fn new(size: u64, workspace: Arc<Workspace>) -> Self {
        Self { start: size, size, bytes: Bytes::Memory(Vec::new()), workspace }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// How many bytes a comparison may have to read.
    pub fn known(&self) -> u64 {
        self.size - self.start
    }

    /// Takes from the real file the beginning that it has done without.
    pub fn complete(&mut self, real: &File) -> io::Result<()> {
        let missing = 0..self.start;
        if self.size > MOST_IN_MEMORY {
            self.move_to_disk()?;
        } else if let Bytes::Memory(bytes) = &mut self.bytes {
            bytes.splice(..0, missing.clone().map(|_| 0));
        }
        self.start = 0;
        self.adopt(real, missing)
    }

    fn move_to_disk(&mut self) -> io::Result<()> {
        if let Bytes::Memory(bytes) = &self.bytes {
            let file = tempfile::tempfile_in(&self.workspace.directory)?;
            file.write_all_at(bytes, self.start)?;
            file.set_len(self.size)?;
            self.bytes = Bytes::Disk(file);
        }
        Ok(())
    }

    pub fn resize(&mut self, size: u64) -> io::Result<()> {
        self.start = self.start.min(size);
        if size - self.start > MOST_IN_MEMORY {
            self.move_to_disk()?;
        }
        match &mut self.bytes {
            Bytes::Memory(bytes) => bytes.resize((size - self.start) as usize, 0),
            Bytes::Disk(file) => file.set_len(size)?,
        }
        self.size = size;
        Ok(())
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let end = offset.checked_add(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        if end > self.size && matches!(self.bytes, Bytes::Memory(_)) {
            self.resize(end)?;
        }
        let skipped = self.start.saturating_sub(offset);
        let Some(bytes) = bytes.get(skipped as usize..).filter(|bytes| !bytes.is_empty()) else { return Ok(()) };
        match &mut self.bytes {
            Bytes::Memory(own) => own[(offset + skipped - self.start) as usize..][..bytes.len()].copy_from_slice(bytes),
            Bytes::Disk(file) => file.write_all_at(bytes, offset + skipped)?,
        }
        self.size = self.size.max(end);
        Ok(())
    }

    /// Makes a range what it is in the real file.
    pub fn adopt(&mut self, real: &File, range: Range<u64>) -> io::Result<()> {
        let (mut offset, workspace) = (range.start, Arc::clone(&self.workspace));
        let pace = workspace.pace();
        while let Some(piece) = self.next_piece(real, offset..range.end)? {
            pace()?;
            self.write(piece.start, &read(real, piece.clone())?)?;
            offset = piece.end;
        }
        Ok(())
    }

    /// The first offset in a range at which the real file differs, if it does while both last.
    pub fn first_difference(&self, real: &File, range: Range<u64>) -> io::Result<Option<u64>> {
        let (mut offset, pace) = (range.start.max(self.start), self.workspace.pace());
        while let Some(piece) = self.next_piece(real, offset..range.end.min(self.size))? {
            pace()?;
            let seen = read(real, piece.clone())?;
            let read_own;
            let own = match &self.bytes {
                Bytes::Memory(bytes) => &bytes[(piece.start - self.start) as usize..],
                Bytes::Disk(file) => {
                    read_own = read(file, piece.clone())?;
                    &read_own
                }
            };
            if !own.starts_with(&seen) {
                let same = seen.iter().zip(own).take_while(|(one, other)| one == other).count();
                return Ok(Some(piece.start + same as u64));
            }
            offset = piece.end;
        }
        Ok(None)
    }

    /// The first piece of a range that is not a hole in both files.
    fn next_piece(&self, real: &File, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
        let start = match &self.bytes {
            _ if range.is_empty() => None,
            Bytes::Memory(_) if range.start < self.size => Some(range.start),
            Bytes::Memory(_) => next_data(real, range.start)?,
            Bytes::Disk(own) => next_data(own, range.start)?.into_iter().chain(next_data(real, range.start)?).min(),
        };
        Ok(start.filter(|start| *start < range.end).map(|start| start..range.end.min(start + PIECE)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config {
            cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
        })]

        #[test]
        fn a_shadow_follows_its_file_in_memory_and_on_disk(
            before in 0..3 * MOST_IN_MEMORY / 2,
            steps in prop::collection::vec((0..4, 0..3 * MOST_IN_MEMORY / 2, 1..9000usize), 0..8),
            place: prop::sample::Index,
        ) {
            let real = tempfile::tempfile().unwrap();
            real.write_all_at(b"old", before).unwrap();
            let workspace = Workspace { directory: std::env::temp_dir(), ..Workspace::default() };
            let mut shadow = Shadow::new(before + 3, workspace.into());
            for (kind, offset, length) in steps.into_iter().chain([(0, 0, 1)]) {
                let (offset, bytes) = (if kind == 0 { shadow.size() } else { offset }, vec![length as u8 | 1; length]);
                if kind != 0 {
                    shadow.complete(&real).unwrap();
                }
                if kind == 3 { real.set_len(offset) } else { real.write_all_at(&bytes, offset) }.unwrap();
                match kind {
                    0 | 1 => shadow.write(offset, &bytes),
                    2 => shadow.adopt(&real, offset..offset + length as u64),
                    _ => shadow.resize(offset),
                }
                .unwrap();
                prop_assert_eq!(shadow.size(), real.metadata().unwrap().len());
                prop_assert_eq!(shadow.first_difference(&real, 0..u64::MAX).unwrap(), None);
            }
            let place = shadow.start + place.index(shadow.known() as usize) as u64;
            real.write_all_at(&[2], place).unwrap();
            prop_assert_eq!(shadow.first_difference(&real, 0..u64::MAX).unwrap(), Some(place));
        }
    }
}
