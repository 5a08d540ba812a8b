//! A plain description of a box's files: all that this crate knows of boxes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::meta::Time;
use crate::{Owner, Pins};

/// Files are dated by a clock that lags by up to this.
pub(crate) const JIFFY: Duration = Duration::from_millis(10);

/// No path here has a symbolic link in it.
#[derive(Clone, Debug)]
pub struct Layers {
    /// The name of the box.
    pub name: String,
    /// The box's directory, in which this crate keeps `ledger`, `bases` and `originals`.
    pub directory: PathBuf,
    /// The upper layers of all its overlays, as one tree that is laid out like `/`.
    pub upper: PathBuf,
    /// Holds the work directory of each overlay.
    pub work: PathBuf,
    pub privilege: Privilege,
    /// The supplementary groups of the box's owner.
    pub groups: Vec<u32>,
    /// Host paths that looked empty from inside, in any run.
    pub hidden: BTreeSet<PathBuf>,
    /// Folders in which, in some run, nothing showed but what is `shown`.
    pub veiled: BTreeSet<PathBuf>,
    pub shown: BTreeSet<PathBuf>,
    /// Absolute paths and patterns, at and beneath which nothing is a change.
    pub discarded: BTreeSet<PathBuf>,
    pub pins: Pins,
    /// cordon's state directory. What a box wrote at that path is never a change, lest it forge a journal.
    pub state: PathBuf,
    /// The box's runs, earliest first.
    pub runs: Vec<Run>,
}

#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// This time is taken before anything is mounted.
    pub started: SystemTime,
    /// It is `None` while the run lasts, and if nobody saw it end.
    pub ended: Option<SystemTime>,
    /// A [`BaseWriter`](crate::BaseWriter) saw all its changes.
    pub has_bases: bool,
}

/// Who mounted the overlays, which decides what their upper layers can record.
#[derive(Clone, Copy, Debug)]
pub enum Privilege {
    /// Owners are recorded, renamed directories are redirects, and the host's hard links are kept together.
    Root,
    /// Everything belongs to `user`, who with `as_root` was uid 0 inside.
    Rootless { user: Owner, as_root: bool },
}

impl Layers {
    pub(crate) fn in_upper(&self, path: &Path) -> PathBuf {
        self.upper.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub(crate) fn is_out_of_sight(&self, path: &Path) -> bool {
        path.ancestors().any(|directory| self.hidden.contains(directory) || directory == self.state)
    }

    /// Whether the box may not have seen what the host has at `path`.
    pub fn may_hide(&self, path: &Path) -> bool {
        self.is_out_of_sight(path) || self.is_veiled(path)
    }

    /// Whether `path` lay behind a veil in some run, and showed through in none.
    pub(crate) fn is_veiled(&self, path: &Path) -> bool {
        let Some(veil) = path.ancestors().skip(1).find(|above| self.veiled.contains(*above)) else { return false };
        let leads_to_shown = self.shown.range(path.to_owned()..).next().is_some_and(|shown| shown.starts_with(path));
        !leads_to_shown && !path.ancestors().take_while(|above| *above != veil).any(|above| self.shown.contains(above))
    }

    /// Whether `time` fell within a run. An mtime that does is the kernel's; any other was set on purpose.
    pub(crate) fn was_running_at(&self, time: Time) -> bool {
        let begun = self.runs.partition_point(|run| Time::from(run.started) - JIFFY <= time);
        self.runs[..begun].last().is_some_and(|run| time <= run.ended.map_or_else(Time::now, Time::from))
    }
}
