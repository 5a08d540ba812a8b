//! A machine's recording, read through once and laid out by segment.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use cordon_base::{Context, Diagnostic, Result};
use cordon_log::schema::machine::{Close, Open, Origin, Position, Step};
use cordon_log::schema::{Header, Seal};
use cordon_log::{Hash, Recording};

use crate::qemu::LOG_HEADER;
use crate::sparse;

/// The most pieces that a recording's states may have in all, which bounds the memory that they take.
const MOST_PIECES: usize = 1 << 24;

pub struct Script {
    pub(crate) recording: Recording,
    pub header: Header,
    pub segments: Vec<Segment>,
    pub events: u64,
    pub seal: Option<Seal>,
    pub head: Hash,
    /// Events' numbers, each with a position by which it and all before it are over.
    marks: Vec<(u64, Position)>,
    /// QEMU's logs, one after another.
    inputs: File,
}

pub struct Segment {
    pub open: Open,
    /// The number of the event that opens it.
    pub event: u64,
    /// `None` if the recording stops short.
    pub close: Option<Close>,
    inputs: Range<u64>,
}

impl Script {
    pub fn read(recording: &Recording) -> Result<Self> {
        let mut reader = recording.read()?;
        let mut script = Self {
            recording: recording.clone(),
            header: reader.header().clone(),
            segments: Vec::new(),
            events: 0,
            seal: None,
            head: reader.head(),
            marks: Vec::new(),
            inputs: scratch_file(recording)?,
        };
        let mut pieces = 0;
        while let Some(event) = reader.next_event()? {
            script.events += 1;
            pieces += event.contents().count();
            if pieces > MOST_PIECES {
                return Err(damaged("it names more stored content than the format allows"));
            }
            event.machine_step().map_or(Ok(()), |step| script.add(step))?;
        }
        (script.seal, script.head) = (reader.seal().cloned(), reader.head());
        if script.seal.is_some() && script.segments.last().is_none_or(|last| last.close.is_none()) {
            return Err(damaged("it is sealed in the middle of a segment"));
        }
        Ok(script)
    }

    fn add(&mut self, step: &Step) -> Result<()> {
        let end = self.segments.last().map_or(0, |last| last.inputs.end);
        let instructions = match (step, self.segments.last_mut().filter(|last| last.close.is_none())) {
            (Step::Open(open), None) => {
                let previous = self.segments.last().and_then(|last| last.close.as_ref());
                let follows =
                    |close: &Close| close.instructions == open.instructions && close.ram == sparse::hash(&open.ram).0;
                if open.origin() == Origin::Continued && !previous.is_some_and(follows) {
                    return Err(damaged("a segment does not start where the one before ended"));
                }
                self.segments.push(Segment {
                    open: (**open).clone(),
                    event: self.events,
                    close: None,
                    inputs: end..end,
                });
                open.instructions
            }
            (Step::Advance(advance), Some(segment)) => {
                self.inputs.write_all(&advance.inputs).cannot("write a temporary file")?;
                segment.inputs.end += advance.inputs.len() as u64;
                advance.instructions
            }
            (Step::Close(close), Some(segment)) => segment.close.insert(close.clone()).instructions,
            (Step::Open(_) | Step::Advance(_) | Step::Close(_), _) => return Err(damaged("its segments overlap")),
            _ => return Ok(()),
        };
        self.marks.push((self.events, Position { segment: self.segments.len() - 1, instructions }));
        Ok(())
    }

    /// The first known position at which an event is over.
    pub fn position_of(&self, event: u64) -> Result<Position> {
        let mark = self.marks.get(self.marks.partition_point(|(number, _)| *number < event)).or(self.marks.last());
        mark.map(|(_, position)| *position).filter(|_| (1..=self.events).contains(&event)).ok_or_else(|| {
            Diagnostic::new(
                format_args!("there is no event {event}"),
                format_args!("the recording has events 1 to {}", self.events),
            )
        })
    }

    /// The first event that is known to come at or after a position.
    pub fn event_at(&self, position: Position) -> u64 {
        self.marks.iter().find(|(_, at)| *at >= position).map_or(self.events, |(event, _)| *event)
    }

    /// A segment's log as a file of its own, and the header of that.
    pub(crate) fn log_of(&self, index: usize) -> Result<(File, Vec<u8>)> {
        let (range, mut log, mut header) = (&self.segments[index].inputs, self.scratch_file()?, vec![0; LOG_HEADER]);
        let mut copy = || {
            (&self.inputs).seek(SeekFrom::Start(range.start))?;
            io::copy(&mut (&self.inputs).take(range.end - range.start), &mut log)?;
            log.read_at(&mut header, 0)
        };
        copy().cannot("write a temporary file").map(|_| (log, header))
    }

    /// An empty file with no name, on the disk that holds the recording.
    pub fn scratch_file(&self) -> Result<File> {
        scratch_file(&self.recording)
    }
}

fn scratch_file(recording: &Recording) -> Result<File> {
    tempfile::tempfile_in(recording.log.with_file_name("")).cannot("make a temporary file")
}

fn damaged(what: &str) -> Diagnostic {
    cordon_log::damaged(what)
}
