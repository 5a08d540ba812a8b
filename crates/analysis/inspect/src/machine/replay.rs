//! Bringing a recorded guest to a point, within an investigation's limits.

use cordon_base::Result;
use cordon_log::schema::machine::Position;
use cordon_machine::{Cache, Limits, Qemu, Replay, Script};

use crate::investigation::Investigation;

pub fn find_qemu() -> Result<Qemu> {
    Qemu::find(&Cache::open()?)
}

pub fn limits(investigation: Investigation) -> Limits {
    Limits { memory: investigation.limits.memory, patience: investigation.limits.patience }
}

/// A replay that stands at the start of the segment in which `position` is.
pub fn open_segment(investigation: Investigation, script: &Script, position: Position) -> Result<Replay> {
    Replay::open(&find_qemu()?, script, position.segment, limits(investigation))
}

/// Runs a replay forward to `position`, in its segment.
pub fn advance(investigation: Investigation, replay: &mut Replay, position: Position) -> Result<()> {
    let start = replay.position().instructions;
    let total = position.instructions.saturating_sub(start);
    replay.run_to_showing(position.instructions, &|now| {
        investigation.progress.show("replaying", now.saturating_sub(start), total)
    })
}
