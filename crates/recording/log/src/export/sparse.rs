//! A content that is mostly holes, as an export has it: its size, a count of pieces, and each piece that is not all zero
//! after the number of those before it that are.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use cordon_base::{Cancellation, Context, Result};

use super::manifest::{garbled, read_number, write_number};
use crate::content::{PIECE, digest, has_large_holes};
use crate::file_range::FileRange;
use crate::{Hash, Store, damaged};

pub struct Sparse {
    pub hash: Hash,
    size: u64,
    /// The offset and length of each piece that is not all zero.
    pieces: Vec<(u64, usize)>,
}

impl Sparse {
    /// Returns `None` if the content has few holes, or a name that takes in their bytes. Otherwise it has been checked.
    pub fn of(hash: Hash, store: &Store) -> Result<Option<Self>> {
        let (file, path, mut pieces) = (store.open(hash)?, store.path(hash), Vec::new());
        if !has_large_holes(&file).cannot_at("read", &path)? {
            return Ok(None);
        }
        let never = Cancellation::default();
        let found = digest(FileRange::new(&file, 0, u64::MAX, &never), FileRange::skip_hole, |offset, piece| {
            pieces.push((offset, piece.len()));
            Ok(())
        });
        let found = found.cannot_at("read", &path)?;
        Ok((found.hash == hash).then_some(Self { hash, size: found.size, pieces }))
    }

    pub fn data_bytes(&self) -> u64 {
        self.pieces.iter().map(|(_, length)| *length as u64).sum()
    }

    /// `file` is the stored content.
    pub fn write(&self, file: &File, output: &mut dyn Write) -> io::Result<()> {
        write_number(output, self.size)?;
        write_number(output, self.pieces.len() as u64)?;
        let (mut buffer, mut end) = (vec![0; PIECE as usize], 0);
        for &(offset, length) in &self.pieces {
            file.read_exact_at(&mut buffer[..length], offset)?;
            write_number(output, (offset - end) / PIECE)?;
            output.write_all(&buffer[..length])?;
            end = offset + PIECE;
        }
        Ok(())
    }
}

/// Stores the next sparse content, by way of a file in `directory`. `spend` is told of each piece's length, and may
/// refuse it.
pub fn unpack(
    input: &mut impl Read,
    directory: &Path,
    store: &Store,
    mut spend: impl FnMut(u64) -> Result<()>,
) -> Result<()> {
    let impossible = || damaged("a sparse file in it is impossible");
    let (size, count) = (read_number(input)?, read_number(input)?);
    let file = tempfile::tempfile_in(directory).cannot_at("make a file in", directory)?;
    file.set_len(size.try_into().map(i64::cast_unsigned).map_err(|_| impossible())?)
        .cannot_at("make a sparse file in", directory)?;
    let (mut buffer, mut end) = (vec![0; PIECE as usize], 0);
    for _ in 0..count {
        let offset = read_number(input)?.saturating_mul(PIECE).saturating_add(end);
        let length = size.checked_sub(offset).filter(|left| *left > 0).ok_or_else(impossible)?.min(PIECE);
        spend(length)?;
        let piece = &mut buffer[..length as usize];
        input.read_exact(piece).map_err(garbled)?;
        file.write_all_at(piece, offset).cannot_at("write a file in", directory)?;
        end = offset + PIECE;
    }
    store.put_range(&file, 0, size).map(drop)
}
