//! Adding to an alarm what its recording shows.

use std::path::Path;

use anyhow::Result;
use cordon_alarm::{Alarm, Culprit, Input};
use cordon_debug::culprit::{self, Damage};
use cordon_log::Recording;
use cordon_log::schema::Point;
use cordon_machine::Script;

use crate::recordings::LimitFlags;

/// Whether a recording has more to tell about it.
pub fn is_wanted(alarm: &Alarm) -> bool {
    if alarm.machine.is_some() {
        return cordon_guest_guard::culprit::is_wanted(alarm);
    }
    alarm.culprit.as_ref().map_or(alarm.damage.is_some(), |culprit| culprit.event.is_none())
}

/// Cores go to `folder`.
pub fn add(alarm: &mut Alarm, recording: &Recording, folder: &Path, limits: LimitFlags) -> Result<()> {
    if alarm.machine.is_some() {
        let (qemu, script) = (crate::machines::tools()?.0, Script::read(recording)?);
        return Ok(cordon_guest_guard::culprit::find(alarm, &qemu, &script, limits.for_machine(), folder)?);
    } else if let Some(culprit) = &mut alarm.culprit {
        culprit.event = last_fault_at(recording, culprit.address)?;
        return Ok(());
    }
    let Some(damage) = &alarm.damage else { return Ok(()) };
    let (address, expected) = (damage.address, damage.expected.first().copied());
    let damage = Damage { pid: alarm.pid, address, expected, clean_at: alarm.clean_at, alarm_at: alarm.raised_at };
    let found = culprit::find(recording, damage, folder, limits.resolve(recording.time_taken()))?;
    let mut found = found.ok_or_else(|| anyhow::anyhow!("no instruction in the recording writes that byte"))?;

    let mut instruction = found.call.map_or(found.instruction, |call| format!("syscall ({call})"));
    // A bad free is traced to where the allocator noted it, but it is the caller that is at fault.
    let inner = found.stack.iter().take_while(|frame| frame.module == cordon_abi::heap::LIBRARY).count();
    if (1..found.stack.len()).contains(&inner) && expected.is_none() {
        anyhow::bail!("there is no telling which byte was written");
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

/// The number of the event.
fn last_fault_at(recording: &Recording, address: u64) -> Result<Option<u64>> {
    let (mut reader, mut number, mut last) = (recording.read()?, 0, None);
    while let Some(event) = reader.next_event()? {
        number += 1;
        if matches!(event.point, Some(Point::Fault(fault)) if fault.address == address) {
            last = Some(number);
        }
    }
    Ok(last)
}
