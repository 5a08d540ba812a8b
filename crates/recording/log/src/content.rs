//! The name of some bytes in the store, and finding it for a file.
//!
//! The name is the BLAKE3 hash of the bytes, unless many of them are zero. That hash takes as long for a hole as for
//! data, so once [`MOST_ZEROS`] have gone into it, another takes over: of the hash so far, the offset and bytes of each
//! later piece that is not all zero, and the size. Either way the name depends only on the bytes.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

use crate::file_range::FileRange;
use crate::hash::Hash;
use crate::schema::Data;

/// Both numbers are part of the recording format.
pub const PIECE: u64 = 1 << 17;
pub const MOST_ZEROS: u64 = 64 << 20;

static ZEROS: [u8; PIECE as usize] = [0; PIECE as usize];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Content {
    pub hash: Hash,
    pub size: u64,
}

impl Content {
    pub fn part(self, offset: u64, length: u64) -> Data {
        Data { content: self.hash.0.to_vec(), offset, length, ..Data::default() }
    }

    pub fn whole(self) -> Data {
        self.part(0, self.size)
    }
}

/// Whether a file has so many holes that they should not be read.
pub fn has_large_holes(file: &File) -> io::Result<bool> {
    file.metadata().map(|it| it.len().saturating_sub(it.blocks() * 512) >= MOST_ZEROS)
}

pub fn digest_range(range: FileRange) -> io::Result<Content> {
    digest(range, FileRange::skip_hole, |_, _| Ok(()))
}

/// Names all of `input`, and shows `also` each piece that is not all zero, with its offset. `skip_hole` does what
/// [`FileRange::skip_hole`] does, if `input` can.
pub fn digest<R: Read>(
    mut input: R,
    skip_hole: impl Fn(&mut R, u64) -> io::Result<u64>,
    mut also: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<Content> {
    let mut hasher = blake3::Hasher::new();
    let (mut piece, mut size, mut zeros) = (Vec::with_capacity(PIECE as usize), 0u64, 0);
    while (&mut input).take(PIECE).read_to_end(&mut piece)? > 0 {
        let (is_zero, is_sparse) = (piece == ZEROS[..piece.len()], zeros >= MOST_ZEROS);
        if !is_zero {
            also(size, &piece)?;
        }
        match (is_sparse, is_zero) {
            (false, _) => _ = hasher.update(&piece),
            (true, false) => _ = hasher.update(&size.to_le_bytes()).update(&piece),
            (true, true) => size += skip_hole(&mut input, PIECE)?,
        }
        size += piece.len() as u64;
        zeros += if is_zero { piece.len() as u64 } else { 0 };
        if !is_sparse && zeros >= MOST_ZEROS {
            let so_far = hasher.finalize();
            hasher = blake3::Hasher::new_derive_key("cordon sparse content");
            hasher.update(so_far.as_bytes());
        }
        piece.clear();
    }
    if zeros >= MOST_ZEROS {
        hasher.update(&size.to_le_bytes());
    }
    Ok(Content { hash: hasher.finalize().into(), size })
}

/// The BLAKE3 hash of all the bytes. A recording may name any content so, however many zeros that has.
pub fn plain_hash(range: FileRange) -> io::Result<Hash> {
    Ok(blake3::Hasher::new().update_reader(range)?.finalize().into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;
    use std::sync::atomic::{AtomicU32, Ordering};

    use cordon_base::Cancellation;

    use super::*;
    use crate::{Store, Tuning};

    fn sparse(size: u64, marks: &[u64]) -> File {
        let file = tempfile::tempfile().unwrap();
        file.set_len(size).unwrap();
        marks.iter().for_each(|offset| file.write_all_at(b"x", *offset).unwrap());
        file
    }

    fn name(file: &File) -> Content {
        digest_range(FileRange::new(file, 0, u64::MAX, &Cancellation::default())).unwrap()
    }

    #[test]
    fn a_name_depends_on_the_bytes_and_not_on_the_holes() {
        let size = MOST_ZEROS + 9 * PIECE + 5;
        let file = sparse(size, &[7, size - 3 * PIECE]);
        assert_eq!(name(&file), digest(&file, |_, _| Ok(0), |_, _| Ok(())).unwrap());
        assert_eq!(name(&sparse(PIECE + 1, &[])).hash, Hash::of(&[0; PIECE as usize + 1]));
    }

    #[test]
    fn terabytes_of_holes_are_passed_over_and_still_count() {
        const SIZE: u64 = 1 << 42;
        let files = [(SIZE, SIZE / 2), (SIZE + 1, SIZE / 2), (SIZE, SIZE / 2 + PIECE)];
        let [one, longer, moved] = files.map(|(size, mark)| name(&sparse(size, &[mark])));
        assert!(one.size == SIZE && one.hash != longer.hash && one.hash != moved.hash);
    }

    #[test]
    fn a_cancelled_store_stops_reading_in_mid_file() {
        let (top, reads) = (tempfile::tempdir().unwrap(), AtomicU32::new(0));
        let cancellation = Cancellation::when(move || reads.fetch_add(1, Ordering::Relaxed) > 3);
        let store = Store::at(top.path().into(), Tuning::default()).cancelled_by(cancellation);
        assert!(store.put_file(&sparse(20 * PIECE, &[])).is_err() && store.is_cancelled());
    }

    #[test]
    fn a_cancelled_store_stops_waiting_for_writeback() {
        static WAITS: AtomicU32 = AtomicU32::new(0);
        let wait_for_writeback = |_: &File, _, _| Ok(_ = WAITS.fetch_add(1, Ordering::Relaxed));
        let store = Store::at("unused".into(), Tuning { wait_for_writeback, ..Tuning::default() });
        let file = sparse(1 << 40, &[1 << 30, 1 << 35]);
        store.await_writeback(&file, 1 << 40).unwrap();
        assert_eq!(WAITS.swap(0, Ordering::Relaxed), 3);
        let store = store.cancelled_by(Cancellation::when(|| WAITS.load(Ordering::Relaxed) == 2));
        assert!(store.await_writeback(&file, 1 << 40).is_err() && WAITS.load(Ordering::Relaxed) == 2);
    }

    #[test]
    fn what_a_recording_names_by_its_plain_hash_is_imported_and_checked() {
        let (top, file) = (tempfile::tempdir().unwrap(), sparse(MOST_ZEROS + PIECE, &[0]));
        let plain = plain_hash(FileRange::new(&file, 0, u64::MAX, &Cancellation::default())).unwrap();
        let [unpacked, kept] = ["unpacked", "kept"].map(|name| Store::at(top.path().join(name), Tuning::default()));
        assert_ne!(unpacked.put_stream(&file).unwrap().hash, plain);
        for _ in 0..2 {
            kept.take_from(&unpacked, plain).unwrap();
        }
        kept.open_checked(plain).unwrap();
    }
}
