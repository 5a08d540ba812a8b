//! Replaying several recordings at once, for the sake of what they send.

use cordon_log::export::{Cue, Line, Script};
use cordon_log::schema::{Act, Amend, Begin, Event, Map, Resize, Spawn};
use cordon_monitor::Result;

use super::feed::{LOT, Source};
use super::{Numbered, check_header, damaged};

pub struct Prompter<'a> {
    script: &'a mut dyn Script,
    lines: u64,
    ended: bool,
}

impl<'a> Prompter<'a> {
    pub fn new(script: &'a mut dyn Script) -> Self {
        Self { script, lines: 0, ended: false }
    }
}

impl Source for Prompter<'_> {
    fn take(&mut self, wait: bool) -> Result<Option<Vec<Numbered>>> {
        let (mut lot, mut lot_weight) = (Vec::new(), 0);
        while lot_weight < LOT && !self.ended {
            match self.script.next_cue()? {
                Cue::Header(header) => check_header(&header)?,
                Cue::Line(Line { event: Event { stream: 0, .. }, .. }) => {}
                Cue::Line(Line { recording, number, mut event, send }) => {
                    set_apart(&mut event, recording as u32, self.script.recordings() as u32)?;
                    let weight = event.weight();
                    (self.lines, lot_weight) = (self.lines + 1, lot_weight + weight);
                    lot.push(Numbered { order: self.lines, number, weight, event, send });
                }
                // All that came before is over, so nothing else will be sent.
                Cue::Wait if wait && lot.is_empty() => return Err(damaged("it leaves out data that nothing sends")),
                Cue::Wait => break,
                Cue::End => self.ended = true,
            }
        }
        Ok(Some(lot).filter(|lot| !lot.is_empty()))
    }

    fn has_ended(&self) -> bool {
        self.ended
    }

    fn sent(&mut self, send: usize, bytes: &[u8]) -> Result<()> {
        Ok(self.script.sent(send, bytes)?)
    }
}

/// Gives an event's streams and shared objects numbers that no other recording's have. Zero still means none.
fn set_apart(event: &mut Event, recording: u32, recordings: u32) -> Result<()> {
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
