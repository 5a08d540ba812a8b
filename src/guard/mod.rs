//! The guard: its flags, attaching it to a box, and what it leaves to report.

mod culprit;
mod disagreement;
mod dossier;
pub mod machine;
pub mod report;
mod rules;
mod salvage;
mod text;
mod watch;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::dossier::Dossier;
pub use self::salvage::salvage;
pub use self::watch::fit;

#[derive(clap::Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GuardFlags {
    /// Audit the box's memory, and hold its output until an audit has passed [default: sync]
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "sync")]
    guard: Option<Mode>,
    /// The longest time between audits [default: 200ms]
    #[arg(long, requires = "guard", value_name = "TIME", value_parser = crate::duration::parse)]
    epoch: Option<Duration>,
    /// What to do with the box after an alarm [default: stop]
    #[arg(long, requires = "alarming", value_name = "RESPONSE")]
    on_alarm: Option<Response>,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    /// Output waits for an audit that began after it was written
    Sync,
    /// Output waits for nothing, and some may leave before an alarm
    BestEffort,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Response {
    /// Kill its processes
    #[default]
    Stop,
    /// Keep its processes halted until `cordon stop`
    Freeze,
    /// Run the command again, on the box's files as they were when it started
    Restart,
    /// Take a recorded machine's memory and disk back to the last clean audit, and carry on
    Rollback,
}

impl From<Mode> for cordon_guard::Mode {
    fn from(mode: Mode) -> Self {
        if mode == Mode::Sync { Self::Sync } else { Self::BestEffort }
    }
}

impl GuardFlags {
    pub fn is_on(&self) -> bool {
        self.guard.is_some()
    }

    /// Takes from `old` whatever these flags do not say.
    pub fn inherit(&mut self, old: &Self) {
        *self = Self {
            guard: self.guard.or(old.guard),
            epoch: self.epoch.or(old.epoch),
            on_alarm: self.on_alarm.or(old.on_alarm),
        };
    }

    pub fn restarts(&self) -> bool {
        self.response() == Response::Restart
    }

    fn epoch(&self) -> Duration {
        self.epoch.unwrap_or(Duration::from_millis(200))
    }

    fn response(&self) -> Response {
        self.on_alarm.unwrap_or_default()
    }
}
