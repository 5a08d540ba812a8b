//! Keyed hashes of what a run sent and received. They are part of the recording format.
//!
//! A program that can tell replay from recording could send one thing and replay another with the same checksum. It
//! never learns the key, so it has one guess in four thousand million at matching a digest.

use std::fs::File;
use std::io;

use cordon_abi::PAGE;
use cordon_log::schema::Header;

use crate::files::each_piece;

#[derive(Clone, Copy, Debug)]
pub struct Key(pub [u8; 32]);

pub struct Digest(blake3::Hasher);

impl Key {
    pub fn random() -> io::Result<Self> {
        let mut key = [0; 32];
        // A request of up to 256 bytes is never cut short.
        rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut key, rustix::rand::GetRandomFlags::empty()))?;
        Ok(Self(key))
    }

    /// The key of a recording, if it had witnesses.
    pub fn of(header: &Header) -> Option<Self> {
        header.witness_key.first_chunk().copied().map(Self)
    }

    pub fn digest(&self) -> Digest {
        Digest(blake3::Hasher::new_keyed(&self.0))
    }

    /// The digest of a file's size, and of each page that is not all zeros, after its offset. So holes cost nothing.
    /// It fails if `pace` does, which is called now and then.
    pub fn digest_of_file(&self, file: &File, pace: impl Fn() -> io::Result<()>) -> io::Result<u32> {
        let (mut digest, size) = (self.digest(), file.metadata()?.len());
        digest.update(&size.to_le_bytes());
        each_piece(file, 0..size, |start, piece| {
            for (offset, page) in (start..).step_by(PAGE as usize).zip(piece.chunks(PAGE as usize)) {
                if *page != [0; PAGE as usize][..page.len()] {
                    digest.update(&offset.to_le_bytes());
                    digest.update(page);
                }
            }
            pace()
        })?;
        Ok(digest.finish())
    }
}

impl Digest {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(&self) -> u32 {
        let [a, b, c, d, ..] = *self.0.finalize().as_bytes();
        u32::from_le_bytes([a, b, c, d])
    }
}
