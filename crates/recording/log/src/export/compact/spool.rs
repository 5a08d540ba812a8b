//! The data of calls that send, end to end in a file. Replay fills it in, in no particular order.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cordon_abi::{Args, Role, Size, row};
use cordon_base::{Context, Result};

use super::{EventSource, Item, Log, Source, SourceEvent, WantedSend};
use crate::export::manifest::{read_difference, read_number, write_difference, write_number};
use crate::schema::{Call, Event, Fact, Point};
use crate::{Reader, damaged};

/// Later sends are not looked at, and what was received from them stays in the log.
pub const MOST_SENDS: usize = 1 << 22;

#[derive(Clone, Copy, Debug, Default)]
pub struct Send {
    pub recording: u32,
    pub event: u64,
    pub start: u64,
    pub length: u32,
    filled: u32,
}

impl Send {
    pub fn range(&self) -> Range<u64> {
        self.start..self.start + u64::from(self.length)
    }

    pub fn is_filled(&self) -> bool {
        self.filled == self.length
    }
}

pub struct Spool {
    /// In the spool's order.
    pub sends: Vec<Send>,
    /// Their indices, by recording and event.
    pub by_event: Vec<u32>,
    file: File,
    directory: PathBuf,
}

impl Spool {
    /// An empty spool, in `directory`, with room for these sends in this order.
    pub fn new(mut sends: Vec<Send>, directory: &Path) -> Result<Self> {
        let mut end = 0;
        for send in &mut sends {
            (send.start, send.filled) = (end, 0);
            end = send.range().end;
        }
        let mut by_event = Vec::from_iter(0..sends.len() as u32);
        by_event.sort_unstable_by_key(|index| (sends[*index as usize].recording, sends[*index as usize].event));
        let file = tempfile::tempfile_in(directory).and_then(|file| file.set_len(end).map(|()| file));
        Ok(Self {
            sends,
            by_event,
            file: file.cannot_at("make a file in", directory)?,
            directory: directory.to_owned(),
        })
    }

    /// A spool of at most `room` bytes for what recordings send. What a process sends by one descriptor is in one run.
    pub fn for_all(sources: &[Source], mut room: u64, directory: &Path) -> Result<Self> {
        let mut sends = Vec::new();
        for (recording, source) in (0..).zip(sources) {
            let mut calls = HashMap::new();
            for (number, event) in (1..).zip(source.read()?) {
                let event = event?;
                if let Some((fd, send)) = sent_by(number, &event, &mut calls)
                    && sends.len() < MOST_SENDS
                    && let Some(left) = room.checked_sub(send.length.into())
                {
                    room = left;
                    sends.push(((recording, event.stream, fd), Send { recording, ..send }));
                }
            }
        }
        sends.sort_by_key(|(run, _)| *run);
        Self::new(sends.into_iter().map(|(_, send)| send).collect(), directory)
    }

    pub fn read_table(input: &mut impl Read, count: u64, directory: &Path) -> Result<Self> {
        let impossible = || damaged("its table of sends is impossible");
        if count > MOST_SENDS as u64 {
            return Err(impossible());
        }
        let mut event = 0;
        let sends = (0..count).map(|_| {
            let recording = read_number(input)?.try_into().map_err(|_| impossible())?;
            event = read_difference(input, event)?;
            let length = read_number(input)?.try_into().ok().filter(|it| *it > 0).ok_or_else(impossible)?;
            Ok(Send { recording, event, length, ..Send::default() })
        });
        Self::new(sends.collect::<Result<_>>()?, directory)
    }

    pub fn write_table(&self, output: &mut dyn Write) -> io::Result<()> {
        let mut event = 0;
        self.sends.iter().try_for_each(|send| {
            write_number(output, send.recording.into())?;
            write_difference(output, send.event, std::mem::replace(&mut event, send.event))?;
            write_number(output, send.length.into())
        })
    }

    pub fn len(&self) -> u64 {
        self.sends.last().map_or(0, |send| send.range().end)
    }

    /// The index of the send at a place, or past the end, their number.
    pub fn send_at(&self, place: u64) -> usize {
        self.sends.partition_point(|send| send.range().end <= place)
    }

    /// The sends that have part of a range, which is in the spool and not empty.
    pub fn sends_in(&self, from: u64, length: u64) -> Range<usize> {
        self.send_at(from)..self.send_at(from + length - 1) + 1
    }

    pub fn send_of(&self, recording: usize, event: u64) -> Option<WantedSend> {
        let key = |index: &u32| (self.sends[*index as usize].recording as usize, self.sends[*index as usize].event);
        let send = self.by_event[self.by_event.binary_search_by_key(&(recording, event), key).ok()?] as usize;
        Some(WantedSend { send, length: self.sends[send].length })
    }

    /// Adds to a send, as far as it has room.
    pub fn fill(&mut self, send: usize, bytes: &[u8]) -> Result<()> {
        let send = &mut self.sends[send];
        let bytes = &bytes[..bytes.len().min((send.length - send.filled) as usize)];
        self.file
            .write_all_at(bytes, send.start + u64::from(send.filled))
            .cannot_at("write a file in", &self.directory)?;
        send.filled += bytes.len() as u32;
        Ok(())
    }

    /// Appends a range of the spool to `bytes`.
    pub fn read(&self, from: u64, length: u64, bytes: &mut Vec<u8>) -> Result<()> {
        let start = bytes.len();
        bytes.resize(start + length as usize, 0);
        self.file.read_exact_at(&mut bytes[start..], from).cannot_at("read a file in", &self.directory)
    }
}

pub fn roles(call: &Call) -> Option<([Role; 6], Args)> {
    let args = std::array::from_fn(|index| call.args.get(index).copied().unwrap_or(0));
    Some((row(call.number)?.shape(&args).ok()?.roles, args))
}

/// For each task that is in a call with a sink: the descriptor and, if the data is in memory, the event that began it.
type Calls = HashMap<(u32, u32), (u32, Option<u64>)>;

/// The descriptor and the send, if an event ends a call that sent data.
fn sent_by(number: u64, event: &Event, calls: &mut Calls) -> Option<(u32, Send)> {
    let task = (event.stream, event.task);
    if let Some(Point::Call(call)) = &event.point {
        calls.remove(&task);
        let (roles, args) = roles(call)?;
        let sink = roles.iter().position(|role| *role == Role::Sink)?;
        let is_data = |role: &Role| matches!(role, Role::In(Size::UpTo(_)) | Role::InVec | Role::InMessage);
        calls.insert(task, (args[sink] as u32, roles.iter().any(is_data).then_some(number)));
    }
    let (result, (fd, began)) = (event.outcome?.result, calls.remove(&task)?);
    let event = began.or(event.facts().any(|fact| matches!(fact, Fact::Copied(_))).then_some(number))?;
    Some((fd, Send { event, length: result.try_into().ok().filter(|length| *length > 0)?, ..Send::default() }))
}

/// The source that fills a spool from whole recordings, one after another.
pub struct SpoolFiller<'a> {
    spool: &'a mut Spool,
    sources: &'a [Source<'a>],
    recording: usize,
    number: u64,
    reader: Option<Reader<Log>>,
}

impl<'a> SpoolFiller<'a> {
    pub fn new(spool: &'a mut Spool, sources: &'a [Source<'a>]) -> Self {
        Self { spool, sources, recording: 0, number: 0, reader: None }
    }
}

impl EventSource for SpoolFiller<'_> {
    fn recordings(&self) -> usize {
        self.sources.len()
    }

    fn next_item(&mut self) -> Result<Item> {
        let Some(source) = self.sources.get(self.recording) else { return Ok(Item::End) };
        let Some(reader) = &mut self.reader else {
            return Ok(Item::Header(self.reader.insert(source.read()?).header().clone()));
        };
        let Some(event) = reader.next_event()? else {
            (self.recording, self.number, self.reader) = (self.recording + 1, 0, None);
            return self.next_item();
        };
        self.number += 1;
        let send = self.spool.send_of(self.recording, self.number);
        Ok(Item::Event(SourceEvent { recording: self.recording, number: self.number, event, send }))
    }

    fn sent(&mut self, send: usize, bytes: &[u8]) -> Result<()> {
        self.spool.fill(send, bytes)
    }
}
