//! Enough about a file or link to know it again.

use std::fs::File;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::content::{Digest, MAX_TEXT};
use crate::meta::{Attrs, Kind, Meta, Stamp, Time};
use crate::version::Version;

/// A file up to this size is always known by its content. Reading a larger one at every scan would be felt.
const ALWAYS_HASHED: u64 = 1 << 20;
/// The coarsest clock of any file system. Two changes within one tick of it leave the same ctime.
const CLOCK_TICK: Duration = Duration::from_secs(2);
const TMPFS_MAGIC: i64 = 0x0102_1994;

/// What a call is about to do to an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Write,
    /// Give its name another content.
    Overwrite,
    /// Change its attributes or links.
    Alter,
    Remove,
}

/// Any entry but a directory. A file that matches either `stamp` or `digest` has its content.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub kind: Kind,
    pub size: u64,
    pub attrs: Attrs,
    /// The host entry's stamp, if any change to the content is sure to move it, or if the content cannot be read.
    pub stamp: Option<Stamp>,
    pub digest: Option<Digest>,
}

impl Snapshot {
    pub fn of(host: &Version, intent: Intent) -> Self {
        Self::new(&host.meta, Some(host), intent, || host.digest())
    }

    /// Describes the entry with `meta` and `digest`. `host` is that same entry on the host, if it is still there.
    pub fn new(meta: &Meta, host: Option<&Version>, intent: Intent, digest: impl FnOnce() -> Option<Digest>) -> Self {
        let trusted = host.filter(|host| meta.size > ALWAYS_HASHED && is_stamp_reliable(host));
        // What the kernel is about to copy costs little more to hash. What it is about to drop may be huge.
        let needs_digest = match intent {
            Intent::Write | Intent::Alter => true,
            Intent::Overwrite => meta.size <= MAX_TEXT,
            Intent::Remove => false,
        };
        let digest = if needs_digest || trusted.is_none() { digest() } else { None };
        let stamp = if digest.is_some() { trusted } else { host }.map(|host| host.meta.stamp);
        Self { kind: meta.kind, size: meta.size, attrs: meta.attrs.clone(), stamp, digest }
    }

    /// Returns whether `version` has this content. One that cannot be read is taken to differ, which makes a conflict.
    pub fn has_content_of(&self, version: &Version) -> bool {
        (self.kind, self.size) == (version.meta.kind, version.meta.size)
            && (self.stamp == Some(version.meta.stamp) || self.digest.is_some() && self.digest == version.digest())
    }
}

/// A write through a shared mapping moves the ctime only when it first dirties a page, and on tmpfs not even then.
fn is_stamp_reliable(host: &Version) -> bool {
    let is_quiet = |file: File| {
        rustix::fs::fstatfs(&file).is_ok_and(|found| found.f_type != TMPFS_MAGIC)
            && cordon_sys::lease::has_writers(&file) == Some(false)
    };
    host.meta.stamp.ctime < Time::now() - CLOCK_TICK && host.open().is_ok_and(is_quiet)
}
