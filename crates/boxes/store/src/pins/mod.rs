//! The copies of the folders that a box has pinned.

mod copy;
pub(crate) mod record;

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cordon_base::{OrLog, Result, durable};
use cordon_sys::tree::{Writable, remove_tree};
use rustix::fs::{CWD, RenameFlags, renameat_with, syncfs};

use self::copy::Copier;
use self::record::{COPY, Record, records};
use crate::LockedBox;
use crate::layout::PINS;

/// Where a copy is made, beside the finished ones.
const DRAFT: &str = "draft";

/// Takes a stopped box's pins. Each method leaves a pin whole or as it was, whatever strikes it, and is told by its
/// `progress` of how many hundredths are done.
pub struct Pinner<'a> {
    locked: &'a LockedBox,
    records: Vec<(PathBuf, Record)>,
}

impl<'a> Pinner<'a> {
    /// Removes the pins that were taken for a start that failed, whose options the box has forgotten. They are the last.
    pub fn new(locked: &'a LockedBox) -> Result<Self> {
        let mut records = records(locked.path(), locked.name())?;
        while let Some((place, _)) = records.pop_if(|(_, record)| !locked.options().pin.contains(&record.named)) {
            locked.home().discard(&place)?;
        }
        Ok(Self { locked, records })
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.records.iter().any(|(_, record)| path.starts_with(&record.directory))
    }

    /// Whether a pin may lack something that has been exposed since.
    pub fn may_lack_exposed(&self) -> bool {
        let expose = &self.locked.options().expose;
        self.records.iter().any(|(_, record)| !record.left_out.is_empty() && record.expose != *expose)
    }

    /// Pins the host's `directory`, without what is `hidden`, for the value `named` of `--pin`.
    pub fn take(
        &mut self,
        directory: &Path,
        named: &Path,
        hidden: &BTreeSet<PathBuf>,
        progress: &dyn Fn(u64),
    ) -> io::Result<()> {
        let (taken, pins) = (SystemTime::now(), self.locked.path().join(PINS));
        let (draft, place) = (pins.join(DRAFT), pins.join(self.records.len().to_string()));
        let left_out = self.draft(directory, hidden, progress)?;
        let expose = self.locked.options().expose.clone();
        let record = Record { directory: directory.into(), named: named.into(), taken, left_out, expose };
        record.write(&draft)?;
        fs::rename(&draft, &place)?;
        self.records.push((place, record));
        durable::sync(&pins)
    }

    /// Copies what was left out of each pin and is not `hidden` any more, as the host has it now.
    pub fn add_exposed(&mut self, hidden: &BTreeSet<PathBuf>, progress: &dyn Fn(u64)) -> io::Result<()> {
        let draft = self.locked.path().join(PINS).join(DRAFT);
        for index in 0..self.records.len() {
            let exposed = &self.records[index].1.left_out - hidden;
            for path in exposed.iter().filter(|path| path.exists()) {
                let still_out = self.draft(path, hidden, progress)?;
                let (place, record) = &mut self.records[index];
                let stand_in = place.join(COPY).join(path.strip_prefix(&record.directory).unwrap_or(path));
                let parent = fs::File::open(durable::directory_of(&stand_in))?;
                let _writable = Writable::new(parent.as_fd())?;
                renameat_with(CWD, draft.join(COPY), CWD, &stand_in, RenameFlags::EXCHANGE)?;
                parent.sync_all()?;
                record.left_out.remove(path);
                record.left_out.extend(still_out);
            }
            let (place, record) = &mut self.records[index];
            record.expose.clone_from(&self.locked.options().expose);
            record.write(place)?;
        }
        remove_tree(&draft)
    }

    /// Puts a copy of `path` in the draft, and on disk. Returns what it left out.
    fn draft(&self, path: &Path, hidden: &BTreeSet<PathBuf>, progress: &dyn Fn(u64)) -> io::Result<BTreeSet<PathBuf>> {
        let draft = self.locked.path().join(PINS).join(DRAFT);
        remove_tree(&draft)?;
        fs::create_dir_all(&draft)?;
        let pinned = Vec::from_iter(self.records.iter().map(|(_, record)| &*record.directory));
        let copier =
            Copier { owner: self.locked.owner(), as_root: self.locked.options().root, hidden, elsewhere: &pinned };
        let copied = copier.copy(path, &draft.join(COPY), progress);
        copied.and_then(|left_out| Ok(syncfs(fs::File::open(&draft)?).map(|()| left_out)?)).inspect_err(|_| {
            remove_tree(&draft).or_log("remove half of a pin");
        })
    }
}
