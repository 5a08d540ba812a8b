//! The commands that put questions to a recording.

mod files;
mod other_runs;
mod page;
mod pager;
mod pcap;
mod timeline;
mod why;

use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use cordon_base::ErrorKind;
use cordon_inspect::{Case, History};
use cordon_store::Home;

pub use self::files::box_at;
pub use self::other_runs::runs_at;
pub use self::page::PageFlags;
use crate::failure::{of_output, say};
use crate::machines::is_of_machine;
use crate::recordings::{Bar, Found, LimitFlags, Opened, catalog};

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

#[derive(clap::Args)]
pub struct Rec {
    /// A recording as BOX.N, a box for its latest recording, or an exported file with a / in its name
    #[arg(value_name = "REC")]
    pub recording: String,
    #[command(flatten)]
    pub limits: LimitFlags,
}

impl Rec {
    /// Does some work on the recording, with a progress bar.
    pub fn examine<T>(&self, home: &Home, work: impl FnOnce(Case, &str) -> cordon_base::Result<T>) -> Result<T> {
        let found = Found::new(&catalog(home), &self.recording, self.limits)?;
        let opened @ Opened { name, recording } = found.one()?;
        // A guest's progress can be seen, so the length of its run does not matter.
        let time_taken = if is_of_machine(opened) { Duration::ZERO } else { recording.time_taken() };
        let case = Case { recording, limits: self.limits.resolve(time_taken), progress: &Bar::new() };
        work(case, name).map_err(|error| match error.kind {
            ErrorKind::Unfaithful | ErrorKind::TooNew => error.because_of(format_args!("cannot use {name}")).into(),
            _ => of_output(error),
        })
    }

    /// With what to call the recording.
    fn history(&self, home: &Home) -> Result<(History, String)> {
        let (history, name) = self.examine(home, |case, name| Ok((History::of(case)?, name.to_owned())))?;
        if history.seal.is_none() {
            say(format_args!("{name} is unsealed: its run is still going on, or was cut short"));
        }
        if history.may_overstate_sent() {
            say(cordon_inspect::MAY_OVERSTATE_SENT);
        }
        Ok((history, name))
    }
}

/// What a path that the user typed may be called in a recording: as it reads, or else with this host's links resolved.
fn readings(path: &Path) -> Result<Vec<PathBuf>> {
    let whole = std::path::absolute(path).with_context(|| format!("cannot use the path {path:?}"))?;
    let mut literal = PathBuf::new();
    for part in whole.components() {
        if part == Component::ParentDir {
            literal.pop();
        } else {
            literal.push(part);
        }
    }
    let in_real_folder = whole.parent().zip(whole.file_name());
    let in_real_folder = in_real_folder.map(|(folder, name)| cordon_boxfs::resolve_links(folder).join(name));
    let mut readings = Vec::from_iter([literal].into_iter().chain(in_real_folder).chain(whole.canonicalize()));
    readings.dedup();
    Ok(readings)
}
