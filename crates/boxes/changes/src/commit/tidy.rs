//! Making a box see the host's version of what has been committed from it.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cordon_base::{Context, Result};
use rustix::fs::{XattrFlags, lsetxattr};
use serde::{Deserialize, Serialize};

use super::attrs;
use crate::Layers;
use crate::dir::{Place, found};

/// A change to the upper layer, at the box's version of a host path.
#[derive(Serialize, Deserialize)]
pub(super) enum UpperFixup {
    Remove(OsString),
    Redirect { directory: OsString, to: OsString },
}

impl UpperFixup {
    pub fn apply(&self, layers: &Layers) -> Result<()> {
        let (Self::Remove(path) | Self::Redirect { directory: path, .. }) = self;
        let upper = layers.in_upper(Path::new(path));
        found(Place::of(&upper).and_then(|place| self.apply_at(&place))).map(drop).cannot_at("update", &upper)
    }

    fn apply_at(&self, place: &Place) -> io::Result<()> {
        match self {
            Self::Remove(_) => {
                // The directory's time is put back, or it would pass for one more of the box's changes.
                let directory = place.dir.entry(".");
                let before = directory.stat()?.ok_or(io::ErrorKind::NotFound)?;
                place.entry().remove_tree()?;
                attrs::set_times(directory, None, before.attrs.mtime)
            }
            Self::Redirect { to, .. } => Ok(lsetxattr(
                place.entry().short_path(),
                "trusted.overlay.redirect",
                to.as_bytes(),
                XattrFlags::empty(),
            )?),
        }
    }
}
