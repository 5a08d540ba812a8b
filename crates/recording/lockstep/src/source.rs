//! A file of the leader's, for followers to map.

use std::fs::File;
use std::rc::Rc;

use cordon_log::Hash;
use cordon_monitor::Result;
use cordon_monitor::arch::functions;
use cordon_monitor::layout::FileId;
use cordon_record::lockstep::{Contents, OpenFile, read_at};

#[derive(Debug)]
pub struct Source {
    pub file: File,
    /// Which file it is, and when it last changed.
    pub version: (FileId, i64),
    pub path: Vec<u8>,
    pub content: Hash,
    /// The offsets of the instructions to disarm.
    pub sites: Rc<[u64]>,
}

impl Source {
    /// `is_code` says that the file is being mapped executable.
    pub fn new(open: &OpenFile, is_code: bool, contents: &mut Contents) -> Result<Self> {
        let content = contents.snapshot(open)?.hash;
        let file = open.reopen()?;
        // It may be made executable later, when the file is no longer at hand.
        let may_be_code = is_code || functions::is_loadable(&read_at(&file, 0, functions::HEADER)?);
        let sites = if may_be_code { contents.sites_to_disarm(content)? } else { [].into() };
        Ok(Self { file, version: (open.status.id, open.status.changed), path: open.path(), content, sites })
    }
}
