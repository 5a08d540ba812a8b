//! The commands that show a box's changes, bring them to the host, and keep them confined there.

mod branch;
mod commit;
mod diff;
mod entry;
mod git_patch;
mod interactive;
mod launcher;
mod objections;
mod patch;
mod progress;
mod recover;
mod registry;
mod repositories;
mod subject;
mod summary;
mod undo;
mod words;
mod wrap;

use std::path::Path;
use std::process::ExitCode;

use cordon_store::{BoxName, Home};

pub use recover::recovered;
pub use undo::collect_garbage;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Show what a box changed
    Diff(diff::Args),
    /// Apply a box's changes to the host
    Commit(commit::Args),
    /// Take a commit back: the host is as before, and the box has its changes again
    Undo {
        /// The box whose latest commit it is [default: the latest commit of any]
        name: Option<BoxName>,
    },
    /// Make a program always run in a box
    Wrap(Box<wrap::Args>),
    /// What a launcher runs
    #[command(hide = true)]
    Launch(launcher::Args),
    /// Finish or undo every interrupted commit
    #[command(hide = true)]
    Recover,
    /// Bring a stopped box's ledger up to date, and print the number of its changes
    #[command(hide = true)]
    Note { name: BoxName },
}

impl Command {
    pub fn execute(self, home: Option<&Path>) -> anyhow::Result<ExitCode> {
        // Not for a launcher, which may be inside a box.
        let home = || Home::open(home);
        match self {
            Self::Diff(args) => diff::execute(&recovered(home()?), &args)?,
            Self::Commit(args) => commit::execute(&recovered(home()?), &args)?,
            Self::Undo { name } => undo::execute(&recovered(home()?), name.as_ref())?,
            Self::Wrap(args) => wrap::execute(*args)?,
            Self::Launch(args) => match launcher::execute(&args)? {},
            Self::Recover => recover::execute(&home()?),
            Self::Note { name } => subject::print_noted(&home()?.open_box(&name)?)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
