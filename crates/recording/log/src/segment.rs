//! The container: a preamble, then segments, each chained to the one before by its hash.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};
use zstd::stream::raw::{CParameter, DParameter, Decoder, InBuffer, Operation, OutBuffer};
use zstd::stream::write::Encoder;

use crate::{Hash, Place, damaged, error};

/// The version of the format that this code writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

const MAGIC: [u8; 8] = *b"CORDONLG";
pub const PREAMBLE_BYTES: usize = 16;
pub const HEADING_BYTES: usize = 52;

/// The most that one segment holds, compressed or not. No record crosses segments.
pub const MOST_BYTES: usize = 32 << 20;
/// The base-2 logarithm of the zstd window.
pub const WINDOW_LOG: u32 = 21;

/// A log's records may come to this many bytes, and this many times its size. That bounds the work of reading it.
const FREE_BYTES: u64 = 256 << 20;
const MOST_RATIO: u64 = 1000;
/// A zstd block with nothing in it.
const EMPTY_BLOCK: [u8; 3] = [0; 3];

/// The magic, the writer's version, and the oldest version that can read the file.
pub fn preamble() -> [u8; PREAMBLE_BYTES] {
    let mut bytes = [0; PREAMBLE_BYTES];
    bytes[..8].copy_from_slice(&MAGIC);
    bytes[8..12].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
    bytes[12..].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
    bytes
}

/// Reads and checks a preamble. Its hash starts the chain.
pub fn read_preamble(input: &mut impl Read, path: &Path) -> Result<[u8; PREAMBLE_BYTES]> {
    let mut bytes = [0; PREAMBLE_BYTES];
    if !fill(input, &mut bytes).cannot_at("read", path)? || bytes[..8] != MAGIC {
        return Err(damaged("it does not start as a cordon recording does"));
    }
    check_version(&bytes).map(|()| bytes)
}

pub fn check_version(preamble: &[u8; PREAMBLE_BYTES]) -> Result<()> {
    match u32::from_le_bytes(field(preamble, 12)) {
        needed if needed > FORMAT_VERSION => Err(error::too_new(needed)),
        _ => Ok(()),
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
    /// The segment holds a checkpoint and nothing else.
    pub const CHECKPOINT: u32 = 4;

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

    /// `None` if the input ends first.
    pub fn read(input: &mut impl Read, path: &Path) -> Result<Option<Self>> {
        let bytes = &mut [0; HEADING_BYTES];
        if !fill(input, bytes).cannot_at("read", path)? {
            return Ok(None);
        }
        let heading = Self {
            compressed: u32::from_le_bytes(field(bytes, 0)),
            events: u32::from_le_bytes(field(bytes, 4)),
            content_bytes: u64::from_le_bytes(field(bytes, 8)),
            flags: u32::from_le_bytes(field(bytes, 16)),
            hash: Hash(field(bytes, 20)),
        };
        if heading.compressed as usize > MOST_BYTES {
            return Err(damaged("a segment is larger than the format allows"));
        }
        Ok(Some(heading))
    }

    /// The hash that this segment must have, after one with the hash `previous`.
    pub fn chain(&self, previous: Hash, payload: &[u8]) -> Hash {
        blake3::Hasher::new().update(&previous.0).update(&self.to_bytes()[..20]).update(payload).finalize().into()
    }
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

    /// The next segment, with the length and the hash in its heading filled in.
    pub fn segment(&mut self, mut heading: Heading, records: &[u8]) -> io::Result<Vec<u8>> {
        let encoder = match &mut self.encoder {
            Some(encoder) if !heading.has(Heading::FRESH) => encoder,
            other => {
                let encoder = other.insert(Encoder::new(Vec::new(), 1)?);
                encoder.set_parameter(CParameter::WindowLog(WINDOW_LOG)).map(|()| encoder)?
            }
        };
        encoder.write_all(records)?;
        encoder.flush()?;
        let mut payload = std::mem::take(encoder.get_mut());
        // Or a program that really reads nothing but zeros would leave a bomb.
        while ((HEADING_BYTES + payload.len()) as u64) * MOST_RATIO < records.len() as u64 {
            payload.extend(EMPTY_BLOCK);
        }
        heading.compressed = payload.len() as u32;
        self.head = heading.chain(self.head, &payload);
        Ok([&Heading { hash: self.head, ..heading }.to_bytes()[..], &payload].concat())
    }
}

/// Reads a log's segments in order, checking the chain. A log that stops short, even within a segment, simply ends.
pub struct Segments<R> {
    input: R,
    path: PathBuf,
    decoder: Decoder<'static>,
    pub preamble: [u8; PREAMBLE_BYTES],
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
        let preamble = read_preamble(&mut input, path)?;
        let mut decoder = Decoder::new().cannot_at("read", path)?;
        decoder.set_parameter(DParameter::WindowLogMax(WINDOW_LOG)).cannot_at("read", path)?;
        let (head, bytes) = (Hash::of(&preamble), PREAMBLE_BYTES as u64);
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

    pub fn advance(&mut self) -> Result<Option<Heading>> {
        if self.was_last {
            let more = fill(&mut self.input, &mut [0]).cannot_at("read", &self.path)?;
            return if more { Err(damaged("bytes follow its seal")) } else { Ok(None) };
        }
        let Some(heading) = Heading::read(&mut self.input, &self.path)? else { return Ok(None) };
        let mut payload = Vec::new();
        (&mut self.input).take(heading.compressed.into()).read_to_end(&mut payload).cannot_at("read", &self.path)?;
        if payload.len() < heading.compressed as usize {
            return Ok(None);
        }
        self.count += 1;
        if heading.chain(self.head, &payload) != heading.hash {
            return Err(damaged(format!("segment {} does not match its hash", self.count)));
        }
        self.head = heading.hash;
        self.bytes += (HEADING_BYTES + payload.len()) as u64;
        self.was_last = heading.has(Heading::LAST);
        self.decompress(&payload, heading.has(Heading::FRESH))
            .ok_or_else(|| damaged(format!("segment {} does not decompress within bounds", self.count)))?;
        self.record_bytes += self.records.len() as u64;
        if self.record_bytes > self.most_record_bytes.min(FREE_BYTES + MOST_RATIO * self.bytes) {
            return Err(damaged("its log decompresses to more than its size allows"));
        }
        Ok(Some(heading))
    }

    /// False if a later release wrote the log, which may then hold notes that this one skips.
    pub fn is_fully_known(&self) -> bool {
        u32::from_le_bytes(field(&self.preamble, 8)) <= FORMAT_VERSION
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
    pub fn skip_to(&mut self, place: &Place) -> Result<()> {
        self.input.seek(SeekFrom::Start(place.offset)).cannot_at("read", &self.path)?;
        (self.head, self.bytes, self.count, self.was_last) = (place.head, place.offset, place.segments, false);
        self.records.clear();
        Ok(())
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
