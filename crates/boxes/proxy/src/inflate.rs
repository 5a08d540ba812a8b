//! Undoing a reply's compression as it comes, so that it can be searched.

use std::io::{self, Write};

use bytes::{Buf, Bytes};
use flate2::write::{MultiGzDecoder, ZlibDecoder};

pub enum Inflater {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Zlib(ZlibDecoder<Vec<u8>>),
}

impl Inflater {
    /// `None` for a content coding that is not known here. `coding` is in lower case.
    pub fn of(coding: &str) -> Option<Self> {
        match coding {
            "gzip" | "x-gzip" => Some(Self::Gzip(Box::new(MultiGzDecoder::new(Vec::new())))),
            "deflate" => Some(Self::Zlib(ZlibDecoder::new(Vec::new()))),
            _ => None,
        }
    }

    /// Takes some of `input`, and returns all that has been inflated so far. That is a few tens of kilobytes at most,
    /// however well the input was compressed.
    pub fn step(&mut self, input: &mut Bytes) -> io::Result<Vec<u8>> {
        let decoder: &mut dyn Write = match self {
            Self::Gzip(decoder) => decoder,
            Self::Zlib(decoder) => decoder,
        };
        match decoder.write(input)? {
            0 => return Err(io::Error::new(io::ErrorKind::InvalidData, "bytes follow the compressed data")),
            taken => input.advance(taken),
        }
        decoder.flush()?;
        Ok(std::mem::take(match self {
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Zlib(decoder) => decoder.get_mut(),
        }))
    }

    /// Returns the rest, and checks that the data was whole.
    pub fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(decoder) => decoder.finish(),
            Self::Zlib(decoder) => decoder.finish(),
        }
    }
}
