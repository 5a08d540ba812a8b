//! The box's version of one path.

use std::path::PathBuf;

use cordon_base::{Context, Result};

use crate::Layers;
use crate::change::Sharing;
use crate::dir::Entry;
use crate::overlay::{Markers, is_carried};
use crate::version::Version;

pub(super) struct Boxed {
    pub version: Version,
    pub markers: Markers,
    /// Whether it is in the upper layer. If not, it shows through from a renamed directory.
    pub in_upper: bool,
}

impl Boxed {
    /// The entry of an upper layer that is at `source`.
    pub fn in_upper(layers: &Layers, entry: Entry, source: PathBuf) -> Result<Option<Self>> {
        Ok(entry.meta().cannot_at("read", &source)?.map(|mut meta| {
            let markers = Markers::take(&mut meta.attrs.xattrs, layers.privilege);
            meta.attrs.xattrs.retain(|name, _| is_carried(name));
            Self { version: Version::new(meta, source), markers, in_upper: true }
        }))
    }

    pub fn is_dir(&self) -> bool {
        self.version.meta.is_dir()
    }

    pub fn sharing(&self) -> Sharing {
        match &self.version.meta {
            _ if self.is_dir() => Sharing::Alone,
            _ if !self.in_upper => Sharing::Moved,
            meta if meta.links > 1 => Sharing::Group(meta.stamp.inode),
            _ => Sharing::Alone,
        }
    }
}
