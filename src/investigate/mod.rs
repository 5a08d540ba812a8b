//! The commands that put questions to a recording.

mod files;
mod other_runs;
mod page;
mod pager;
mod pcap;
mod rec;
mod timeline;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use cordon_store::Home;

pub use self::files::box_at;
pub use self::page::PageFlags;
pub use self::rec::Rec;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Show what each recorded process ran, wrote, deleted, connected to and accepted
    Timeline(timeline::Args),
    /// Trace a file or process back to its causes, or forward to all that it affected
    Why(why::Args),
    /// Write out the files that a run had made or changed, as they stood at an event
    Files(files::Args),
    /// Write a run's TCP and UDP traffic as pcapng
    Pcap(pcap::Args),
}

impl Command {
    pub fn execute(self, home: &Home) -> Result<ExitCode> {
        match self {
            Self::Timeline(args) => timeline::print(home, args),
            Self::Why(args) => why::print(home, args),
            Self::Files(args) => files::write(home, args),
            Self::Pcap(args) => pcap::write(home, args),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
