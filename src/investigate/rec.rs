//! The arguments that all of these commands share: a recording, and paths in it.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use cordon_base::ErrorKind;
use cordon_inspect::witnesses::Statement;
use cordon_inspect::{History, count};
use cordon_replayer::Replayer;
use cordon_replayer::other_runs::BoxRuns;
use cordon_store::Home;

use crate::failure::{of_output, say};
use crate::recordings::{Found, LimitFlags, Opened, catalog, find_in_catalog, warn_of_contradiction};

#[derive(clap::Args)]
pub struct Rec {
    /// A recording as BOX.N, a box for its latest recording, or an exported file with a / in its name
    #[arg(value_name = "REC")]
    pub recording: String,
    #[command(flatten)]
    pub limits: LimitFlags,
}

impl Rec {
    /// Each recording of the box that this one is of, oldest first. Says so if the box has had runs that none holds.
    pub fn each_of_box(self, home: &Home) -> Result<Vec<Self>> {
        if self.recording.contains('/') {
            return Ok(vec![self]);
        }
        let catalog = catalog(home);
        let of_box = find_in_catalog(&catalog, &self.recording)?.of_box;
        let BoxRuns { recordings, unrecorded } = BoxRuns::of(home, &catalog, &of_box)?;
        if !unrecorded.is_empty() {
            say(format_args!(
                "box \"{of_box}\" has also had {} that nothing recorded",
                count(unrecorded.len() as u64, "run")
            ));
        }
        Ok(recordings.iter().map(|name| Self { recording: name.to_string(), limits: self.limits }).collect())
    }

    /// Does some work on the recording, with a progress bar.
    pub fn examine<T>(&self, home: &Home, work: impl FnOnce(&dyn Replayer) -> cordon_base::Result<T>) -> Result<T> {
        let found = Found::new(&catalog(home), &self.recording, self.limits)?;
        examine(found.one()?, self.limits, work).map_err(of_output)
    }
}

/// A failure that is the recording's fault names it.
pub fn examine<T>(
    opened: &Opened,
    limits: LimitFlags,
    work: impl FnOnce(&dyn Replayer) -> cordon_base::Result<T>,
) -> cordon_base::Result<T> {
    opened.replayer(limits).and_then(|replayer| work(&*replayer)).map_err(|error| match error.kind {
        ErrorKind::Unfaithful | ErrorKind::TooNew => error.because_of(format_args!("cannot use {}", opened.name)),
        _ => error,
    })
}

/// Says what a reader of the history of the recording `name` must know.
pub fn warn_of(history: &History, name: &str) {
    if history.seal.is_none() {
        say(format_args!("{name} is unsealed: its run is still going on, or was cut short"));
    }
    if history.testimonies().any(|testimony| testimony.is_contradiction()) {
        warn_of_contradiction(name);
    }
    if history.may_overstate_sent() {
        say(cordon_inspect::MAY_OVERSTATE_SENT);
    }
}

/// Says so if the recording's witnesses contradict it, for a command that needs no history.
pub fn warn_if_contradicted(replayer: &dyn Replayer) -> cordon_base::Result<()> {
    if Statement::read(replayer.investigation().recording)?.is_contradicted() {
        warn_of_contradiction(replayer.name());
    }
    Ok(())
}

/// What a path that the user typed may be called in a recording: as it reads, or else with this host's links resolved.
pub fn readings(path: &Path) -> Result<Vec<PathBuf>> {
    let whole = std::path::absolute(path).with_context(|| format!("cannot use the path {path:?}"))?;
    let mut literal = PathBuf::new();
    for part in whole.components() {
        if part == Component::ParentDir {
            literal.pop();
        } else {
            literal.push(part);
        }
    }
    let in_real_directory = whole.parent().zip(whole.file_name());
    let in_real_directory =
        in_real_directory.map(|(directory, name)| cordon_boxfs::resolve_links(directory).join(name));
    let mut readings = Vec::from_iter([literal].into_iter().chain(in_real_directory).chain(whole.canonicalize()));
    readings.dedup();
    Ok(readings)
}
