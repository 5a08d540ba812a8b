//! Reading one box on disk.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cordon_base::durable;
use cordon_base::{Context, Diagnostic, Result};
use cordon_boxfs::{HiddenPaths, Layers};
use cordon_changes::Privilege;
use cordon_confine::Owner;
use serde::Serialize;
use serde::de::DeserializeOwned;
use walkdir::WalkDir;

use crate::history::History;
use crate::layout::{CLEANUP, CONTROL, SUSPENDED, TALLY, TORN, UNCLEAN, connect, read_json};
use crate::manifest::Manifest;
use crate::pins::record;
use crate::{BoxName, BoxOptions, Home, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Stopped,
    Running,
    Suspended,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A box that may be read. It may be running.
#[derive(Clone, Debug)]
pub struct StoredBox {
    pub(crate) home: Home,
    pub(crate) name: BoxName,
    pub(crate) path: PathBuf,
    pub(crate) manifest: Manifest,
}

impl Home {
    pub fn open_box(&self, name: &BoxName) -> Result<StoredBox> {
        let path = self.box_path(name);
        Ok(StoredBox { home: self.clone(), name: name.clone(), manifest: Manifest::read(&path, name)?, path })
    }
}

impl StoredBox {
    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn name(&self) -> &BoxName {
        &self.name
    }

    /// The box's directory. Files that other crates keep here go when the box does.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn options(&self) -> &BoxOptions {
        &self.manifest.options
    }

    pub fn owner(&self) -> &Owner {
        &self.manifest.owner
    }

    pub fn state(&self) -> State {
        match connect(&self.path) {
            // Its supervisor takes no more callers, but has yet to finish its recording and sync its files.
            Err(_) if self.path.join(CONTROL).exists() && self.is_locked() => State::Running,
            Err(_) => State::Stopped,
            Ok(_) if self.path.join(SUSPENDED).exists() => State::Suspended,
            Ok(_) => State::Running,
        }
    }

    /// When the box was made, if the file system keeps that.
    pub fn created(&self) -> Option<SystemTime> {
        self.path.metadata().and_then(|status| status.created()).ok()
    }

    /// About how many bytes of disk the box takes. What is in folders that it has closed to their owner is left out.
    pub fn size(&self) -> u64 {
        let entries = WalkDir::new(&self.path).same_file_system(true).into_iter().flatten();
        let mut linked = HashSet::new();
        let files = entries.flat_map(|entry| entry.metadata()).filter(|it| it.nlink() == 1 || linked.insert(it.ino()));
        files.map(|status| status.blocks() * 512).sum()
    }

    /// How many changes the box had when it last stopped, unless it may have changed since.
    pub fn noted_changes(&self) -> Option<usize> {
        std::fs::read_to_string(self.path.join(TALLY)).ok()?.strip_suffix('\n')?.parse().ok()
    }

    /// Whether some command is running or changing the box at this moment.
    pub fn is_locked(&self) -> bool {
        File::open(&self.path).is_ok_and(|directory| directory.try_lock_shared().is_err())
    }

    /// Makes sure that the box is still there after a power cut.
    pub fn sync_name(&self) -> Result<()> {
        let directories = [&self.home.boxes_path(), self.home.path()];
        directories.into_iter().try_for_each(|directory| durable::sync(directory).cannot_at("write", directory))
    }

    /// Connects to the box's supervisor.
    pub fn connect(&self) -> Result<UnixStream> {
        match connect(&self.path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
                Err(error::not_running(&self.name))
            }
            connected => connected.cannot(format_args!("reach the supervisor of box \"{}\"", self.name)),
        }
    }

    /// Fails unless this process is who made the box.
    pub fn check_owner(&self) -> Result<()> {
        let (owner, caller) = (self.owner(), Owner::current());
        if (owner.uid, owner.gid, owner.privileged) == (caller.uid, caller.gid, caller.privileged) {
            return Ok(());
        }
        let how = if owner.privileged { "with" } else { "without" };
        Err(Diagnostic::new(
            format_args!("box \"{}\" was made by uid {} and gid {}, {how} privilege", self.name, owner.uid, owner.gid),
            "its layers work for nobody else: run cordon as that user and group",
        ))
    }

    /// Reads a JSON file in the box's directory, if it is there.
    pub fn read<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        read_json(&self.path.join(file), &self.name)
    }

    /// Whether the last run ended with its supervisor killed or the machine down, so that files may be half written.
    pub fn stopped_uncleanly(&self) -> bool {
        self.may_have(UNCLEAN) || self.may_have(CLEANUP) && !self.is_locked()
    }

    /// Whether any run has stopped uncleanly since the box last had no change. Later runs do not mend its files.
    pub fn may_have_torn_files(&self) -> bool {
        self.stopped_uncleanly() || self.may_have(TORN)
    }

    /// False only if the box's directory certainly has no such entry.
    pub(crate) fn may_have(&self, name: &str) -> bool {
        self.path.join(name).try_exists().unwrap_or(true)
    }

    pub fn layers(&self) -> Result<Layers> {
        let History { runs, paths } = History::read(&self.path, || self.stopped_uncleanly())?;
        let HiddenPaths { hidden, veiled, shown } = paths;
        let owner = self.owner().clone();
        let owner_is_root_inside = self.options().root && !owner.privileged;
        let (upper, pins) = (self.path.join("upper"), record::pins(&self.path, &self.name, &self.options().pin)?);
        Ok(Layers { upper, owner, owner_is_root_inside, hidden, veiled, shown, pins, runs })
    }

    /// The same, in the terms of the crate that finds and commits a box's changes.
    pub fn layers_to_review(&self) -> Result<cordon_changes::Layers> {
        let Layers { upper, owner, owner_is_root_inside: as_root, hidden, veiled, shown, pins, runs } =
            self.layers()?;
        let user = cordon_changes::Owner { uid: owner.uid, gid: owner.gid };
        Ok(cordon_changes::Layers {
            name: self.name().to_string(),
            directory: self.path().to_owned(),
            upper,
            work: self.path().join("work"),
            privilege: if owner.privileged { Privilege::Root } else { Privilege::Rootless { user, as_root } },
            groups: owner.groups,
            hidden,
            veiled,
            shown,
            discarded: self.options().discard.clone(),
            pins,
            state: self.home().path().to_owned(),
            runs,
        })
    }
}
