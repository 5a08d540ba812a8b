//! What a box's supervisor is fitted with. This runs in the supervisor's process.

use anyhow::Result;
use cordon_sandbox::{LockedBox, Outfit};
use serde::{Deserialize, Serialize};

use crate::recordings::{self, RecordFlags};

/// The run options that need something of the supervisor. A service remembers them for `start`.
#[derive(clap::Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WatchFlags {
    #[command(flatten)]
    #[serde(flatten)]
    pub recording: RecordFlags,
}

pub fn outfit(locked: &LockedBox, flags: &WatchFlags) -> Result<Outfit> {
    let mut outfit = Outfit { tally: Some(|locked| Ok(crate::review::note_changes(locked)?)), ..Outfit::default() };
    outfit.watcher = recordings::watcher(recordings::shelf(locked.home()), locked.name(), &flags.recording);
    crate::network::fit(&mut outfit, locked.options())?;
    Ok(outfit)
}
