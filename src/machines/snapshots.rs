//! `snapshot` and `restore`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use cordon_store::{BoxName, Home};
use cordon_supervisor::Client;

use crate::failure::of_service;
use crate::ui::Terminal;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Save a running machine's memory and disk under a tag or, with no tag, list its snapshots
    Snapshot {
        name: BoxName,
        tag: Option<BoxName>,
        /// Remove that snapshot instead
        #[arg(long, requires = "tag")]
        remove: bool,
    },
    /// Take a machine back to a snapshot, and let it run on from there with a new generation
    Restore { name: BoxName, tag: BoxName },
}

impl Command {
    pub fn execute(self, home: &Home) -> Result<ExitCode> {
        let (Self::Snapshot { name, .. } | Self::Restore { name, .. }) = &self;
        let stored = home.open_box(name)?;
        let machine = cordon_runtime::machine::of(&stored)?;
        match self {
            Self::Snapshot { tag: None, .. } => {
                machine.tags()?.iter().try_for_each(|tag| writeln!(std::io::stdout(), "{tag}"))?
            }
            Self::Snapshot { tag: Some(tag), remove: true, .. } => machine.remove_snapshot(&tag)?,
            Self::Snapshot { tag: Some(tag), .. } => Client::connect(&stored)?.snapshot(tag.as_str())?,
            Self::Restore { tag, .. } => return Ok(of_service(cordon_runtime::restore(&stored, &tag, &Terminal)?)),
        }
        Ok(ExitCode::SUCCESS)
    }
}
