//! The container: a preamble, then segments, each chained to the one before by its hash.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::mem::offset_of;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};
use zstd::stream::raw::{CParameter, DParameter, Decoder, InBuffer, Operation, OutBuffer};
use zstd::stream::write::Encoder;

use crate::error::damaged;
use crate::hash::Hash;
use crate::version::{FORMAT_VERSION, too_new};

pub const LOG_MAGIC: [u8; 8] = *b"CORDONLG";
pub const PREAMBLE_BYTES: usize = size_of::<Preamble>();
pub const HEADER_BYTES: usize = size_of::<SegmentHeader>();
const _: () = assert!(PREAMBLE_BYTES == 16 && HEADER_BYTES == 52);

/// The most that one segment holds, compressed or not. No record crosses segments.
pub const MOST_BYTES: usize = 32 << 20;
/// The base-2 logarithm of the zstd window.
pub const WINDOW_LOG: u32 = 21;

/// A log's records may come to this many bytes, and this many times its size. That bounds the work of reading it.
const FREE_BYTES: u64 = 256 << 20;
const MOST_RATIO: u64 = 1000;
/// A zstd block with nothing in it.
const EMPTY_BLOCK: [u8; 3] = [0; 3];

/// How a log or an export starts. In a log, its hash starts the chain.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Preamble {
    magic: [u8; 8],
    writer_version: U32,
    /// The oldest version that can read the file.
    reader_version: U32,
}

impl Preamble {
    pub fn new(magic: [u8; 8]) -> Self {
        Self { magic, writer_version: FORMAT_VERSION.into(), reader_version: FORMAT_VERSION.into() }
    }

    /// `None` if the input does not start with one that has this magic. Fails if its version is too new.
    pub fn read(input: &mut impl Read, magic: [u8; 8], path: &Path) -> Result<Option<Self>> {
        match read_struct::<Self>(input).cannot_at("read", path)?.filter(|preamble| preamble.magic == magic) {
            Some(preamble) if preamble.reader_version > FORMAT_VERSION => Err(too_new(preamble.reader_version.get())),
            preamble => Ok(preamble),
        }
    }

    pub fn read_of_log(input: &mut impl Read, path: &Path) -> Result<Self> {
        Self::read(input, LOG_MAGIC, path)?.ok_or_else(|| damaged("it does not start as a cordon recording does"))
    }
}

/// What precedes each segment's compressed records.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SegmentHeader {
    pub compressed: U32,
    pub events: U32,
    /// The size of the stored content that no earlier segment names.
    pub content_bytes: U64,
    pub flags: U32,
    pub hash: Hash,
}

impl SegmentHeader {
    /// The segment starts a zstd frame, so reading can start here.
    pub const FRESH: u32 = 1;
    /// The segment ends with the seal.
    pub const LAST: u32 = 2;
    /// The segment holds a checkpoint and nothing else.
    pub const CHECKPOINT: u32 = 4;

    /// [`Chain::segment`] fills in the rest.
    pub fn new(events: u32, content_bytes: u64, flags: u32) -> Self {
        Self { events: events.into(), content_bytes: content_bytes.into(), flags: flags.into(), ..Self::new_zeroed() }
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags.get() & flag != 0
    }

    /// `None` if the input ends first.
    pub fn read(input: &mut impl Read, path: &Path) -> Result<Option<Self>> {
        match read_struct::<Self>(input).cannot_at("read", path)? {
            Some(header) if header.compressed.get() as usize > MOST_BYTES => {
                Err(damaged("a segment is larger than the format allows"))
            }
            header => Ok(header),
        }
    }

    /// The hash that this segment must have, after one with the hash `previous`.
    pub fn chain(&self, previous: Hash, payload: &[u8]) -> Hash {
        let fields = &self.as_bytes()[..offset_of!(Self, hash)];
        blake3::Hasher::new().update(&previous.0).update(fields).update(payload).finalize().into()
    }
}

/// Where a segment that holds a checkpoint starts, and what came before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CheckpointPosition {
    pub(crate) offset: u64,
    pub(crate) segments: u64,
    /// The checkpoint is the event after this many.
    pub events: u64,
    pub(crate) head: Hash,
}

/// Makes segments. A compact export gives back the same head only if it is opened by code that makes the same bytes.
pub struct Chain {
    pub head: Hash,
    encoder: Option<Encoder<'static, Vec<u8>>>,
}

impl Chain {
    pub fn new(preamble: &[u8]) -> Self {
        Self { head: Hash::of(preamble), encoder: None }
    }

    /// The next segment, with the length and the hash in its header filled in.
    pub fn segment(&mut self, mut header: SegmentHeader, records: &[u8]) -> io::Result<Vec<u8>> {
        let encoder = match &mut self.encoder {
            Some(encoder) if !header.has(SegmentHeader::FRESH) => encoder,
            other => {
                let encoder = other.insert(Encoder::new(Vec::new(), 1)?);
                encoder.set_parameter(CParameter::WindowLog(WINDOW_LOG)).map(|()| encoder)?
            }
        };
        encoder.write_all(records)?;
        encoder.flush()?;
        let mut payload = std::mem::take(encoder.get_mut());
        // Without padding, the log of a program that reads nothing but zeros would be refused as a decompression bomb.
        while ((HEADER_BYTES + payload.len()) as u64) * MOST_RATIO < records.len() as u64 {
            payload.extend(EMPTY_BLOCK);
        }
        header.compressed.set(payload.len() as u32);
        self.head = header.chain(self.head, &payload);
        Ok([SegmentHeader { hash: self.head, ..header }.as_bytes(), &payload].concat())
    }
}

/// Reads a log's segments in order, checking the chain. A log that stops short, even within a segment, simply ends.
pub struct Segments<R> {
    input: R,
    path: PathBuf,
    decoder: Decoder<'static>,
    pub preamble: Preamble,
    /// The hash, the length and the number of the whole segments so far.
    pub head: Hash,
    pub bytes: u64,
    pub count: u64,
    pub was_last: bool,
    /// What their records come to, and a limit on that besides the format's.
    pub record_bytes: u64,
    pub most_record_bytes: u64,
    /// What the latest segment holds.
    pub records: Vec<u8>,
}

impl<R: Read> Segments<R> {
    /// `path` names the input in errors.
    pub fn new(mut input: R, path: &Path) -> Result<Self> {
        let preamble = Preamble::read_of_log(&mut input, path)?;
        let mut decoder = Decoder::new().cannot_at("read", path)?;
        decoder.set_parameter(DParameter::WindowLogMax(WINDOW_LOG)).cannot_at("read", path)?;
        let (head, bytes) = (Hash::of(preamble.as_bytes()), PREAMBLE_BYTES as u64);
        let path = path.to_owned();
        Ok(Self {
            input,
            path,
            decoder,
            preamble,
            head,
            bytes,
            count: 0,
            was_last: false,
            record_bytes: 0,
            most_record_bytes: u64::MAX,
            records: Vec::new(),
        })
    }

    pub fn advance(&mut self) -> Result<Option<SegmentHeader>> {
        if self.was_last {
            let more = read_struct::<u8>(&mut self.input).cannot_at("read", &self.path)?.is_some();
            return if more { Err(damaged("bytes follow its seal")) } else { Ok(None) };
        }
        let Some(header) = SegmentHeader::read(&mut self.input, &self.path)? else { return Ok(None) };
        let mut payload = Vec::new();
        (&mut self.input).take(header.compressed.into()).read_to_end(&mut payload).cannot_at("read", &self.path)?;
        if payload.len() < header.compressed.get() as usize {
            return Ok(None);
        }
        self.count += 1;
        if header.chain(self.head, &payload) != header.hash {
            return Err(damaged(format!("segment {} does not match its hash", self.count)));
        }
        self.head = header.hash;
        self.bytes += (HEADER_BYTES + payload.len()) as u64;
        self.was_last = header.has(SegmentHeader::LAST);
        self.decompress(&payload, header.has(SegmentHeader::FRESH))
            .ok_or_else(|| damaged(format!("segment {} does not decompress within bounds", self.count)))?;
        self.record_bytes += self.records.len() as u64;
        if self.record_bytes > self.most_record_bytes.min(FREE_BYTES + MOST_RATIO * self.bytes) {
            return Err(damaged("its log decompresses to more than its size allows"));
        }
        Ok(Some(header))
    }

    /// False if a later release wrote the log, which may then hold notes that this one skips.
    pub fn is_fully_known(&self) -> bool {
        self.preamble.writer_version <= FORMAT_VERSION
    }

    fn decompress(&mut self, payload: &[u8], fresh: bool) -> Option<()> {
        if fresh {
            self.decoder.reinit().ok()?;
        }
        self.records.clear();
        let mut input = InBuffer::around(payload);
        while input.pos() < payload.len() || self.records.len() == self.records.capacity() {
            let filled = self.records.len();
            self.records.reserve(1 << 16);
            self.decoder.run(&mut input, &mut OutBuffer::around_pos(&mut self.records, filled)).ok()?;
            if self.records.len() > MOST_BYTES {
                return None;
            }
        }
        Some(())
    }
}

impl<R: Seek> Segments<R> {
    /// Goes on from a segment that starts a zstd frame.
    pub fn skip_to(&mut self, position: &CheckpointPosition) -> Result<()> {
        self.input.seek(SeekFrom::Start(position.offset)).cannot_at("read", &self.path)?;
        (self.head, self.bytes, self.count, self.was_last) = (position.head, position.offset, position.segments, false);
        self.records.clear();
        Ok(())
    }
}

/// `None` if the input ends first.
pub fn read_struct<T: FromBytes>(input: &mut impl Read) -> io::Result<Option<T>> {
    match T::read_from_io(input) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        other => other.map(Some),
    }
}
