//! `snapshot` and `restore`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use cordon_base::Diagnostic;
use cordon_machine::Machine;
use cordon_sandbox::{BoxName, Client, Home, StoredBox};

use super::Start;
use crate::failure::say;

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
        let cause = format!("\"{name}\" is a box, and only a machine has snapshots");
        ensure!(stored.options().machine, Diagnostic::new(cause, "`cordon clone` keeps a copy of a box's files"));
        let machine = Machine::of(stored.path());
        match self {
            Self::Snapshot { tag: None, .. } => {
                machine.tags().iter().try_for_each(|tag| writeln!(std::io::stdout(), "{tag}"))?
            }
            Self::Snapshot { tag: Some(tag), remove: true, .. } => machine.remove_snapshot(&tag)?,
            Self::Snapshot { tag: Some(tag), .. } => Client::connect(&stored)?.snapshot(tag.as_str())?,
            Self::Restore { tag, .. } => return restore(&stored, &machine, &tag),
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn restore(stored: &StoredBox, machine: &Machine, tag: &BoxName) -> Result<ExitCode> {
    // Nothing is lost over a snapshot that cannot be used.
    let snapshot = machine.snapshot(tag)?;
    snapshot.state.check(&super::tools()?.0)?;
    stored.check_owner()?;
    let service = snapshot.service.clone().map(crate::boxes::revive).transpose()?;
    crate::boxes::stop(stored, 0)?;
    let locked = stored.lock()?;
    machine.restore_disk(&snapshot)?;
    let watch = service.as_ref().map(|job| serde_json::from_value(job.flags.clone())).transpose()?.unwrap_or_default();
    let (client, notes) = super::found(locked, service.as_ref(), &watch, Start::Snapshot(tag))?;
    notes.iter().for_each(say);
    let Some(ending) = client.serve(service)? else { return Ok(ExitCode::SUCCESS) };
    ending.notes.iter().for_each(say);
    Ok(ExitCode::from(ending.status))
}
