//! The name of some bytes in the store, and finding it for a file.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use crate::hash::Hash;
use crate::schema::Data;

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

pub fn digest_range(file: &File, offset: u64, length: u64) -> io::Result<Content> {
    digest(Positioned { file, at: offset }.take(length), |_| Ok(()))
}

/// Hashes all of `input`, and shows `also` each piece.
pub fn digest(mut input: impl Read, mut also: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<Content> {
    let mut hasher = blake3::Hasher::new();
    let mut piece = Vec::with_capacity(1 << 17);
    while (&mut input).take(1 << 17).read_to_end(&mut piece)? > 0 {
        hasher.update(&piece);
        also(&piece)?;
        piece.clear();
    }
    Ok(Content { hash: hasher.finalize().into(), size: hasher.count() })
}

/// Reads a file whose position belongs to someone else.
pub struct Positioned<'a> {
    pub file: &'a File,
    pub at: u64,
}

impl Read for Positioned<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.at).inspect(|count| self.at += *count as u64)
    }
}
