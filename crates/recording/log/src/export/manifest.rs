//! What an export says of itself, first, so that a reader can refuse it before unpacking anything.

use std::io::{self, Read, Write};

use cordon_base::{Diagnostic, Result};
use prost::Message;

use crate::content::MOST_ZEROS;
use crate::damaged;

pub const MOST_RECORDINGS: usize = 64;
const MOST_BYTES: u64 = 1 << 16;
/// What a file takes on disk, however small.
pub const FILE_COST: u64 = 4096;

#[derive(Clone, PartialEq, Message)]
pub struct Manifest {
    #[prost(message, repeated, tag = "1")]
    pub recordings: Vec<Entry>,
    /// How many contents follow the logs, and their total size.
    #[prost(uint64, tag = "2")]
    pub contents: u64,
    #[prost(uint64, tag = "3")]
    pub content_bytes: u64,
    #[prost(message, optional, tag = "4")]
    pub compact: Option<Compact>,
    /// How many sparse contents follow the others. Their data counts among the `content_bytes`.
    #[prost(uint64, tag = "5")]
    pub sparse_contents: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Compact {
    /// How many sends the table has, and their total size.
    #[prost(uint64, tag = "1")]
    pub sends: u64,
    #[prost(uint64, tag = "2")]
    pub spool_bytes: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    /// `BOX.N`, where it was made.
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "vec", tag = "2")]
    pub head: Vec<u8>,
    /// The length of its log here.
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
    /// In a compact export: how the log starts, and a hash of its records.
    #[prost(bytes = "vec", tag = "4")]
    pub preamble: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    pub digest: Vec<u8>,
    /// What its records come to, with any contents that are made along with them.
    #[prost(uint64, tag = "6")]
    pub restored_bytes: u64,
}

impl Manifest {
    pub fn read(input: &mut impl Read) -> Result<Self> {
        let (length, mut bytes) = (read_number(input)?, Vec::new());
        input.take(length.min(MOST_BYTES)).read_to_end(&mut bytes).map_err(garbled)?;
        let manifest = Self::decode(&bytes[..]).ok().filter(|_| bytes.len() as u64 == length);
        manifest
            .filter(|it| (1..=MOST_RECORDINGS).contains(&it.recordings.len()))
            .ok_or_else(|| damaged("its list of recordings is garbled"))
    }

    pub fn write(&self, output: &mut dyn Write) -> io::Result<()> {
        output.write_all(&self.encode_length_delimited_to_vec())
    }

    /// What unpacking puts on disk for certain.
    pub fn stored_bytes(&self) -> u64 {
        let files = self.contents.saturating_add(self.sparse_contents).saturating_mul(FILE_COST);
        let spool = self.compact.map_or(0, |it| it.spool_bytes);
        let logs = self.recordings.iter().map(|entry| entry.bytes);
        logs.chain([self.content_bytes, files, spool]).fold(0, u64::saturating_add)
    }

    /// All that unpacking makes, on disk or on its way through memory.
    pub fn unpacked_bytes(&self) -> u64 {
        // So many of a sparse content's zeros are hashed.
        let zeros = self.sparse_contents.saturating_mul(MOST_ZEROS);
        self.recordings
            .iter()
            .map(|entry| entry.restored_bytes)
            .chain([zeros])
            .fold(self.stored_bytes(), u64::saturating_add)
    }
}

/// Reads a varint.
pub fn read_number(input: &mut impl Read) -> Result<u64> {
    let (mut number, mut byte) = (0, [0]);
    for shift in (0..u64::BITS).step_by(7) {
        input.read_exact(&mut byte).map_err(garbled)?;
        number |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            return Ok(number);
        }
    }
    Err(damaged("a number in it is too long"))
}

pub fn write_number(output: &mut dyn Write, number: u64) -> io::Result<()> {
    let mut bytes = [0; 10];
    prost::encoding::encode_varint(number, &mut &mut bytes[..]);
    output.write_all(&bytes[..prost::encoding::encoded_len_varint(number)])
}

/// Reads a number that is given by its distance from `base`, in zigzag form.
pub fn read_difference(input: &mut impl Read, base: u64) -> Result<u64> {
    read_number(input).map(|zigzag| base.wrapping_add(zigzag >> 1 ^ (zigzag & 1).wrapping_neg()))
}

pub fn write_difference(output: &mut dyn Write, number: u64, base: u64) -> io::Result<()> {
    let difference = number.wrapping_sub(base) as i64;
    write_number(output, (difference << 1 ^ difference >> 63) as u64)
}

pub fn garbled(cause: io::Error) -> Diagnostic {
    damaged(format!("it does not unpack: {cause}"))
}
