//! What the recording of a machine says.
//!
//! It was made beneath the guest's kernel, where there are no processes and no files: only frames, the console, what
//! the command printed, and a disk. So its history has one program, which stands for the whole guest.

mod disk;
mod files;
mod history;
mod traffic;

use cordon_base::Result;
use cordon_log::schema::machine::Position;
use cordon_machine::{Cache, Limits, Qemu, Replay, Script};

pub(crate) use self::files::files;
pub(crate) use self::history::history;
pub(crate) use self::traffic::write_frames;
use crate::Case;

impl Case<'_> {
    pub fn is_of_machine(&self) -> Result<bool> {
        Ok(!self.recording.read()?.header().qemu.is_empty())
    }

    /// A replay that stands at the start of the segment in which `position` is.
    pub fn open_segment(&self, script: &Script, position: Position) -> Result<Replay> {
        let limits = Limits { memory: self.limits.memory, patience: self.limits.patience };
        Replay::open(&Qemu::find(&Cache::open()?)?, script, position.segment, limits)
    }

    /// Runs a replay forward to `position`, in its segment.
    pub fn advance(&self, replay: &mut Replay, position: Position) -> Result<()> {
        let start = replay.position().instructions;
        let show = |now: u64| {
            self.progress.show("replaying", now.saturating_sub(start), position.instructions.saturating_sub(start))
        };
        replay.run_to_showing(position.instructions, &show)
    }
}
