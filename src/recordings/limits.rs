//! The options that bound a replay, for every command that may need one.

use std::time::Duration;

use cordon_base::Size;
use cordon_replayer::LimitChoices;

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
    pub fn choices(self) -> LimitChoices {
        LimitChoices { memory: self.memory.map(|Size(bytes)| bytes), patience: self.patience.map(Duration::from_secs) }
    }
}
