//! Making processes from a checkpoint.

use cordon_log::schema::{Act, Event, Part};
use cordon_monitor::Result;

use super::environment::Environment;
use super::process::Paused;
use crate::error::damaged;

/// Fills the checkpoint's shared objects, and returns a process for each of `streams` that it holds. Any other process
/// that maps those objects must be stopped, at the checkpoint's place in the log.
pub fn restore(checkpoint: &Event, streams: &[u32], environment: &mut Environment) -> Result<Vec<(u32, Paused)>> {
    let mut restored = Vec::<(u32, Paused)>::new();
    // A space's own parts follow it.
    let mut is_wanted = false;
    for part in checkpoint.parts() {
        let process = restored.last_mut().filter(|_| is_wanted).map(|(_, paused)| paused);
        let resources = &mut environment.resources;
        match (part, process) {
            (Part::Space(space), _) => {
                is_wanted = streams.contains(&space.stream);
                if is_wanted {
                    restored.push((space.stream, environment.spawn(space.stream, Paused::NO_TASK, &space.program)?));
                }
            }
            (Part::Task(task), Some(paused)) => paused.restore_task(task)?,
            (Part::Action(action), process) => match (&action.act, process) {
                (Some(Act::Resize(it)), _) => {
                    resources.resize(it.object, it.size)?;
                    // A checkpoint leaves out what is zero, and the object may be in use already.
                    resources.clear(it.object)?;
                }
                (Some(Act::Amend(it)), _) => resources.amend(it.object, it.offset, &it.data)?,
                (Some(act @ (Act::Map(_) | Act::Advise(_) | Act::Write(_) | Act::StackLimit(_))), Some(paused)) => {
                    paused.apply(act, resources)?;
                }
                (_, Some(_)) => return Err(damaged("a checkpoint holds an action that none can")),
                (_, None) => {}
            },
            _ => {}
        }
    }
    Ok(restored)
}
