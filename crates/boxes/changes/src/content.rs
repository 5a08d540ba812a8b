//! Comparing, hashing and copying the bytes of files, at no cost for their holes.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use cordon_base::Cancellation;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

const CHUNK: u64 = 1 << 16;

pub(crate) type Digest = [u8; 32];

/// A hash of the file's length and of each chunk that is not all zeros, so that a hole equals the zeros that it reads
/// as.
pub(crate) fn digest(file: &File) -> io::Result<Digest> {
    digest_unless(file, &Cancellation::default())
}

/// The same, but it fails once it is cancelled.
pub(crate) fn digest_unless(file: &File, cancellation: &Cancellation) -> io::Result<Digest> {
    let length = file.metadata()?.len();
    let mut hasher = blake3::Hasher::new();
    let mut buffer = vec![0; length.min(CHUNK) as usize];
    let mut at = 0;
    while at < length
        && let Some(data) = next_data(file, at)?.filter(|data| *data < length)
    {
        cancellation.check()?;
        at = data - data % CHUNK;
        let chunk = &mut buffer[..(length - at).min(CHUNK) as usize];
        file.read_exact_at(chunk, at)?;
        hash_chunk(&mut hasher, at, chunk);
        at += CHUNK;
    }
    Ok(hasher.update(&length.to_le_bytes()).finalize().into())
}

/// The [`digest`] of a file that holds `bytes`.
pub(crate) fn digest_of(bytes: &[u8]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for (index, chunk) in bytes.chunks(CHUNK as usize).enumerate() {
        hash_chunk(&mut hasher, index as u64 * CHUNK, chunk);
    }
    hasher.update(&(bytes.len() as u64).to_le_bytes()).finalize().into()
}

fn hash_chunk(hasher: &mut blake3::Hasher, at: u64, chunk: &[u8]) {
    if chunk.iter().any(|&byte| byte != 0) {
        hasher.update(chunk).update(&at.to_le_bytes());
    }
}

/// Whether `whole` begins with all of `part`.
pub(crate) fn starts_with(whole: &File, part: &File) -> io::Result<bool> {
    let length = part.metadata()?.len();
    if length > whole.metadata()?.len() {
        return Ok(false);
    }
    let mut buffers = [(); 2].map(|()| vec![0; length.min(CHUNK) as usize]);
    let mut at = 0;
    loop {
        at = [whole, part].into_iter().try_fold(length, |first, file| {
            io::Result::Ok(next_data(file, at)?.map_or(first, |data| first.min(data)))
        })?;
        if at == length {
            return Ok(true);
        }
        let count = (length - at).min(CHUNK) as usize;
        for (file, buffer) in [whole, part].into_iter().zip(&mut buffers) {
            match file.read_exact_at(&mut buffer[..count], at) {
                // A running box cut the file short.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
                read => read?,
            }
        }
        if buffers[0][..count] != buffers[1][..count] {
            return Ok(false);
        }
        at += count as u64;
    }
}

/// Fills the empty file `to` from front to back, so that an interrupted copy is a prefix of `from`.
pub(crate) fn copy(mut from: &File, mut to: &File) -> io::Result<()> {
    let length = from.metadata()?.len();
    let mut at = 0;
    while at < length
        && let Some(extent) = next_extent(from, at)?
    {
        from.seek(io::SeekFrom::Start(extent.start))?;
        to.seek(io::SeekFrom::Start(extent.start))?;
        // Between files this is copy_file_range, which shares blocks where the file system can.
        io::copy(&mut from.take(extent.end - extent.start), &mut to)?;
        at = extent.end;
    }
    if at < length { to.set_len(length) } else { Ok(()) }
}

fn next_data(file: &File, from: u64) -> io::Result<Option<u64>> {
    match seek(file, SeekFrom::Data(from)) {
        Err(Errno::NXIO) => Ok(None),
        start => Ok(Some(start?)),
    }
}

fn next_extent(file: &File, from: u64) -> io::Result<Option<Range<u64>>> {
    next_data(file, from)?.map(|start| Ok(start..seek(file, SeekFrom::Hole(start))?)).transpose()
}

/// The largest file that is shown in a patch, or merged.
pub(crate) const MAX_TEXT: u64 = 8 << 20;

pub(crate) fn is_text(bytes: &[u8]) -> bool {
    bytes.len() as u64 <= MAX_TEXT && !bytes.contains(&0)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    fn sparse(length: u64, writes: &[(u64, &[u8])]) -> File {
        let file = tempfile::tempfile().unwrap();
        file.set_len(length).unwrap();
        writes.iter().for_each(|(at, bytes)| file.write_all_at(bytes, *at).unwrap());
        file
    }

    #[test]
    fn a_terabyte_of_holes_is_copied_and_compared_as_holes() {
        let (original, duplicate) = (sparse(1 << 40, &[(7, b"front"), (1 << 39, b"middle")]), sparse(0, &[]));
        copy(&original, &duplicate).unwrap();
        assert_eq!(duplicate.metadata().unwrap().len(), 1 << 40);
        assert!(duplicate.metadata().unwrap().blocks() < 1 << 14);
        assert!(starts_with(&original, &duplicate).unwrap());
        assert_eq!(digest(&original).unwrap(), digest(&duplicate).unwrap());
        duplicate.write_all_at(b"x", 1 << 38).unwrap();
        assert!(!starts_with(&original, &duplicate).unwrap());
        assert_ne!(digest(&original).unwrap(), digest(&duplicate).unwrap());
    }

    #[test]
    fn written_zeros_equal_a_hole() {
        assert!(starts_with(&sparse(9000, &[]), &sparse(5000, &[(0, &[0; 5000])])).unwrap());
        assert!(!starts_with(&sparse(5000, &[]), &sparse(9000, &[])).unwrap());
        let mut dense = vec![0; 300_000];
        dense[200_000] = 1;
        assert_eq!(digest(&sparse(300_000, &[(200_000, &[1])])).unwrap(), digest_of(&dense));
        assert_ne!(digest_of(&dense), digest_of(&dense[1..]));
    }
}
