//! Adding to a process's alarm what its recording shows.

use std::path::Path;

use cordon_alarm::{Alarm, Culprit, Input};
use cordon_base::{Diagnostic, Result};
use cordon_debug::culprit::{self, Damage};
use cordon_log::Recording;
use cordon_log::schema::Point;
use cordon_replay::Limits;

/// Whether the alarm is a process's, and has damage with no culprit or a culprit with no event.
pub fn is_wanted(alarm: &Alarm) -> bool {
    alarm.machine.is_none() && alarm.culprit.as_ref().map_or(alarm.damage.is_some(), |culprit| culprit.event.is_none())
}

/// Cores go to `directory`.
pub fn add(alarm: &mut Alarm, recording: &Recording, directory: &Path, limits: Limits) -> Result<()> {
    if let Some(culprit) = &mut alarm.culprit {
        culprit.event = last_fault_at(recording, culprit.address)?;
        return Ok(());
    }
    let Some(damage) = &alarm.damage else { return Ok(()) };
    let (address, expected) = (damage.address, damage.expected.first().copied());
    let damage = Damage { pid: alarm.pid, address, expected, clean_at: alarm.clean_at, alarm_at: alarm.raised_at };
    let found = culprit::find(recording, damage, directory, limits)?;
    let mut found =
        found.ok_or_else(|| Diagnostic::from_message("no instruction in the recording writes that byte"))?;

    let mut instruction = found.call.map_or(found.instruction, |call| format!("syscall ({call})"));
    // A bad free is traced to where the allocator noted it, but it is the caller that is at fault.
    let inner = found.stack.iter().take_while(|frame| frame.module == cordon_abi::heap::LIBRARY).count();
    if (1..found.stack.len()).contains(&inner) && expected.is_none() {
        return Err(Diagnostic::from_message("there is no telling which byte was written"));
    } else if (1..found.stack.len()).contains(&inner) {
        found.stack.drain(..inner);
        instruction = "call (to the allocator)".into();
    }
    let input = |it: culprit::Input| Input {
        event: it.event,
        call: it.call.to_string(),
        from: it.source,
        text: it.bytes.escape_ascii().to_string(),
    };
    let inputs = found.inputs.into_iter().map(input).collect();
    alarm.culprit =
        Some(Culprit { event: Some(found.event), address: found.address, instruction, stack: found.stack, inputs });
    let names =
        [found.clean_core, found.culprit_core].map(|core| core.file_name().map(|it| it.to_string_lossy().into()));
    alarm.evidence.extend(names.into_iter().flatten());
    Ok(())
}

/// The number of the last event that is a fault at this instruction.
fn last_fault_at(recording: &Recording, address: u64) -> Result<Option<u64>> {
    let mut last = None;
    for numbered in recording.events_from(None)? {
        let (number, event) = numbered?;
        if matches!(event.point, Some(Point::Fault(fault)) if fault.address == address) {
            last = Some(number);
        }
    }
    Ok(last)
}
