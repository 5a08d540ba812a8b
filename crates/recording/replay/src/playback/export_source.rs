//! Replaying several recordings at once, for the sake of what they send.

use cordon_log::export::{EventSource, Item, SourceEvent};
use cordon_log::schema::{Act, Amend, Begin, Event, Map, Resize, Spawn};
use cordon_monitor::Result;

use super::source::{CHUNK_BYTES, Queued, Source};
use crate::engine::check_needs;
use crate::error::damaged;

pub struct ExportSource<'a> {
    events: &'a mut dyn EventSource,
    taken: u64,
    has_ended: bool,
}

impl<'a> ExportSource<'a> {
    pub fn new(events: &'a mut dyn EventSource) -> Self {
        Self { events, taken: 0, has_ended: false }
    }
}

impl Source for ExportSource<'_> {
    fn take(&mut self, wait: bool) -> Result<Option<Vec<Queued>>> {
        let (mut chunk, mut weight) = (Vec::new(), 0);
        while weight < CHUNK_BYTES && !self.has_ended {
            match self.events.next_item()? {
                // An export may hold a machine too. Its events have no point, so they give replay nothing to do.
                Item::Header(header) => check_needs(&header)?,
                Item::Event(SourceEvent { event: Event { stream: 0, .. }, .. }) => {}
                Item::Event(SourceEvent { recording, number, mut event, send }) => {
                    renumber(&mut event, recording as u32, self.events.recordings() as u32)?;
                    self.taken += 1;
                    let queued = Queued { send, ..Queued::new(self.taken, number, event) };
                    weight += queued.weight;
                    chunk.push(queued);
                }
                // All that came before is over, so nothing else will be sent.
                Item::Wait if wait && chunk.is_empty() => return Err(damaged("it leaves out data that nothing sends")),
                Item::Wait => break,
                Item::End => self.has_ended = true,
            }
        }
        Ok(Some(chunk).filter(|chunk| !chunk.is_empty()))
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn sent(&mut self, send: usize, bytes: &[u8]) -> Result<()> {
        Ok(self.events.sent(send, bytes)?)
    }
}

/// Gives an event's streams and shared objects numbers that no other recording's have. Zero still means none.
fn renumber(event: &mut Event, recording: u32, recordings: u32) -> Result<()> {
    let in_actions = event.actions.iter_mut().filter_map(|action| match action.act.as_mut()? {
        Act::Spawn(Spawn { stream: id, .. }) | Act::Begin(Begin { from: id, .. }) => Some(id),
        Act::Map(Map { object, .. }) | Act::Resize(Resize { object, .. }) => Some(object),
        Act::Amend(Amend { object, .. }) | Act::Release(object) => Some(object),
        _ => None,
    });
    for id in in_actions.chain(&mut event.after).chain([&mut event.stream]).filter(|id| **id != 0) {
        let apart = id.checked_mul(recordings).and_then(|id| id.checked_add(recording));
        *id = apart.ok_or_else(|| damaged("it has more processes than can be replayed together"))?;
    }
    Ok(())
}
