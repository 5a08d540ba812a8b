//! What a cue does once its stretch is over: an event's actions, or the processes of a checkpoint.

use std::rc::Rc;

use cordon_abi::{Shape, input_checksum, row};
use cordon_log::schema::{Act, Event, Part};
use cordon_monitor::Result;
use cordon_tracee::Doing;

use super::machine::{Actor, Machine, diverged, no_process};
use super::script::Cue;
use super::snapshot::{bury, overwrite};
use super::stretch::Hints;
use super::view::Image;
use crate::damaged;
use crate::lane::check_amount;
use crate::mismatch::name;
use crate::player::Venue;
use crate::process::Paused;

impl Machine {
    /// Takes the outcome and the actions of the cue whose stretch is over.
    pub(super) fn conclude(&mut self) -> Result<()> {
        let script = Rc::clone(&self.script);
        if let Some(cue) = script.cues.get(self.state.place) {
            let made = if cue.restores.is_empty() { self.act(cue)? } else { restore(cue, &mut self.venue)? };
            for (stream, paused) in made.into_iter().filter(|(stream, _)| script.streams.contains(stream)) {
                if self.state.actors.insert(stream, Actor::new(paused)).is_some() {
                    return Err(damaged("two processes have one stream"));
                }
            }
            if self.state.place + 1 == script.first() {
                let stream = script.focus(script.first());
                self.image = Image::of(cue, stream, &self.state.actors.get(&stream).ok_or_else(no_process)?.paused);
            }
            if cue.is_last {
                self.state.actors.remove(&cue.event.stream);
            }
            bury(&mut self.venue.supplies.meter)?;
        }
        (self.state.place, self.state.has_begun, self.state.hints) = (self.state.place + 1, false, Hints::default());
        Ok(())
    }

    /// Returns the processes that the event forks.
    fn act(&mut self, cue: &Cue) -> Result<Vec<(u32, Paused)>> {
        let Event { stream, task, outcome, .. } = cue.event;
        if let Some(Act::Begin(begin)) = cue.event.acts().next() {
            let paused = Paused::empty(&mut self.venue, stream, (task, task), &begin.program)?;
            self.state.actors.insert(stream, Actor::new(paused));
        }
        let supplies = &mut self.venue.supplies;
        // An earlier snapshot may still need the object, so only its memory goes.
        for act in cue.event.acts() {
            if let Some(file) = if let Act::Release(object) = act { supplies.objects().get(object) } else { None } {
                overwrite(file, None).doing("release shared memory")?;
            }
        }
        let mut acts = cue.event.acts().filter(|act| !matches!(act, Act::Release(_))).peekable();
        if outcome.is_none() && acts.peek().is_none() {
            return Ok(Vec::new());
        }

        let paused = &mut self.state.actors.get_mut(&stream).ok_or_else(no_process)?.paused;
        paused.switch_to(task)?;
        let (number, args) = paused.process.thread()?.call.unwrap_or_default();
        if let Some(outcome) = outcome {
            paused.stopped.registers.return_from(number, outcome.result);
        }
        let forked = acts.filter_map(|act| paused.apply(act, supplies).transpose()).collect::<Result<_>>()?;
        if let Some(outcome) = outcome {
            let shape = row(number).and_then(|row| row.shape(&args).ok()).unwrap_or(Shape::PLAIN);
            check_amount(&shape, &args, outcome.result, &paused.process.memory)?;
            if input_checksum(&shape, &args, outcome.result, &paused.process.memory) != outcome.checksum {
                return Err(diverged(
                    cue,
                    paused,
                    format!("it gave {} other data than it did when recorded", name(number)),
                ));
            }
        }
        Ok(forked)
    }
}

/// Makes the checkpoint's shared objects, and a process for each stream that the cue restores.
fn restore(cue: &Cue, venue: &mut Venue) -> Result<Vec<(u32, Paused)>> {
    let (mut restored, mut is_wanted) = (Vec::<(u32, Paused)>::new(), false);
    for part in cue.event.parts() {
        let process = restored.last_mut().filter(|_| is_wanted).map(|(_, paused)| paused);
        match (part, process) {
            (Part::Space(space), _) => {
                is_wanted = cue.restores.contains(&space.stream);
                if is_wanted {
                    restored.push((space.stream, Paused::empty(venue, space.stream, (0, 0), &space.program)?));
                }
            }
            (Part::Task(task), Some(paused)) => paused.revive(task)?,
            (Part::Action(action), process) => match (&action.act, process) {
                (Some(Act::Resize(it)), _) => venue.supplies.resize(it.object, it.size)?,
                (Some(Act::Amend(it)), _) => venue.supplies.amend(it.object, it.offset, &it.data)?,
                (Some(act @ (Act::Map(_) | Act::Advise(_) | Act::Write(_) | Act::StackLimit(_))), Some(paused)) => {
                    paused.apply(act, &mut venue.supplies)?;
                }
                (_, Some(_)) => return Err(damaged("a checkpoint holds an action that none can")),
                (_, None) => {}
            },
            _ => {}
        }
    }
    Ok(restored)
}
