//! What a process last read.

use std::collections::{HashMap, VecDeque};

use cordon_abi::{Role, nr, row};
use cordon_log::schema::{Act, Call, Data, Descriptor, Event, Fact, FileKind, Part, Point, Write};
use cordon_replay::debugger::Entry;

use crate::error::Result;
use crate::timeline::Timeline;

const MOST_INPUTS: usize = 4;
const MOST_BYTES: usize = 1024;
/// How many reads are remembered, since the latest may yet turn out to be the loader's.
const MOST_READS: usize = 256;

/// One call that gave the process data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    pub event: u64,
    pub call: &'static str,
    pub descriptor: u32,
    /// What that named: a path, or a word such as `socket`. It is the program's to choose.
    pub source: String,
    /// How much was read, and the start of it.
    pub length: u64,
    pub bytes: Vec<u8>,
}

struct Read<'a> {
    entry: &'a Entry,
    call: &'a Call,
    descriptor: u32,
    source: Source,
}

#[derive(Clone, Default)]
struct Source {
    name: String,
    /// The event that told of it, which tells two uses of one descriptor apart.
    since: u64,
}

#[derive(Default)]
struct Reading<'a> {
    sources: HashMap<u32, Source>,
    /// Each task's latest call.
    calls: HashMap<u32, &'a Call>,
    reads: VecDeque<Read<'a>>,
}

/// The last inputs in the events before the index `end`, oldest first.
pub fn last(timeline: &Timeline, end: usize) -> Result<Vec<Input>> {
    let (slice, mut reading) = (timeline.slice(), Reading::default());
    for (index, entry) in slice.entries.iter().enumerate().take(end) {
        let stream = slice.focus(index);
        if entry.restores.contains(&stream) {
            reading.restore(entry, stream);
        } else if entry.event.stream == stream {
            reading.follow(entry);
        }
    }
    let view = timeline.view()?;
    let input = |Read { entry, call, descriptor, source }: Read| {
        let length = entry.event.outcome.map_or(0, |outcome| outcome.result as u64);
        let mut bytes = Vec::new();
        for data in data_of(&entry.event, call) {
            bytes.extend(view.start_of(data, MOST_BYTES - bytes.len())?);
        }
        Ok(Input {
            event: entry.number,
            call: row(call.number).map_or("?", |row| row.name),
            descriptor,
            source: source.name,
            length,
            bytes,
        })
    };
    let older = reading.reads.len().saturating_sub(MOST_INPUTS);
    reading.reads.into_iter().skip(older).map(input).collect()
}

pub fn call_of(event: &Event) -> Option<&Call> {
    if let Some(Point::Call(call)) = &event.point { Some(call) } else { None }
}

/// The writes of an event that hold what its call read, and not an address or a header.
fn data_of<'a>(event: &'a Event, call: &Call) -> Vec<&'a Data> {
    let writes =
        Vec::from_iter(event.acts().filter_map(|act| if let Act::Write(write) = act { Some(write) } else { None }));
    if let Some(direct) =
        writes.iter().find(|write| Some(&write.address) == call.args.get(1)).filter(|_| !is_scattered(call))
    {
        return vec![&direct.data];
    }
    // The pieces of a vector come in a row, and add up to the result.
    let length = event.outcome.map_or(0, |outcome| outcome.result as u64);
    let run = |start: usize| {
        let mut sum = 0u64;
        let completes = |write: &&Write| {
            sum = sum.saturating_add(write.data.len());
            sum == length
        };
        writes[start..].iter().position(completes).map(|last| &writes[start..=start + last])
    };
    (0..writes.len().min(8)).find_map(run).unwrap_or(&writes).iter().map(|write| &write.data).collect()
}

fn is_scattered(call: &Call) -> bool {
    !matches!(call.number, nr::read | nr::pread64 | nr::recvfrom)
}

impl<'a> Reading<'a> {
    fn restore(&mut self, entry: &'a Entry, stream: u32) {
        let mut is_own = false;
        for part in entry.event.parts() {
            match part {
                Part::Space(space) => is_own = space.stream == stream,
                Part::Descriptor(descriptor) if is_own => self.name(descriptor, None, entry.number),
                Part::Task(saved) if is_own => self.calls.extend(saved.call.as_ref().map(|call| (saved.task, call))),
                _ => {}
            }
        }
    }

    fn name(&mut self, descriptor: &Descriptor, given: Option<&Vec<u8>>, since: u64) {
        let name = match (descriptor.kind(), Some(&descriptor.path).filter(|path| !path.is_empty()).or(given)) {
            (FileKind::Pipe, path) if path.is_none_or(|path| path.starts_with(b"pipe:")) => "pipe".into(),
            (FileKind::Socket, _) => "socket".into(),
            (_, path) => String::from_utf8_lossy(path.map_or(&b"file"[..], |path| path)).into_owned(),
        };
        self.sources.insert(descriptor.number, Source { name, since });
    }

    fn follow(&mut self, entry: &'a Entry) {
        let event = &entry.event;
        let given = event.facts().find_map(|fact| if let Fact::Path(path) = fact { Some(path) } else { None });
        for fact in event.facts() {
            if let Fact::Descriptor(descriptor) = fact {
                self.name(descriptor, given, entry.number);
            }
        }
        self.calls.extend(call_of(event).map(|call| (event.task, call)));
        let (Some(call), Some(outcome)) = (self.calls.get(&event.task).copied(), event.outcome) else { return };
        let args = std::array::from_fn(|index| call.args.get(index).copied().unwrap_or(0));
        let source = |descriptor: u32| self.sources.get(&descriptor).cloned();
        if call.number == nr::mmap
            && args[2] as i32 & libc::PROT_EXEC != 0
            && let Some(library) = source(args[4] as u32)
        {
            self.reads.retain(|read| (read.descriptor, read.source.since) != (args[4] as u32, library.since));
        }
        let shape = row(call.number).and_then(|row| row.shape(&args).ok());
        if let Some(descriptor) =
            shape.filter(|it| it.position(Role::Sink).is_none()).and_then(|it| it.arg(Role::Source, &args))
            && outcome.result > 0
            && event.acts().any(|act| matches!(act, Act::Write(_)))
        {
            let descriptor = descriptor as u32;
            let source =
                source(descriptor).unwrap_or_else(|| Source { name: format!("descriptor {descriptor}"), since: 0 });
            self.reads.drain(..self.reads.len().saturating_sub(MOST_READS));
            self.reads.push_back(Read { entry, call, descriptor, source });
        }
    }
}
