//! The container: a preamble, then segments, each chained to the one before by its hash.

use std::io::{self, Read};

use crate::{Error, Hash, Result};

/// The version of the format that this code writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

const MAGIC: [u8; 8] = *b"CORDONLG";
pub const PREAMBLE_BYTES: usize = 16;
pub const HEADING_BYTES: usize = 52;

/// The most that one segment holds, compressed or not. No record crosses segments.
pub const MOST_BYTES: usize = 32 << 20;
/// The base-2 logarithm of the zstd window.
pub const WINDOW_LOG: u32 = 21;

/// The magic, the writer's version, and the oldest version that can read the file.
pub fn preamble() -> [u8; PREAMBLE_BYTES] {
    let mut bytes = [0; PREAMBLE_BYTES];
    bytes[..8].copy_from_slice(&MAGIC);
    bytes[8..12].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
    bytes[12..].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
    bytes
}

/// Checks a preamble, and returns the hash that starts the chain.
pub fn check_preamble(bytes: &[u8; PREAMBLE_BYTES]) -> Result<Hash> {
    if bytes[..8] != MAGIC {
        return Err(Error::damaged("it does not start as a cordon recording does"));
    }
    match u32::from_le_bytes(field(bytes, 12)) {
        needed if needed > FORMAT_VERSION => Err(Error::TooNew(needed)),
        _ => Ok(Hash::of(bytes)),
    }
}

/// What precedes each segment's compressed records.
#[derive(Clone, Copy, Debug)]
pub struct Heading {
    pub compressed: u32,
    pub events: u32,
    /// The size of the stored content that no earlier segment names.
    pub content_bytes: u64,
    pub flags: u32,
    pub hash: Hash,
}

impl Heading {
    /// The segment starts a zstd frame, so reading can start here.
    pub const FRESH: u32 = 1;
    /// The segment ends with the seal.
    pub const LAST: u32 = 2;

    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub fn to_bytes(self) -> [u8; HEADING_BYTES] {
        let mut bytes = [0; HEADING_BYTES];
        bytes[..4].copy_from_slice(&self.compressed.to_le_bytes());
        bytes[4..8].copy_from_slice(&self.events.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.content_bytes.to_le_bytes());
        bytes[16..20].copy_from_slice(&self.flags.to_le_bytes());
        bytes[20..].copy_from_slice(&self.hash.0);
        bytes
    }

    pub fn from_bytes(bytes: &[u8; HEADING_BYTES]) -> Result<Self> {
        let heading = Self {
            compressed: u32::from_le_bytes(field(bytes, 0)),
            events: u32::from_le_bytes(field(bytes, 4)),
            content_bytes: u64::from_le_bytes(field(bytes, 8)),
            flags: u32::from_le_bytes(field(bytes, 16)),
            hash: Hash(field(bytes, 20)),
        };
        if heading.compressed as usize > MOST_BYTES {
            return Err(Error::damaged("a segment is larger than the format allows"));
        }
        Ok(heading)
    }

    /// The hash that this segment must have, after one with the hash `previous`.
    pub fn chain(&self, previous: Hash, payload: &[u8]) -> Hash {
        blake3::Hasher::new().update(&previous.0).update(&self.to_bytes()[..20]).update(payload).finalize().into()
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

/// Fills `buffer`, or returns false if the input ends first.
pub fn fill(input: &mut impl Read, buffer: &mut [u8]) -> io::Result<bool> {
    match input.read_exact(buffer) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        other => other.map(|()| true),
    }
}
