//! Getting the bytes that a run moved: from the log where it has them, and otherwise by replay.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use cordon_abi::{Memory, Region};
use cordon_base::{Context, Result};
use cordon_log::schema::{Copied, Data, Event, Fact, Original};
use cordon_log::{Hash, damaged};
use cordon_replay::{CompletedCall, Options, ReplayHooks, Scope};
use cordon_witness::{Message, each_buffer};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::investigation::{Investigation, WorkMeter};
use crate::witnesses::replay;

/// Files are copied in pieces of this size.
const PIECE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// What the call that ends in this event sent or received.
    Call(u64),
    /// The data in one of an event's notes.
    Note { event: u64, index: usize },
    /// A shared object as it stood after an event.
    Object { object: u32, event: u64 },
    /// From this offset on, in a file of what has been read from a machine's disk.
    Spooled(u64),
}

/// Asks that `length` bytes, after the first `skip` of a source, be put at `offset` of a target.
#[derive(Clone, Copy, Debug)]
pub struct ByteRequest {
    pub skip: u64,
    pub length: u64,
    pub target: usize,
    pub offset: u64,
}

/// Takes bytes for an offset of a target. What it is not given is zero.
pub type Deliver<'a> = &'a mut dyn FnMut(usize, u64, &[u8]) -> io::Result<()>;

#[derive(Default)]
pub struct ByteRequests<'a> {
    spool: Option<&'a File>,
    spooled: BTreeMap<u64, Vec<ByteRequest>>,
    calls: HashMap<u64, Vec<ByteRequest>>,
    notes: BTreeMap<(u64, usize), Vec<ByteRequest>>,
    objects: HashMap<u32, Vec<ByteRequest>>,
    /// The last event that must be replayed.
    until: Option<u64>,
}

impl<'a> ByteRequests<'a> {
    pub fn new(spool: Option<&'a File>) -> Self {
        Self { spool, ..Self::default() }
    }

    pub fn add(&mut self, source: Source, request: ByteRequest) {
        let (requests, replayed) = match source {
            Source::Call(event) => (self.calls.entry(event).or_default(), Some(event)),
            Source::Note { event, index } => (self.notes.entry((event, index)).or_default(), None),
            Source::Object { object, event } => (self.objects.entry(object).or_default(), Some(event)),
            Source::Spooled(start) => (self.spooled.entry(start).or_default(), None),
        };
        requests.push(request);
        self.until = self.until.max(replayed);
    }

    /// Fills the requests, in no fixed sequence. `place` names the targets in errors.
    pub fn fill(self, investigation: Investigation, place: &Path, deliver: Deliver) -> Result<()> {
        self.copy_notes(investigation, place, deliver)?;
        if let Some(spool) = self.spool {
            let mut spooled = self.spooled.iter();
            spooled
                .try_for_each(|(start, requests)| copy_out(requests, spool, *start, deliver))
                .cannot_at("write to", place)?;
        }
        let Some(until) = self.until else { return Ok(()) };
        let options = Options { limits: investigation.limits, scope: Scope::All, until: Some(until) };
        match replay(
            investigation.recording,
            options,
            None,
            &mut Collector { requests: &self, investigation, until, deliver },
        ) {
            Err(cordon_monitor::Error::Output(cause)) => Err(cause).cannot_at("write to", place),
            replayed => Ok(replayed.map(drop)?),
        }
    }

    fn copy_notes(&self, investigation: Investigation, place: &Path, deliver: Deliver) -> Result<()> {
        let last = self.notes.last_key_value().map_or(0, |((event, _), _)| *event);
        let (mut meter, mut checked) = (WorkMeter::new(investigation, "copying stored files", last), HashSet::new());
        for (number, event) in (1..=last).zip(investigation.recording.read()?) {
            let event = event?;
            meter.step(number)?;
            for ((_, index), requests) in self.notes.range((number, 0)..=(number, usize::MAX)) {
                let Some(data) = data_in(&event, *index) else { continue };
                if data.content.is_empty() {
                    share_out(requests, 0, &data.bytes, deliver).cannot_at("write to", place)?;
                    continue;
                }
                let (store, hash) = (&investigation.recording.store, Hash::from_field(&data.content)?);
                let file = if checked.insert(hash) { store.open_checked(hash) } else { store.open(hash) }?;
                if data.offset.saturating_add(data.length) > store.size(hash)? {
                    return Err(damaged("an event reaches past the end of stored content"));
                }
                copy_out(requests, &file, data.offset, deliver).cannot_at("write to", place)?;
            }
        }
        Ok(())
    }
}

fn data_in(event: &Event, index: usize) -> Option<&Data> {
    match event.notes.get(index)?.fact.as_ref()? {
        Fact::Original(Original { data, .. }) | Fact::Copied(Copied { data, .. }) => Some(data),
        _ => None,
    }
}

/// Gives each request its part of the bytes at `position` of their source.
fn share_out(requests: &[ByteRequest], position: u64, bytes: &[u8], deliver: Deliver) -> io::Result<()> {
    for ByteRequest { skip, length, target, offset } in requests {
        let start = position.max(*skip);
        let end = (position + bytes.len() as u64).min(skip.saturating_add(*length));
        if start < end {
            deliver(*target, offset + (start - skip), &bytes[(start - position) as usize..(end - position) as usize])?;
        }
    }
    Ok(())
}

/// Fills requests for a source that starts at `base` of a file, and leaves out its holes.
fn copy_out(requests: &[ByteRequest], file: &File, base: u64, deliver: Deliver) -> io::Result<()> {
    for request in requests {
        let mut at = base.saturating_add(request.skip);
        let end = at.saturating_add(request.length).min(file.metadata()?.len());
        while at < end
            && let Some(start) = next_data(file, at)?.filter(|start| *start < end)
        {
            let mut bytes = vec![0; PIECE.min(end - start) as usize];
            file.read_exact_at(&mut bytes, start)?;
            share_out(&[*request], start - base, &bytes, deliver)?;
            at = start + bytes.len() as u64;
        }
    }
    Ok(())
}

/// Where the first byte from `offset` on is that lies in no hole.
fn next_data(file: &File, offset: u64) -> io::Result<Option<u64>> {
    match seek(file, SeekFrom::Data(offset)) {
        Err(Errno::NXIO) => Ok(None),
        found => Ok(Some(found?)),
    }
}

struct Collector<'a, 'b> {
    requests: &'a ByteRequests<'a>,
    investigation: Investigation<'a>,
    until: u64,
    deliver: Deliver<'b>,
}

impl ReplayHooks for Collector<'_, '_> {
    fn wants_call(&self, number: u64, _: &Event) -> bool {
        self.requests.calls.contains_key(&number)
    }

    fn on_call(
        &mut self,
        CompletedCall { event, number, call: (call, args), memory }: CompletedCall,
    ) -> io::Result<()> {
        let (requests, mut position, mut outcome) = (&self.requests.calls[&number], 0, Ok(()));
        let wanted = requests.iter().map(|request| request.skip.saturating_add(request.length)).max().unwrap_or(0);
        let result = event.outcome.map_or(0, |it| it.result);
        each_buffer(Message { number: call, args, result }, memory, &mut |region| {
            memory.scan(Region { length: region.length.min(wanted - position), ..region }, &mut |piece| {
                if outcome.is_ok() {
                    outcome = share_out(requests, position, piece, self.deliver);
                }
                position += piece.len() as u64;
                outcome.is_ok()
            });
        });
        outcome
    }

    fn on_shared_object(&mut self, object: u32, content: &File) -> io::Result<()> {
        self.requests.objects.get(&object).map_or(Ok(()), |requests| copy_out(requests, content, 0, self.deliver))
    }

    fn on_progress(&mut self, events: u64) {
        self.investigation.progress.show("replaying", events, self.until);
    }
}
