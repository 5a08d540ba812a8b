//! Copying a box.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result, os_text};
use cordon_confine::{OwnerJob, OwnerProcess};
use serde::{Deserialize, Serialize};

use crate::copy::{copy_and_sync, copy_entries};
use crate::layout::{CHANGES, HISTORY, MANIFEST, PINS, TORN, UNCLEAN};
use crate::manifest::Manifest;
use crate::{BoxName, Home, LockedBox, error};

/// Makes the box `name` with the options, history, service, alarms and changes of `original`, and with whatever `fill`
/// adds to its directory. The two share nothing afterwards. This process must have one thread, or a fork server.
pub fn clone_box(original: &LockedBox, name: &BoxName, fill: impl FnOnce(&Path) -> Result<()>) -> Result<LockedBox> {
    original.check_owner()?;
    if original.home().open_box(name).is_ok() {
        return Err(error::exists(name));
    }
    LockedBox::create_filled(original.home(), name, original.options().clone(), |directory| {
        let job = CopyBox { from: original.path().into(), to: directory.into() };
        let copied = OwnerProcess::spawn(original.owner(), job, Vec::new())?.finish();
        copied.cannot(format_args!("copy box \"{}\"", original.name()))?;
        fill(directory)
    })
}

/// Fills `directory` with what [`restore_box`] needs: all of the box but its changes.
pub fn copy_description(locked: &LockedBox, directory: &Path) -> io::Result<()> {
    copy_entries(locked.path(), directory, |name| is_description(name) || name == MANIFEST).map(drop)
}

/// Makes a box with no changes from what [`copy_description`] left in `directory`. It has its old owner.
pub fn restore_box(home: &Home, name: &BoxName, directory: &Path) -> Result<LockedBox> {
    let copy = |new: &Path| copy_and_sync(directory, new, is_description).cannot_at("copy", directory);
    let made = LockedBox::publish(home, name, Manifest::read(directory, name).cannot_at("read", directory)?, copy)?;
    made.sync_name()?;
    Ok(made)
}

fn is_description(name: &str) -> bool {
    [HISTORY, "alarms", UNCLEAN, TORN].contains(&name) || name.ends_with(".json") && name != MANIFEST
}

#[derive(Serialize, Deserialize)]
struct CopyBox {
    #[serde(with = "os_text")]
    from: PathBuf,
    #[serde(with = "os_text")]
    to: PathBuf,
}

impl OwnerJob for CopyBox {
    fn run(self, _: Vec<OwnedFd>) -> Result<()> {
        Ok(copy_and_sync(&self.from, &self.to, |name| CHANGES.contains(&name) || name == PINS || is_description(name))?)
    }
}
