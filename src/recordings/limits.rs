//! The options that bound a replay, for every command that may need one.

use std::time::Duration;

use cordon_base::Size;
use cordon_replay::Limits;

#[derive(clap::Args, Clone, Copy, Debug)]
pub struct LimitFlags {
    /// Give up if replay needs more memory than this [default: half of the machine's]
    #[arg(long, display_order = 800, value_name = "SIZE")]
    memory: Option<Size>,
    /// Give up if a process computes for longer than this between two events, or a guest makes no progress [default: 60, or for a recording made
    /// here, whatever it may need]
    #[arg(long, display_order = 801, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    patience: Option<u64>,
}

impl LimitFlags {
    /// For a run that is known to have lasted `time_taken`.
    pub fn resolve(self, time_taken: Duration) -> Limits {
        let usual = Limits::usual(time_taken);
        Limits {
            memory: self.memory.map_or(usual.memory, |Size(bytes)| bytes),
            patience: self.patience.map_or(usual.patience, Duration::from_secs),
        }
    }

    pub fn for_machine(self) -> cordon_machine::Limits {
        let Limits { memory, patience } = self.resolve(Duration::ZERO);
        cordon_machine::Limits { memory, patience }
    }
}
