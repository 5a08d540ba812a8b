//! Files that are mostly zero, as RAM and disks are: copying them, hashing them and storing them piece by piece.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use cordon_base::{Context, OrLog, Result};
use cordon_log::schema::machine::{Piece, Sparse};
use cordon_log::{Hash, Store};
use rustix::fs::{FallocateFlags, MemfdFlags, SeekFrom, fallocate, ioctl_ficlone, memfd_create, seek};
use rustix::io::Errno;

const PIECE: u64 = 128 << 10;

/// An empty file in memory.
pub fn memfd(name: &str) -> Result<File> {
    memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).map(File::from).cannot("make a file in memory")
}

/// Makes part of a file zero, and frees its space.
pub fn punch(file: &File, offset: u64, length: u64) -> io::Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    if length == 0 { Ok(()) } else { Ok(fallocate(file, flags, offset, length)?) }
}

/// Calls `each` with the offset and bytes of each aligned piece that is not all zero.
fn for_each_piece<E: From<io::Error>>(file: &File, mut each: impl FnMut(u64, &[u8]) -> Result<(), E>) -> Result<(), E> {
    static ZEROS: [u8; PIECE as usize] = [0; PIECE as usize];
    let (size, mut buffer, mut offset) = (file.metadata()?.len(), ZEROS.to_vec(), 0);
    while offset < size {
        offset = match seek(file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            data => data.map_err(io::Error::from)? / PIECE * PIECE,
        };
        let bytes = &mut buffer[..PIECE.min(size.saturating_sub(offset)) as usize];
        file.read_exact_at(bytes, offset)?;
        if *bytes != ZEROS[..bytes.len()] {
            each(offset, bytes)?;
        }
        offset += PIECE;
    }
    Ok(())
}

/// Empties a file and gives it a size. RAM is sealed against shrinking, so it is emptied in place.
fn reset(file: &File, size: u64) -> io::Result<()> {
    file.set_len(0).or_else(|_| punch(file, 0, size)).and_then(|()| file.set_len(size))
}

/// Replaces the content of `to`.
pub fn copy(from: &File, to: &File) -> io::Result<()> {
    reset(to, from.metadata()?.len())?;
    ioctl_ficlone(to, from).or_else(|_| for_each_piece(from, |offset, bytes| to.write_all_at(bytes, offset)))
}

/// Names each piece by its hash.
pub fn survey(file: &File) -> Result<Sparse> {
    describe(file, |bytes| Ok(Hash::of(bytes)))
}

/// As [`survey`], and keeps the pieces.
pub fn store(file: &File, store: &Store) -> Result<Sparse> {
    describe(file, |bytes| store.put_bytes(bytes).map(|content| content.hash).map_err(io::Error::other))
}

fn describe(file: &File, name: impl Fn(&[u8]) -> io::Result<Hash>) -> Result<Sparse> {
    let mut pieces = Vec::new();
    let add = |offset, bytes: &[u8]| name(bytes).map(|hash| pieces.push(Piece { offset, content: hash.0.to_vec() }));
    let size = for_each_piece(file, add).and_then(|()| file.metadata()).cannot("save the machine's state")?.len();
    Ok(Sparse { size, pieces })
}

pub fn hash(file: &Sparse) -> Hash {
    let pieces = file.pieces.iter().map(|piece| [&piece.offset.to_le_bytes()[..], &piece.content].concat());
    Hash::of(&Vec::from_iter(pieces.flatten()))
}

/// Replaces the content of `into` with what a recording describes.
pub fn restore(file: &Sparse, store: &Store, into: &File) -> Result<()> {
    reset(into, file.size).cannot("restore the machine's state")?;
    let mut bytes = Vec::new();
    for piece in &file.pieces {
        let hash = Hash::from_field(&piece.content)?;
        bytes.clear();
        io::copy(&mut io::Read::take(store.open(hash)?, PIECE), &mut bytes).cannot("read a stored file")?;
        if Hash::of(&bytes) != hash || piece.offset.saturating_add(bytes.len() as u64) > file.size {
            return Err(cordon_log::damaged(format!("stored content {hash} does not match its hash")));
        }
        into.write_all_at(&bytes, piece.offset).cannot("restore the machine's state")?;
    }
    Ok(())
}

/// Follows a file that QEMU appends to, and frees what has been read.
pub struct Tail {
    pub file: File,
    offset: u64,
}

impl Tail {
    pub fn new(name: &str) -> Result<Self> {
        Ok(Self { file: memfd(name)?, offset: 0 })
    }

    /// What is new, up to a size that suits one event.
    pub fn take(&mut self) -> Vec<u8> {
        let waiting = self.file.metadata().map_or(0, |it| it.len()).saturating_sub(self.offset);
        let mut bytes = vec![0; waiting.min(1 << 19) as usize];
        let length = self.file.read_at(&mut bytes, self.offset).or_log("read QEMU's output").unwrap_or(0);
        bytes.truncate(length);
        self.offset += length as u64;
        // Should this fail, the memory is freed later.
        if length > 0 {
            punch(&self.file, 0, self.offset).or_log("free what has been read of QEMU's output");
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn content(file: &File) -> Vec<u8> {
        let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
        file.read_exact_at(&mut bytes, 0).map(|()| bytes).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn a_file_survives_copying_and_storing(writes in prop::collection::vec((0..6 * PIECE, any::<u8>()), 0..8)) {
            let [file, copied, restored] = ["file", "copied", "restored"].map(|name| memfd(name).unwrap());
            writes.iter().for_each(|&(offset, byte)| file.write_all_at(&[byte; 9], offset).unwrap());
            copied.write_all_at(b"stale", 3).unwrap();
            copy(&file, &copied).unwrap();
            let directory = tempfile::tempdir().unwrap();
            let shared = Store::at(directory.path().into(), cordon_log::Tuning::default());
            restore(&store(&copied, &shared).unwrap(), &shared, &restored).unwrap();
            prop_assert!(content(&restored) == content(&file));

            let before = hash(&survey(&file).unwrap());
            prop_assert_eq!(hash(&survey(&restored).unwrap()), before);
            file.write_all_at(&[1, 2], 0).unwrap();
            prop_assert_ne!(hash(&survey(&file).unwrap()), before);
        }
    }
}
