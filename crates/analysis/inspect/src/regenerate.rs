//! Getting the bytes that a run moved: from the log where it has them, and otherwise by replay.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use cordon_abi::{Args, MMSGHDR, MSGHDR, Memory, Region, inputs, nr, row};
use cordon_base::{Context, Result};
use cordon_log::schema::{Copied, Data, Event, Fact, Original};
use cordon_log::{Hash, damaged};
use cordon_replay::{CompletedCall, Options, ReplayHooks, Scope, replay};
use rustix::fs::{SeekFrom, seek};

use crate::Case;
use crate::case::Pace;

/// Files are copied in pieces of this size.
const PIECE: u64 = 1 << 20;
/// The kernel's limit on the messages in one call.
const MOST_MESSAGES: u64 = 1024;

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
pub struct Order {
    pub skip: u64,
    pub length: u64,
    pub target: usize,
    pub offset: u64,
}

/// Takes bytes for an offset of a target. What it is not given is zero.
pub type Deliver<'a> = &'a mut dyn FnMut(usize, u64, &[u8]) -> io::Result<()>;

#[derive(Default)]
pub struct Orders<'a> {
    spool: Option<&'a File>,
    spooled: BTreeMap<u64, Vec<Order>>,
    calls: HashMap<u64, Vec<Order>>,
    notes: BTreeMap<(u64, usize), Vec<Order>>,
    objects: HashMap<u32, Vec<Order>>,
    /// The last event that must be replayed.
    until: Option<u64>,
}

impl<'a> Orders<'a> {
    pub fn new(spool: Option<&'a File>) -> Self {
        Self { spool, ..Self::default() }
    }

    pub fn add(&mut self, source: Source, order: Order) {
        let (orders, replayed) = match source {
            Source::Call(event) => (self.calls.entry(event).or_default(), Some(event)),
            Source::Note { event, index } => (self.notes.entry((event, index)).or_default(), None),
            Source::Object { object, event } => (self.objects.entry(object).or_default(), Some(event)),
            Source::Spooled(start) => (self.spooled.entry(start).or_default(), None),
        };
        orders.push(order);
        self.until = self.until.max(replayed);
    }

    /// Fills the orders, in no fixed sequence. `place` names the targets in errors.
    pub fn fill(self, case: Case, place: &Path, deliver: Deliver) -> Result<()> {
        self.copy_notes(case, place, deliver)?;
        if let Some(spool) = self.spool {
            let mut spooled = self.spooled.iter();
            spooled
                .try_for_each(|(start, orders)| copy_out(orders, spool, *start, deliver))
                .cannot_at("write to", place)?;
        }
        let Some(until) = self.until else { return Ok(()) };
        let options = Options { limits: case.limits, scope: Scope::All, until: Some(until) };
        match replay(case.recording, options, &mut Collector { orders: &self, case, until, deliver }) {
            Err(cordon_monitor::Error::Output(cause)) => Err(cause).cannot_at("write to", place),
            replayed => Ok(replayed.map(drop)?),
        }
    }

    fn copy_notes(&self, case: Case, place: &Path, deliver: Deliver) -> Result<()> {
        let last = self.notes.last_key_value().map_or(0, |((event, _), _)| *event);
        let (mut pace, mut checked) = (Pace::new(case, "copying stored files", last), std::collections::HashSet::new());
        for (number, event) in (1..=last).zip(case.recording.read()?) {
            let event = event?;
            pace.step(number)?;
            for ((_, index), orders) in self.notes.range((number, 0)..=(number, usize::MAX)) {
                let Some(data) = data_in(&event, *index) else { continue };
                if data.content.is_empty() {
                    share_out(orders, 0, &data.bytes, deliver).cannot_at("write to", place)?;
                    continue;
                }
                let (store, hash) = (&case.recording.store, Hash::from_field(&data.content)?);
                let file = if checked.insert(hash) { store.open_checked(hash) } else { store.open(hash) }?;
                if data.offset.saturating_add(data.length) > store.size(hash)? {
                    return Err(damaged("an event reaches past the end of stored content"));
                }
                copy_out(orders, &file, data.offset, deliver).cannot_at("write to", place)?;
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

/// Gives each order its part of the bytes at `position` of their source.
fn share_out(orders: &[Order], position: u64, bytes: &[u8], deliver: Deliver) -> io::Result<()> {
    for Order { skip, length, target, offset } in orders {
        let start = position.max(*skip);
        let end = (position + bytes.len() as u64).min(skip.saturating_add(*length));
        if start < end {
            deliver(*target, offset + (start - skip), &bytes[(start - position) as usize..(end - position) as usize])?;
        }
    }
    Ok(())
}

/// Fills orders for a source that starts at `base` of a file, and leaves out its holes.
fn copy_out(orders: &[Order], file: &File, base: u64, deliver: Deliver) -> io::Result<()> {
    for order in orders {
        let mut at = base.saturating_add(order.skip);
        let end = at.saturating_add(order.length).min(file.metadata()?.len());
        while let Some(start) = seek(file, SeekFrom::Data(at)).ok().filter(|start| *start < end) {
            let mut bytes = vec![0; PIECE.min(end - start) as usize];
            file.read_exact_at(&mut bytes, start)?;
            share_out(&[*order], start - base, &bytes, deliver)?;
            at = start + bytes.len() as u64;
        }
    }
    Ok(())
}

struct Collector<'a, 'b> {
    orders: &'a Orders<'a>,
    case: Case<'a>,
    until: u64,
    deliver: Deliver<'b>,
}

impl ReplayHooks for Collector<'_, '_> {
    fn on_output(&mut self, _: u32, _: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn wants_call(&self, number: u64, _: &Event) -> bool {
        self.orders.calls.contains_key(&number)
    }

    fn on_call(
        &mut self,
        CompletedCall { event, number, call: (call, args), memory }: CompletedCall,
    ) -> io::Result<()> {
        let (orders, mut position, mut outcome) = (&self.orders.calls[&number], 0, Ok(()));
        let wanted = orders.iter().map(|order| order.skip.saturating_add(order.length)).max().unwrap_or(0);
        each_buffer(call, args, event.outcome.map_or(0, |it| it.result), memory, &mut |region| {
            memory.scan(Region { length: region.length.min(wanted - position), ..region }, &mut |piece| {
                if outcome.is_ok() {
                    outcome = share_out(orders, position, piece, self.deliver);
                }
                position += piece.len() as u64;
                outcome.is_ok()
            });
        });
        outcome
    }

    fn on_shared_object(&mut self, object: u32, content: &File) -> io::Result<()> {
        self.orders.objects.get(&object).map_or(Ok(()), |orders| copy_out(orders, content, 0, self.deliver))
    }

    fn on_progress(&mut self, events: u64) {
        self.case.progress.show("replaying", events, self.until);
    }
}

/// Visits the memory that holds the data of a call which has ended. One that receives lays it out as its twin that sends.
fn each_buffer(call: u32, args: Args, result: i64, memory: &impl Memory, visit: &mut dyn FnMut(Region)) {
    let twin = match call {
        nr::read | nr::pread64 | nr::recvfrom => nr::write,
        nr::readv | nr::preadv | nr::preadv2 => nr::writev,
        nr::recvmsg => nr::sendmsg,
        nr::sendmmsg | nr::recvmmsg => {
            for header in (0..MOST_MESSAGES.min(result as u64)).map(|index| args[1].wrapping_add(index * MMSGHDR)) {
                let length = memory.number(header.wrapping_add(MSGHDR), 4);
                each_buffer(nr::sendmsg, [0, header, 0, 0, 0, 0], length as i64, memory, visit);
            }
            return;
        }
        sends => sends,
    };
    if let Some(Ok(shape)) = row(twin).map(|row| row.shape(&args)) {
        inputs(&shape, &args, result, memory, &mut |_, region| visit(region));
    }
}
