//! Reads a log from the start, checking its chain on the way.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use zstd::stream::raw::{DParameter, Decoder, InBuffer, Operation, OutBuffer};

use crate::error::Doing;
use crate::schema::{Body, Event, Header, Record, Seal};
use crate::segment::{self, HEADING_BYTES, Heading, MOST_BYTES, PREAMBLE_BYTES, fill};
use crate::{Error, Hash, Result};

/// The most actions and notes, or arguments of a command, in one record. Each takes two bytes on disk at the least and
/// a hundred in memory.
const MOST_FIELDS: usize = 1 << 18;

/// The events of a log, in order. A log that stops short, even within a segment, simply ends unsealed.
pub struct Reader<R = BufReader<File>> {
    input: R,
    path: PathBuf,
    decoder: Decoder<'static>,
    head: Hash,
    segments: u64,
    last_segment: bool,
    records: Vec<u8>,
    at: usize,
    time: u64,
    header: Header,
    seal: Option<Seal>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(BufReader::new(File::open(path).doing("open", path)?), path)
    }
}

impl<R: Read> Reader<R> {
    /// `path` names the input in errors.
    pub fn new(mut input: R, path: &Path) -> Result<Self> {
        let head = read_preamble(&mut input, path)?;
        let mut decoder = Decoder::new().doing("read", path)?;
        decoder.set_parameter(DParameter::WindowLogMax(segment::WINDOW_LOG)).doing("read", path)?;
        let mut reader = Self {
            input,
            path: path.to_owned(),
            decoder,
            head,
            segments: 0,
            last_segment: false,
            records: Vec::new(),
            at: 0,
            time: 0,
            header: Header::default(),
            seal: None,
        };
        match reader.next_record()? {
            Some(Record { body: Some(Body::Header(header)) }) => Ok(Self { header, ..reader }),
            _ => Err(Error::damaged("it has no header")),
        }
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The seal, once the events have run out, if the recording was finished.
    pub fn seal(&self) -> Option<&Seal> {
        self.seal.as_ref()
    }

    /// The hash of everything read so far.
    pub fn head(&self) -> Hash {
        self.head
    }

    pub fn next_event(&mut self) -> Result<Option<Event>> {
        while let Some(record) = self.next_record()? {
            match record.body {
                _ if self.seal.is_some() => return Err(Error::damaged("records follow its seal")),
                Some(Body::Event(mut event)) => {
                    self.time = self.time.saturating_add(event.time);
                    event.time = self.time;
                    return Ok(Some(event));
                }
                Some(Body::Seal(seal)) => self.seal = Some(seal),
                Some(Body::Header(_)) => return Err(Error::damaged("it has two headers")),
                None => {}
            }
        }
        if self.seal.is_some() != self.last_segment {
            return Err(Error::damaged("its seal is out of place"));
        }
        Ok(None)
    }

    fn next_record(&mut self) -> Result<Option<Record>> {
        while self.at == self.records.len() {
            if !self.next_segment()? {
                return Ok(None);
            }
        }
        let garbled = || Error::damaged(format!("a record in segment {} is garbled", self.segments));
        let mut rest = &self.records[self.at..];
        let bytes = delimited(&mut rest).filter(|bytes| is_modest(bytes)).ok_or_else(garbled)?;
        let record = Record::decode(bytes).map_err(|_| garbled())?;
        self.at = self.records.len() - rest.len();
        Ok(Some(record))
    }

    fn next_segment(&mut self) -> Result<bool> {
        if self.last_segment {
            let more = fill(&mut self.input, &mut [0]).doing("read", &self.path)?;
            return if more { Err(Error::damaged("bytes follow its seal")) } else { Ok(false) };
        }
        let Some(heading) = read_heading(&mut self.input, &self.path)? else { return Ok(false) };
        let mut payload = Vec::new();
        (&mut self.input).take(heading.compressed.into()).read_to_end(&mut payload).doing("read", &self.path)?;
        if payload.len() < heading.compressed as usize {
            return Ok(false);
        }
        self.segments += 1;
        if heading.chain(self.head, &payload) != heading.hash {
            return Err(Error::damaged(format!("segment {} does not match its hash", self.segments)));
        }
        self.head = heading.hash;
        self.last_segment = heading.has(Heading::LAST);
        self.decompress(&payload, heading.has(Heading::FRESH))
            .ok_or_else(|| Error::damaged(format!("segment {} does not decompress within bounds", self.segments)))?;
        Ok(true)
    }

    fn decompress(&mut self, payload: &[u8], fresh: bool) -> Option<()> {
        if fresh {
            self.decoder.reinit().ok()?;
        }
        self.records.clear();
        self.at = 0;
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

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_event().transpose()
    }
}

/// Takes a length, and that many bytes, from the front of `rest`.
fn delimited<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = decode_varint(rest).ok()?;
    rest.split_off(..usize::try_from(length).ok()?)
}

/// Whether decoding a record takes memory in proportion to its size.
fn is_modest(record: &[u8]) -> bool {
    /// Counts the fields of a message and of the messages in it, down to an action's own.
    fn count(mut message: &[u8], depth: u32, fields: &mut usize) -> Option<()> {
        while !message.is_empty() && *fields <= 4 * MOST_FIELDS {
            *fields += 1;
            match decode_key(&mut message).ok()? {
                (_, WireType::LengthDelimited) if depth > 0 => drop(count(delimited(&mut message)?, depth - 1, fields)),
                (tag, kind) => skip_field(kind, tag, &mut message, DecodeContext::default()).ok()?,
            }
        }
        Some(())
    }
    let mut fields = 0;
    record.len() < 2 * MOST_FIELDS || count(record, 3, &mut fields).is_some() && fields <= 4 * MOST_FIELDS
}

fn read_preamble(input: &mut impl Read, path: &Path) -> Result<Hash> {
    let mut bytes = [0; PREAMBLE_BYTES];
    if !fill(input, &mut bytes).doing("read", path)? {
        return Err(Error::damaged("it is too short to be a cordon recording"));
    }
    segment::check_preamble(&bytes)
}

fn read_heading(input: &mut impl Read, path: &Path) -> Result<Option<Heading>> {
    let mut bytes = [0; HEADING_BYTES];
    fill(input, &mut bytes).doing("read", path)?.then(|| Heading::from_bytes(&bytes)).transpose()
}

/// What the headings of a log say, unchecked, and without reading its records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub events: u64,
    pub sealed: bool,
    pub log_bytes: u64,
    pub file_bytes: u64,
}

impl Summary {
    pub fn of(path: &Path) -> Result<Self> {
        let mut file = File::open(path).doing("open", path)?;
        let mut summary = Self { log_bytes: file.metadata().doing("read", path)?.len(), ..Self::default() };
        read_preamble(&mut file, path)?;
        while let Some(heading) = read_heading(&mut file, path)? {
            if file.seek(std::io::SeekFrom::Current(heading.compressed.into())).doing("read", path)? > summary.log_bytes
            {
                break;
            }
            summary.events += u64::from(heading.events);
            summary.file_bytes = summary.file_bytes.saturating_add(heading.content_bytes);
            summary.sealed = heading.has(Heading::LAST);
        }
        Ok(summary)
    }
}
