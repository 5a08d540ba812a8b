//! Building processes from a checkpoint in the log.

use cordon_log::schema::{Act, Part};

use super::script::Cue;
use crate::Result;
use crate::replay::damaged;
use crate::replay::player::Venue;
use crate::replay::process::Paused;

/// Makes the checkpoint's shared objects, and a process for each stream that the cue restores.
pub fn restore(cue: &Cue, venue: &mut Venue) -> Result<Vec<(u32, Paused)>> {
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
