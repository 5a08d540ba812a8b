//! The files that a run had made, changed or deleted by some event.

use std::fs::File;
use std::path::{Path, PathBuf};

use cordon_base::Result;

use crate::investigation::Investigation;
use crate::layout::Layout;
use crate::regenerate::{ByteRequests, Source};

/// No call takes a longer path.
pub(crate) const LONGEST_PATH: usize = 4095;

/// A plan, which holds no content yet.
pub struct Files {
    /// Each directory comes before what is in it.
    pub(crate) items: Vec<Item>,
    /// What [`Source::Spooled`] refers to.
    pub(crate) spool: Option<File>,
    /// What the user must know about files that were taken from before the end of the run.
    pub caveat: Option<&'static str>,
}

pub(crate) struct Item {
    pub path: PathBuf,
    pub now: Version,
    pub before: Before,
    /// More than its mode has changed.
    pub is_rewritten: bool,
    pub mode: Option<u32>,
    /// Microseconds since 1970.
    pub modified: Option<u64>,
}

pub(crate) enum Version {
    File(Layout),
    /// A hard link to an earlier item.
    SameAs(usize),
    /// A new one holds nothing of the host's.
    Directory {
        is_new: bool,
    },
    Link(PathBuf),
    Pipe,
    Deleted,
    /// The recording does not say what is in it.
    Unknown,
}

/// What the host had at an item's path.
#[derive(Clone, Copy)]
pub(crate) enum Before {
    Nothing,
    Content(Source, u64),
    SomethingElse,
}

impl Files {
    /// The content of one file, if the run had written it and it has no more than `most` bytes.
    pub fn read(&self, investigation: Investigation, path: &Path, most: u64) -> Result<Option<Vec<u8>>> {
        let layout = match self.items.iter().find(|item| item.path == path).map(|item| &item.now) {
            Some(Version::File(layout)) if layout.size <= most => layout,
            _ => return Ok(None),
        };
        let (mut requests, mut content) = (ByteRequests::new(self.spool.as_ref()), vec![0; layout.size as usize]);
        layout.request(0, &mut requests);
        requests.fill(investigation, path, &mut |_, offset, bytes| {
            content[offset as usize..][..bytes.len()].copy_from_slice(bytes);
            Ok(())
        })?;
        Ok(Some(content))
    }
}
