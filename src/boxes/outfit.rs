//! What a box's supervisor is fitted with. This runs in the supervisor's process.

use std::sync::Arc;

use anyhow::Result;
use clap::ArgGroup;
use cordon_sandbox::{LockedBox, Outfit};
use serde::{Deserialize, Serialize};

use crate::guard::GuardFlags;
use crate::lockstep::LockstepFlags;
use crate::recordings::{self, RecordFlags, Recorder};

// The run options that need something of the supervisor. A service remembers them for `start`.
// Not a doc comment: clap would show it as the description of a command that takes these flags.
#[derive(clap::Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[command(group = ArgGroup::new("monitored").args(["record", "variants", "builds"]).multiple(true))]
#[command(group = ArgGroup::new("alarming").args(["guard", "variants", "builds"]).multiple(true))]
pub struct WatchFlags {
    #[command(flatten)]
    #[serde(flatten)]
    pub recording: RecordFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub guard: GuardFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub lockstep: LockstepFlags,
}

pub fn outfit(locked: &LockedBox, flags: &WatchFlags) -> Result<Outfit> {
    let mut outfit = Outfit {
        tally: Some(|locked| Ok(crate::review::note_changes(locked)?)),
        salvage: Some(|locked| Ok(crate::guard::salvage(locked)?)),
        ..Outfit::default()
    };
    let lockstep = flags.lockstep.options(locked.options())?;
    let mut recorder = Recorder::new(recordings::shelf(locked.home()), locked.name(), &flags.recording, lockstep);
    let greet = recorder.as_mut().filter(|_| flags.recording.record).map(Recorder::greeter).unwrap_or(Arc::new(drop));
    let hold = crate::guard::fit(&mut outfit, locked, &flags.guard, recorder)?;
    crate::display::fit(&mut outfit, locked, hold.clone())?;
    crate::network::fit(&mut outfit, locked.options(), hold, greet)?;
    Ok(outfit)
}
