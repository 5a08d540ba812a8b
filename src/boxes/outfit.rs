//! What a box's supervisor is fitted with. This runs in the supervisor's process.

use anyhow::Result;
use cordon_sandbox::{LockedBox, Outfit};
use serde::{Deserialize, Serialize};

/// The run options that need something of the supervisor. A service remembers them for `start`.
#[derive(clap::Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WatchFlags {}

pub fn outfit(locked: &LockedBox, _flags: &WatchFlags) -> Result<Outfit> {
    let mut outfit = Outfit { tally: Some(|locked| Ok(crate::review::note_changes(locked)?)), ..Outfit::default() };
    crate::network::fit(&mut outfit, locked.options())?;
    Ok(outfit)
}
