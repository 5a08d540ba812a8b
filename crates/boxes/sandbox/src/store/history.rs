//! A box's history: a line of JSON as each run begins, and another as it ends.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use cordon_base::{Context, Result, durable, os_text};
use cordon_changes::{Privilege, Run};
use cordon_sys::writeback;
use serde::{Deserialize, Serialize};

use super::remains::Remains;
use super::stored::read_if_there;
use super::{Layers, LockedBox, StoredBox};

pub(super) const HISTORY: &str = "history";

/// What was so for the first time in a run. See [`Layers`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Unseen {
    #[serde(skip_serializing_if = "BTreeSet::is_empty", with = "os_text::list")]
    pub hidden: BTreeSet<PathBuf>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty", with = "os_text::list")]
    pub veiled: BTreeSet<PathBuf>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty", with = "os_text::list")]
    pub shown: BTreeSet<PathBuf>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Line {
    Start {
        started: SystemTime,
        #[serde(flatten)]
        unseen: Unseen,
        /// Whether the run logs its base versions.
        #[serde(default)]
        bases: bool,
    },
    End {
        ended: SystemTime,
    },
}

impl StoredBox {
    pub fn layers(&self) -> Result<Layers> {
        let text = read_if_there(&self.path().join(HISTORY))?.unwrap_or_default();
        let (mut runs, mut all) = (Vec::<Run>::new(), Unseen::default());
        // A crash may leave a line torn, but then the run that it was for never began, or never ended.
        for line in text.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()) {
            match (line, runs.last_mut()) {
                (Line::Start { started, mut unseen, bases }, _) => {
                    runs.push(Run { started, ended: None, has_bases: bases });
                    all.hidden.append(&mut unseen.hidden);
                    all.veiled.append(&mut unseen.veiled);
                    all.shown.append(&mut unseen.shown);
                }
                (Line::End { ended }, Some(run)) => run.ended = Some(ended),
                (Line::End { .. }, None) => {}
            }
        }
        // The log of bases is not synced, so only a run that ended cleanly, or has yet to, is sure to have all of its.
        let is_running = runs.last().is_some_and(|run| run.ended.is_none()) && !self.stopped_uncleanly();
        let over = runs.len() - usize::from(is_running);
        runs[..over].iter_mut().for_each(|run| run.has_bases &= run.ended.is_some());

        let owner = self.owner().clone();
        let owner_is_root_inside = self.options().root && !owner.privileged;
        let Unseen { hidden, veiled, shown } = all;
        Ok(Layers { upper: self.path().join("upper"), owner, owner_is_root_inside, hidden, veiled, shown, runs })
    }

    /// The same, in the terms of the crate that finds and commits a box's changes.
    pub fn layers_to_review(&self) -> Result<cordon_changes::Layers> {
        let Layers { upper, owner, owner_is_root_inside: as_root, hidden, veiled, shown, runs } = self.layers()?;
        let user = cordon_changes::Owner { uid: owner.uid, gid: owner.gid };
        Ok(cordon_changes::Layers {
            name: self.name().to_string(),
            folder: self.path().to_owned(),
            upper,
            work: self.path().join("work"),
            privilege: if owner.privileged { Privilege::Root } else { Privilege::Rootless { user, as_root } },
            hidden,
            veiled,
            shown,
            state: self.home().path().to_owned(),
            runs,
        })
    }
}

impl LockedBox {
    /// Starts putting on disk all that a power cut must not take from a box that may have changes: its name, that a run
    /// began, and what that leaves to clear up. No command may start until the thread has succeeded.
    pub(crate) fn begin_run(
        &self,
        started: SystemTime,
        unseen: Unseen,
        remains: &Remains,
    ) -> Result<JoinHandle<Result<()>>> {
        let files = [self.add_to_history(&Line::Start { started, unseen, bases: true })?, remains.create(self)?];
        let stored = StoredBox::clone(self);
        let sync = move || {
            // With all written before anything is synced, the file system commits its journal once.
            files.iter().for_each(writeback::start);
            let synced = files.iter().try_for_each(File::sync_data).and_then(|()| durable::sync(stored.path()));
            synced.cannot_at("write", stored.path())?;
            stored.sync_name()
        };
        thread::Builder::new().name("sync".into()).spawn(sync).cannot("start a thread")
    }

    pub(super) fn end_run(&self) -> Result<()> {
        self.add_to_history(&Line::End { ended: SystemTime::now() })?.sync_data().cannot_at("write", self.path())
    }

    /// Returns the file, which has yet to be synced.
    fn add_to_history(&self, line: &Line) -> Result<File> {
        let path = self.path().join(HISTORY);
        let append = || {
            let mut file = File::options().append(true).create(true).open(&path)?;
            file.write_all(&[&b"\n"[..], &serde_json::to_vec(line)?].concat()).map(|()| file)
        };
        append().cannot_at("write", &path)
    }
}
