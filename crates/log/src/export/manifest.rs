//! What an export says of itself, first, so that a reader can refuse it before unpacking anything.

use std::io::{self, Read, Write};

use prost::Message;

use crate::{Error, Result};

pub const MOST_RECORDINGS: usize = 64;
const MOST_BYTES: u64 = 1 << 16;
/// What a file takes on disk, however small.
const FILE_COST: u64 = 4096;

#[derive(Clone, PartialEq, Message)]
pub struct Manifest {
    #[prost(message, repeated, tag = "1")]
    pub recordings: Vec<Entry>,
    /// How many contents follow the logs, and their total size.
    #[prost(uint64, tag = "2")]
    pub contents: u64,
    #[prost(uint64, tag = "3")]
    pub content_bytes: u64,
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
}

impl Manifest {
    pub fn read(input: &mut impl Read) -> Result<Self> {
        let (length, mut bytes) = (read_number(input)?, Vec::new());
        input.take(length.min(MOST_BYTES)).read_to_end(&mut bytes).map_err(garbled)?;
        let manifest = Self::decode(&bytes[..]).ok().filter(|_| bytes.len() as u64 == length);
        manifest
            .filter(|it| (1..=MOST_RECORDINGS).contains(&it.recordings.len()))
            .ok_or_else(|| Error::damaged("its list of recordings is garbled"))
    }

    pub fn write(&self, output: &mut dyn Write) -> io::Result<()> {
        output.write_all(&self.encode_length_delimited_to_vec())
    }

    /// The most that unpacking writes.
    pub fn unpacked_bytes(&self) -> u64 {
        let logs = self.recordings.iter().map(|entry| entry.bytes);
        logs.chain([self.content_bytes, self.contents.saturating_mul(FILE_COST)]).fold(0, u64::saturating_add)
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
    Err(Error::damaged("a number in it is too long"))
}

pub fn write_number(output: &mut dyn Write, number: u64) -> io::Result<()> {
    let mut bytes = Vec::new();
    prost::encoding::encode_varint(number, &mut bytes);
    output.write_all(&bytes)
}

pub fn garbled(cause: io::Error) -> Error {
    Error::damaged(format!("it does not unpack: {cause}"))
}
