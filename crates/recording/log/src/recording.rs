//! One recording, wherever it is kept.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use cordon_base::Result;

use crate::checkpoints;
use crate::inventory::Inventory;
use crate::reader::{NumberedEvents, Reader, Summary};
use crate::segment::CheckpointPosition;
use crate::store::Store;

/// A log, and the store that holds its content.
#[derive(Clone, Debug)]
pub struct Recording {
    pub log: PathBuf,
    pub store: Store,
}

impl Recording {
    pub fn read(&self) -> Result<Reader> {
        Reader::open(&self.log)
    }

    /// The events from a checkpoint on, or with `None`, from the first. Only the header is read before it.
    pub fn events_from(&self, start: Option<&CheckpointPosition>) -> Result<NumberedEvents> {
        NumberedEvents::new(self.read()?, start)
    }

    /// Its checkpoints, in order. Nothing vouches for one until it is read from.
    pub fn checkpoints(&self) -> Result<Vec<CheckpointPosition>> {
        checkpoints::find(&self.log)
    }

    pub fn inventory(&self) -> Result<Inventory> {
        Inventory::of(self.read()?, &self.store, u64::MAX)
    }

    /// As [`Self::inventory`], and it also checks each stored content against its hash.
    pub fn checked_inventory(&self) -> Result<Inventory> {
        let inventory = self.inventory()?;
        for hash in &inventory.contents {
            self.store.open_checked(*hash)?;
        }
        Ok(inventory)
    }

    /// Where investigators may keep what they have worked out from the log. It goes when the log does.
    pub fn index(&self) -> PathBuf {
        let mut path = self.log.clone().into_os_string();
        path.push(".index");
        path.into()
    }

    pub fn summary(&self) -> Result<Summary> {
        Summary::of(&self.log)
    }

    /// How long this host saw the log being written. Unlike the times in it, that cannot be forged from elsewhere.
    pub fn time_taken(&self) -> Duration {
        let span = |log: fs::Metadata| log.modified().ok()?.duration_since(log.created().ok()?).ok();
        fs::metadata(&self.log).ok().and_then(span).unwrap_or_default()
    }
}
