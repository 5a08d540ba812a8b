//! The record on disk of a run that is under way.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use cordon_base::durable;
use cordon_base::{Context, OrLog, Result};
use cordon_boxfs::HiddenPaths;
use cordon_boxfs::scaffold::{self, ScaffoldDirectory};
use cordon_confine::cgroup;
use rustix::process::Pid;

use crate::cleanup::{Cleanup, ProcessIdentity};
use crate::history::Line;
use crate::layout::{CLEANUP, TORN, UNCLEAN};
use crate::{LockedBox, StoredBox};

/// One start of a box. Once it has [begun](Self::begin), the box counts as stopped uncleanly until it is
/// [ended](Self::end).
pub struct ActiveRun {
    started: SystemTime,
    cleanup: Cleanup,
}

impl ActiveRun {
    /// The run is to remove these `cgroups` when it ends.
    pub fn new(started: SystemTime, cgroups: Vec<PathBuf>) -> Self {
        Self { started, cleanup: Cleanup { cgroups, ..Cleanup::default() } }
    }

    /// Returns what to tell the user, once, if the last run did not stop cleanly.
    pub fn take_warning(locked: &LockedBox) -> Result<Option<String>> {
        if !locked.may_have(UNCLEAN) {
            return Ok(None);
        }
        fs::rename(locked.path().join(UNCLEAN), locked.path().join(TORN)).cannot_at("write", locked.path())?;
        let name = locked.name();
        Ok(Some(format!("box \"{name}\" did not stop cleanly last time; its latest writes may be incomplete")))
    }

    /// Starts putting on disk all that a power cut must not take from a box that may have changes: its name, that a run
    /// began, and what that leaves to clean up. No command may start until the thread has succeeded.
    pub fn begin(
        &mut self,
        locked: &LockedBox,
        init: Pid,
        scaffold: Vec<ScaffoldDirectory>,
        paths: HiddenPaths,
    ) -> Result<JoinHandle<Result<()>>> {
        self.cleanup.scaffold = scaffold;
        self.cleanup.init = ProcessIdentity::of(init).cannot("identify the box's init")?;
        let history = Line::Start { started: self.started, paths, bases: true }.append(locked.path())?;
        // This needs no draft, since recovery makes do with a torn record.
        let path = locked.path().join(CLEANUP);
        let mut record = File::create(&path).cannot_at("write", &path)?;
        record.write_all(&serde_json::to_vec(&self.cleanup)?).cannot_at("write", &path)?;

        let (files, stored) = ([history, record], StoredBox::clone(locked));
        let sync = move || {
            // With all written before anything is synced, the file system commits its journal once.
            files.iter().for_each(cordon_sys::writeback::start);
            let synced = files.iter().try_for_each(File::sync_data).and_then(|()| durable::sync(stored.path()));
            synced.cannot_at("write", stored.path())?;
            stored.sync_name()
        };
        thread::Builder::new().name("sync".into()).spawn(sync).cannot("start a thread")
    }

    /// Finds or makes a cgroup in which the run can be frozen, if this user can have one.
    pub fn freezer_cgroup(&mut self, locked: &LockedBox) -> Option<PathBuf> {
        if let Some(group) = self.cleanup.cgroups.iter().find(|group| cgroup::can_freeze(group)) {
            return Some(group.clone());
        }
        let group = cgroup::make_for_freezing(locked.name().as_str())?;
        self.cleanup.cgroups.push(group.clone());
        locked.write(CLEANUP, &self.cleanup).or_log("note the box's cgroup")?;
        Some(group)
    }

    /// Whether the upper tree holds nothing but what the mounts needed. The box's processes must be gone.
    pub fn has_left_no_trace(&self, locked: &LockedBox) -> bool {
        scaffold::is_all_there_is(locked.directory(), &self.cleanup.scaffold, locked.owner())
    }

    /// Ends the run, with all that it wrote on disk. The box's processes must be gone.
    pub fn end(self, locked: &LockedBox) -> Result<()> {
        locked.home().make_room();
        self.cleanup.carry_out(locked, locked.directory(), self.started)?;
        let history = Line::End { ended: SystemTime::now() }.append(locked.path())?;
        history.sync_data().cannot_at("write", locked.path())?;
        locked.delete(CLEANUP)?;
        rustix::fs::fsync(locked.directory()).cannot_at("write", locked.path())
    }

    /// Ends a run that has not begun, or whose box is about to be removed.
    pub fn discard(self) {
        self.cleanup.release_cgroups();
    }
}
