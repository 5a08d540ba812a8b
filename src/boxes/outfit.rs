//! What a box's supervisor is fitted with. This runs in the supervisor's process.

use std::sync::Arc;

use anyhow::Result;
use clap::ArgGroup;
use cordon_gate::net::Publish;
use cordon_sandbox::{BoxOptions, LockedBox, Outfit};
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
        tally: Some(|locked| crate::review::note_changes(locked).map_err(crate::failure::flatten)),
        salvage: Some(|locked| crate::guard::salvage(locked).map_err(crate::failure::flatten)),
        ..Outfit::default()
    };
    let lockstep = flags.lockstep.options(locked.options())?;
    let mut recorder = Recorder::new(recordings::catalog(locked.home()), locked.name(), &flags.recording, lockstep);
    let greet = recorder.as_mut().filter(|_| flags.recording.record).map(Recorder::greeter).unwrap_or(Arc::new(drop));
    let hold = crate::guard::fit(&mut outfit, locked, &flags.guard, recorder)?;
    crate::display::fit(&mut outfit, locked, hold.clone())?;
    crate::network::fit(&mut outfit, locked.options(), hold, greet)?;
    outfit.has_way_out = has_way_out(locked.options())?;
    Ok(outfit)
}

fn has_way_out(options: &BoxOptions) -> Result<bool> {
    let published: Vec<Publish> = options.publish.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
    Ok(options.net
        || !options.allow.is_empty()
        || published.iter().any(|port| !port.host.ip().to_canonical().is_loopback()))
}

// What a new service may drop of the old one's protection.
#[derive(clap::Args, Clone, Copy, Debug, Default)]
pub struct DropFlags {
    /// Replace a guarded service with one that is not
    #[arg(long, requires = "detach", conflicts_with = "guard")]
    no_guard: bool,
    /// Replace a recorded service with one that is not
    #[arg(long, requires = "detach", conflicts_with = "record")]
    no_record: bool,
    /// Replace a service that runs in variants with one that does not
    #[arg(long, requires = "detach", conflicts_with = "lockstep")]
    no_variants: bool,
}

impl WatchFlags {
    /// Takes from the `old` service each protection that these flags neither mention nor `drop`. Returns what to tell the user.
    pub fn inherit(&mut self, old: Self, drop: DropFlags) -> Option<String> {
        let mut kept = Vec::new();
        if old.guard.is_on() && !self.guard.is_on() && !drop.no_guard {
            self.guard.inherit(&old.guard);
            kept.push("guard");
        }
        if old.recording.record && !self.recording.record && !drop.no_record {
            self.recording = old.recording;
            kept.push("record");
        }
        if old.lockstep.is_on() && !self.lockstep.is_on() && !drop.no_variants {
            self.lockstep = old.lockstep;
            kept.push("variants");
        }
        let flags = |prefix: &str| Vec::from_iter(kept.iter().map(|name| format!("--{prefix}{name}"))).join(", ");
        (!kept.is_empty())
            .then(|| format!("the service keeps the old one's {}; drop that with {}", flags(""), flags("no-")))
    }
}
