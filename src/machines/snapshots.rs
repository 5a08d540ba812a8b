//! `snapshot` and `restore`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use cordon_runtime::snapshots;
use cordon_store::{BoxName, Home};

use crate::failure::of_service;
use crate::ui::Terminal;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Save a box's files, or a running machine's memory and disk, under a tag or, with no tag, list its snapshots
    Snapshot {
        name: BoxName,
        tag: Option<BoxName>,
        /// Remove that snapshot instead
        #[arg(long, requires = "tag")]
        remove: bool,
    },
    /// Go back to a snapshot: a box's service starts again, and a machine runs on with a new generation
    Restore { name: BoxName, tag: BoxName },
}

impl Command {
    pub fn execute(self, home: &Home) -> Result<ExitCode> {
        let (Self::Snapshot { name, .. } | Self::Restore { name, .. }) = &self;
        let stored = home.open_box(name)?;
        match self {
            Self::Snapshot { tag: None, .. } => {
                snapshots::tags(&stored)?.iter().try_for_each(|tag| writeln!(std::io::stdout(), "{tag}"))?
            }
            Self::Snapshot { tag: Some(tag), remove: true, .. } => snapshots::remove(&stored, &tag)?,
            Self::Snapshot { tag: Some(tag), .. } => snapshots::take(&stored, &tag)?,
            Self::Restore { tag, .. } => return Ok(of_service(cordon_runtime::restore(&stored, &tag, &Terminal)?)),
        }
        Ok(ExitCode::SUCCESS)
    }
}
