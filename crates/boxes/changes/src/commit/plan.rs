//! Deciding the steps of a commit.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Access, AtFlags, accessat};
use rustix::io::Errno;

use super::attrs::Committer;
use super::in_use::{InUse, Writers};
use super::step::{Action, Identity, Step};
use super::{Selection, times};
use crate::change::{Change, Sharing, Visibility};
use crate::conflict::Conflict;
use crate::dir::{self, Place};
use crate::meta::{Kind, MARK, Stamp, Time};
use crate::version::Version;
use crate::{Layers, Privilege, mark};

pub struct Plan {
    pub(super) selection: Selection,
    pub(super) committer: Committer,
    /// Each step, and the changes that it carries out.
    pub(super) steps: Vec<(Step, Range<usize>)>,
    /// The first and last of the times that the commit itself gives to files.
    pub(super) new_times: Option<(Time, Time)>,
}

impl Plan {
    pub fn new(layers: &Layers, mut selection: Selection, committer: Committer) -> Self {
        for boxed in selection.chosen.iter_mut().filter_map(|change| change.boxed.as_mut()) {
            finish_attrs(boxed, layers, committer);
        }
        let new_times = times::renew_written(layers, &mut selection.chosen);
        Self::of_steps(selection, committer, new_times)
    }

    /// Takes the chosen versions as they are.
    pub(super) fn of_steps(selection: Selection, committer: Committer, new_times: Option<(Time, Time)>) -> Self {
        let chosen = &selection.chosen;
        let (mut swaps, mut rewrites, mut adjustments) = (Vec::new(), Vec::new(), Vec::new());
        let mut rewritten = HashSet::new();
        let mut swapped_until = 0;
        for (index, change) in chosen.iter().enumerate() {
            let step = |action| Step { path: (&change.path).into(), action };
            let shared = kept_inode(change, committer);
            if let (Some(host), Some(boxed)) = (shared, &change.boxed)
                && rewritten.insert(host.meta.stamp)
            {
                let (before, after) = (mark::attrs_with_mark(host), boxed.meta.attrs.clone());
                let action = Action::Rewrite { file: Identity::of(&host.meta), before, after };
                rewrites.push((step(action), index..index + 1));
            }
            let in_place =
                matches!((shared, &change.host), (Some(shared), Some(host)) if shared.meta.stamp == host.meta.stamp);
            match (&change.host, &change.boxed) {
                _ if index < swapped_until || in_place => {}
                (Some(host), Some(boxed)) if change.keeps_directory() => {
                    let (before, after) = (host.meta.attrs.clone(), boxed.meta.attrs.clone());
                    let essential = change.visibility == Visibility::Listed && !before.same_but_for_time(&after);
                    adjustments.push((step(Action::Adjust { before, after, essential }), index..index + 1));
                }
                (host, boxed) => {
                    let within = chosen[index + 1..].iter().take_while(|it| it.path.starts_with(&change.path));
                    swapped_until = index + 1 + within.count();
                    let old = host.as_ref().map(|host| Identity::of(&host.meta));
                    let keep_old = change.conflict == Some(Conflict::Hidden);
                    swaps.push((step(Action::Swap { old, new: boxed.is_some(), keep_old }), index..swapped_until));
                }
            }
        }
        // A file is rewritten under its new name, and a directory is closed only after the work inside it.
        let steps = swaps.into_iter().chain(rewrites).chain(adjustments.into_iter().rev()).collect();
        Self { selection, committer, steps, new_times }
    }

    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// The host's files that the commit would replace, rewrite or remove.
    pub(super) fn displaced_files(&self) -> impl Iterator<Item = &Version> {
        let chosen = self.selection.chosen.iter();
        let displaced = chosen.flat_map(|change| change.host.iter().chain(kept_inode(change, self.committer)));
        displaced.filter(|host| host.meta.kind == Kind::File)
    }

    /// The files that this would replace, rewrite or remove under a program that is writing them.
    pub fn files_in_use(&self, writers: &Writers) -> Vec<InUse> {
        writers.in_use(self.displaced_files())
    }

    /// How much an undo of this needs kept.
    pub fn bytes_to_keep(&self) -> u64 {
        let (survivors, mut counted) = (self.survivors(), HashSet::new());
        let is_lost = |host: &&Version| survivors.get(&host.meta.stamp).is_none_or(|(_, is_rewritten)| *is_rewritten);
        let lost = self.displaced_files().filter(is_lost).filter(|host| counted.insert(host.meta.stamp));
        lost.map(|host| host.source.symlink_metadata().map_or(0, |it| 512 * it.blocks())).sum()
    }

    /// For each host inode that stays at one of the chosen paths: that path, and whether the inode is changed.
    pub(super) fn survivors(&self) -> HashMap<Stamp, (&Path, bool)> {
        let survivor = |change: &'_ Change| match (&change.sharing, kept_inode(change, self.committer)) {
            (_, Some(host)) => Some((host.meta.stamp, true)),
            (Sharing::Moved, _) => Some((change.latest().meta.stamp, false)),
            (Sharing::Host { twin, .. }, _) => Some((twin.meta.stamp, false)),
            _ => None,
        };
        let chosen = self.selection.chosen.iter();
        chosen
            .filter_map(|change| survivor(change).map(|(file, is_rewritten)| (file, (&*change.path, is_rewritten))))
            .collect()
    }

    /// A path that the committer is not allowed to change, if there is one.
    pub fn first_forbidden(&self) -> Option<&Path> {
        let me = self.committer.id.uid;
        let is_mine = |change: &Change| change.host.as_ref().is_none_or(|host| host.meta.attrs.owner.uid == me);
        let mut directories = HashMap::new();
        let mut may_replace = |change: &'_ Change| {
            let directory = change.path.parent().unwrap_or(&change.path);
            let (open, sticky) = *directories.entry(directory.to_owned()).or_insert_with(|| {
                let meta = dir::stat(directory).ok().flatten();
                (!is_denied(directory), meta.is_some_and(|it| it.attrs.mode & 0o1000 != 0 && it.attrs.owner.uid != me))
            });
            open && (!sticky || is_mine(change))
        };
        self.steps.iter().filter(|_| !self.committer.privileged).find_map(|(step, range)| {
            let changes = &self.selection.chosen[range.clone()];
            let forbidden = match step.action {
                Action::Swap { .. } => {
                    let removed = changes[1..].iter().filter(|it| it.host.is_some());
                    changes[..1].iter().chain(removed).find(|change| !may_replace(change))
                }
                Action::Adjust { essential: true, .. } => changes.iter().find(|change| !is_mine(change)),
                Action::Adjust { .. } | Action::Rewrite { .. } => None,
            };
            forbidden.map(|change| &*change.path)
        })
    }
}

/// The host file that must be written in place, because a new file could not have its other names or its owner.
pub(super) fn kept_inode(change: &Change, committer: Committer) -> Option<&Version> {
    if let Sharing::Host { twin, stale, .. } = &change.sharing {
        return stale.then_some(twin);
    }
    let (host, boxed) = (change.host.as_ref()?, change.boxed.as_ref()?);
    let (old, new) = (&host.meta.attrs, &boxed.meta.attrs);
    let foreign = !committer.privileged && old.owner != committer.id;
    let keeps = (foreign || host.meta.is_mount)
        && (host.meta.kind, boxed.meta.kind) == (Kind::File, Kind::File)
        && (old.mode == new.mode || old.owner.uid == committer.id.uid || committer.privileged)
        && matches!(change.sharing, Sharing::Alone)
        && change.conflict != Some(Conflict::Hidden)
        && !is_denied(&change.path);
    keeps.then_some(host)
}

/// Whether the caller lacks permission to write there. Any other trouble is for the commit itself to meet and report.
fn is_denied(path: &Path) -> bool {
    let check = |place: Place| Ok(accessat(&place.dir, place.entry().name, Access::WRITE_OK, AtFlags::EACCESS)?);
    Place::of(path).and_then(check).is_err_and(|error| Errno::from_io_error(&error) == Some(Errno::ACCESS))
}

/// Adds the mark, and gives root's commit of a rootless `--root` box the capabilities that real root would have set.
fn finish_attrs(boxed: &mut Version, layers: &Layers, committer: Committer) {
    if boxed.meta.kind != Kind::File {
        return;
    }
    let xattrs = &mut boxed.meta.attrs.xattrs;
    xattrs.insert(MARK.into(), layers.name.clone().into());
    if committer.privileged
        && matches!(layers.privilege, Privilege::Rootless { as_root: true, .. })
        && let Some(capabilities) = xattrs.get_mut(crate::meta::CAPABILITIES).filter(|it| it.len() == 24)
    {
        // Revision 3 is revision 2 followed by the uid of the root for whom it holds.
        capabilities.truncate(20);
        capabilities[3] = 2;
    }
}
