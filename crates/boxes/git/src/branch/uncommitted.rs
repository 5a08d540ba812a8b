//! Choosing what goes into the commit of a box's uncommitted work.
//!
//! The box's working tree also shows whatever the user has yet to commit, and lacks what is hidden. So only the paths
//! that the box itself has changed are taken.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cordon_base::Result;
use cordon_changes::{Change, Changes, HostTree, Kind, Tree};

use super::parent;
use super::stage::{Edit, Stage};
use super::work::Work;
use crate::jailed::{path_of, records, text_of};
use crate::layout::reflog;
use crate::replica::range;

const GITLINK: &[u8] = b"160000";

/// Why some of the box's work is not on the branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeftOut {
    /// The box did not see all of the host's file.
    Hidden,
    Submodule,
    /// It is a repository of its own.
    Repository,
    /// It holds the contents that git-lfs keeps outside the repository.
    LargeFiles,
}

pub(super) struct Uncommitted<'a> {
    pub work: &'a Work<'a>,
}

pub(super) struct Staged {
    pub parent: Option<String>,
    pub tree: String,
    pub left_out: Vec<(PathBuf, LeftOut)>,
    pub committed_unseen: Vec<PathBuf>,
}

/// What the box's last commit and its index say of the paths in the working tree, each relative to its top.
#[derive(Default)]
struct Tracked {
    files: BTreeSet<PathBuf>,
    submodules: BTreeSet<PathBuf>,
    /// git is told not to look at these, as in a sparse checkout.
    skipped: BTreeSet<PathBuf>,
}

impl Uncommitted<'_> {
    /// Writes the tree of the commit, which is to follow `tip` or an ancestor of that.
    pub fn stage(&self, changes: &Changes, tip: Option<&str>) -> Result<Staged> {
        let (layers, host) = (self.work.layers, self.work.host);
        let (tracked, committed) = (self.tracked(tip)?, self.committed_paths(tip)?);
        let mut edits = self.edits(changes, committed.as_ref())?;
        edits.retain(|path, _| !tracked.skipped.contains(path));

        let mut left_out = BTreeSet::new();
        edits.retain(|path, _| {
            let submodule = path.ancestors().find(|above| tracked.submodules.contains(*above));
            left_out.extend(submodule.map(|submodule| (self.work.top.join(submodule), LeftOut::Submodule)));
            submodule.is_none()
        });
        let stage = Stage::new(self.work, edits.keys())?;
        let ignored = stage.ignored(edits.keys().filter(|path| !tracked.files.contains(*path)))?;
        let mut chosen = BTreeMap::new();
        for (path, edit) in edits.into_iter().filter(|(path, _)| !ignored.contains(path)) {
            let nested = if tracked.files.contains(&path) { None } else { self.nested_repository(&path)? };
            match nested {
                Some(nested) => _ = left_out.insert((nested, LeftOut::Repository)),
                None if edit.is_hidden(layers, &self.work.top.join(&path)) => {
                    _ = left_out.insert((self.work.top.join(path), LeftOut::Hidden))
                }
                None => _ = chosen.insert(path, edit),
            }
        }
        let large_files = host.common.join("lfs/objects");
        left_out.extend(changes.any_within(&large_files).then_some((large_files, LeftOut::LargeFiles)));

        // What the box sees in a pin, the host's later commits cannot have overtaken.
        let parent = match tip {
            Some(tip) if !layers.pins.covers(self.work.top) => {
                Some(parent::choose(self.work, tip, committed.as_ref(), &mut chosen)?)
            }
            tip => tip.map(str::to_owned),
        };
        let tree = stage.write_tree(parent.as_deref(), &chosen)?;
        let committed = committed.into_iter().flatten().map(|path| self.work.top.join(path));
        let committed_unseen = committed.filter(|path| layers.may_hide(path) && path.exists()).collect();
        Ok(Staged { parent, tree, left_out: left_out.into_iter().collect(), committed_unseen })
    }

    /// The files and links that the box has written or removed, by their paths from the top.
    fn edits<'c>(
        &self,
        changes: &'c Changes,
        committed: Option<&BTreeSet<PathBuf>>,
    ) -> Result<BTreeMap<PathBuf, Edit<'c>>> {
        let is_committed = |path: &Path| committed.is_some_and(|committed| committed.contains(path));
        let is_only_touched = |change: &Change| {
            let is_executable =
                [&change.host, &change.boxed].map(|side| side.as_ref().map(|it| it.meta.is_executable()));
            change.same_content && is_executable[0] == is_executable[1]
        };
        let mut edits = BTreeMap::new();
        for change in changes.iter().filter(|change| !change.path.starts_with(&self.work.host.common)) {
            let Ok(path) = change.path.strip_prefix(self.work.top) else { continue };
            let is_trackable = [&change.host, &change.boxed]
                .into_iter()
                .flatten()
                .any(|it| matches!(it.meta.kind, Kind::File | Kind::Symlink));
            if is_trackable
                && !path.iter().any(|name| name == ".git")
                && (is_committed(path) || !is_only_touched(change))
            {
                edits.insert(path.to_owned(), Edit::of(change));
            }
        }
        // A file that the box made, committed and then removed is no change to the host.
        for path in committed.into_iter().flatten() {
            let full = self.work.top.join(path);
            if !edits.contains_key(path) && !self.work.layers.may_hide(&full) && self.work.tree.entry(&full)?.is_none()
            {
                edits.insert(path.clone(), Edit::default());
            }
        }
        Ok(edits)
    }

    fn tracked(&self, tip: Option<&str>) -> Result<Tracked> {
        let mut tracked = Tracked::default();
        let in_tip = tip.map_or(Ok(Vec::new()), |tip| self.work.replica.run(&["ls-tree", "-r", "-z", tip], &[]))?;
        let in_index = self.work.replica.run(&["ls-files", "--stage", "-v", "-z"], &[])?;
        // Each has a tag, which a tree's entry lacks, and then its mode, more, a tab and its path.
        let entries = records(&in_index).filter_map(|record| Some((*record.first()?, record.get(2..)?)));
        for (tag, record) in entries.chain(records(&in_tip).map(|record| (b'H', record))) {
            let Some(path) = record.splitn(2, |&byte| byte == b'\t').nth(1).map(path_of) else { continue };
            tracked.skipped.extend((tag == b'S' || tag.is_ascii_lowercase()).then(|| path.clone()));
            if record.starts_with(GITLINK) { &mut tracked.submodules } else { &mut tracked.files }.insert(path);
        }
        Ok(tracked)
    }

    /// The paths that the box's own commits change, or `None` if it has made none. Its own are those up to `tip` that the
    /// host's working tree has never had.
    fn committed_paths(&self, tip: Option<&str>) -> Result<Option<BTreeSet<PathBuf>>> {
        let Some(tip) = tip else { return Ok(None) };
        let host = self.work.host;
        let mut had = BTreeSet::from_iter(reflog(&HostTree, &host.directory)?);
        had.extend(host.ask(&["rev-parse", "--quiet", "--verify", "HEAD"])?.as_deref().map(text_of));
        let own = self.work.replica.run(&["rev-list", "--ignore-missing", "--stdin"], &range(tip, &had))?;
        let arguments = ["diff-tree", "--stdin", "-r", "-z", "-m", "--root", "--name-only", "--no-commit-id"];
        let paths = self.work.replica.run(&arguments, &own)?;
        let is_plain = |path: &PathBuf| path.components().all(|it| matches!(it, std::path::Component::Normal(_)));
        Ok((!own.is_empty()).then(|| records(&paths).map(path_of).filter(is_plain).collect()))
    }

    /// The outermost directory above `path` that is the top of another working tree.
    fn nested_repository(&self, path: &Path) -> Result<Option<PathBuf>> {
        let mut directory = self.work.top.to_owned();
        for name in path.parent().into_iter().flatten() {
            directory.push(name);
            if self.work.tree.entry(&directory.join(".git"))?.is_some() {
                return Ok(Some(directory));
            }
        }
        Ok(None)
    }
}
