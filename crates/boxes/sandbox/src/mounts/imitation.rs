//! Bringing the skeleton's copies of host files up to date while a box runs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, Mode, chmodat, renameat, statat, unlinkat};
use rustix::io::Errno;

use super::host::{Host, Kind, RealHost};
use super::plan::{Bone, COPY_BUDGET, Content, MountPlan, Wishes};
use super::relative;
use super::skeleton::{self, SKELETON, VEILS};
use super::table::Mount;
use crate::tree::{Writable, fd_path, open_folder};
use crate::{Owner, remove_tree};

/// Each entry is looked at on the host at every update.
const MOST_ENTRIES: usize = 4096;
/// Where an entry is made, in the stage.
const DRAFT: &str = "draft";

/// The part of a box's view that has no host layer.
pub(crate) struct Imitation {
    owner: Owner,
    root_inside: bool,
    mounts: Vec<Mount>,
    hidden: BTreeSet<PathBuf>,
    /// Each imitated folder, and its ctime when it was listed.
    folders: BTreeMap<PathBuf, (i64, i64)>,
    /// What those folders hold.
    entries: BTreeMap<PathBuf, Bone>,
    /// The copies that veils show, which are followed but get no company.
    veiled: BTreeMap<PathBuf, Bone>,
    /// The folders that are mounts in the box, or lead to one.
    fixed: BTreeSet<PathBuf>,
    /// When the host was last looked at, in seconds.
    looked_at: i64,
}

impl Imitation {
    pub fn new(plan: &MountPlan, wishes: &Wishes) -> Self {
        let mut imitation = Self {
            owner: wishes.owner.clone(),
            root_inside: wishes.root_inside,
            mounts: wishes.mounts.to_vec(),
            hidden: wishes.hidden.clone(),
            folders: BTreeMap::new(),
            entries: BTreeMap::new(),
            veiled: plan
                .veils
                .skeleton
                .iter()
                .filter(|(_, bone)| bone.content == Content::Copy)
                .map(|(path, bone)| (path.clone(), bone.clone()))
                .collect(),
            fixed: plan.overlays.keys().flat_map(|at| at.ancestors()).map(Path::to_owned).collect(),
            looked_at: now(),
        };
        imitation.adopt(plan, Path::new("/"));
        imitation
    }

    /// Takes note of what `plan` has put at and beneath `top`.
    fn adopt(&mut self, plan: &MountPlan, top: &Path) {
        let listed =
            plan.imitated.iter().filter_map(|folder| Some((folder.clone(), plan.skeleton.get(folder)?.look.changed)));
        self.folders.extend(listed);
        let is_followed =
            |path: &Path| path.starts_with(top) && path.parent().is_some_and(|it| self.folders.contains_key(it));
        let followed = plan.skeleton.iter().filter(|(path, _)| is_followed(path));
        self.entries.extend(followed.map(|(path, bone)| (path.clone(), bone.clone())));
    }

    pub fn update(&mut self, stage: BorrowedFd) -> io::Result<()> {
        let host = RealHost::default();
        let last_look = std::mem::replace(&mut self.looked_at, now());
        // A second change within one tick of the clock leaves the ctime as it was.
        let differs = |path: &Path, known| host.look(path).is_none_or(|it| it.changed != known || known.0 >= last_look);
        let mut outcome = Ok(());
        for path in self.outdated(&host, differs) {
            outcome = outcome.and(self.replace(stage, &host, &path));
        }
        let veiled = self.veiled.iter().filter(|(path, bone)| differs(path, bone.look.changed));
        for path in Vec::from_iter(veiled.map(|(path, _)| path.clone())) {
            outcome = outcome.and(self.replace_veiled(stage, &host, &path));
        }
        outcome
    }

    fn replace_veiled(&mut self, stage: BorrowedFd, host: &RealHost, path: &Path) -> io::Result<()> {
        let place = Path::new(VEILS).join(relative(path));
        match host.look(path).map(|look| look.kind) {
            None => unlinkat(stage, &place, AtFlags::empty())
                .or_else(|error| if error == Errno::NOENT { Ok(()) } else { Err(error.into()) }),
            Some(Kind::File | Kind::Link) => {
                let Some(bone) =
                    self.plan(host, path).skeleton.remove(path).filter(|bone| bone.content == Content::Copy)
                else {
                    return Ok(());
                };
                self.put(stage, &place, path, &bone).map(|()| drop(self.veiled.insert(path.into(), bone)))
            }
            Some(Kind::Folder | Kind::Special) => Ok(()),
        }
    }

    /// `differs` says whether the host's entry may no longer be the one with that ctime.
    fn outdated(&mut self, host: &RealHost, differs: impl Fn(&Path, (i64, i64)) -> bool) -> BTreeSet<PathBuf> {
        let mut outdated = BTreeSet::new();
        for (folder, listed) in &mut self.folders {
            match host.look(folder).filter(|look| look.kind == Kind::Folder) {
                Some(look) if differs(folder, *listed) => {
                    *listed = look.changed;
                    let paths = host.list(folder).into_iter().map(|name| folder.join(name));
                    outdated.extend(paths.filter(|path| !self.entries.contains_key(path)));
                }
                None if !self.fixed.contains(folder) => drop(outdated.insert(folder.clone())),
                _ => {}
            }
        }
        let copies = self
            .entries
            .iter()
            .filter(|(path, bone)| bone.content == Content::Copy && differs(path, bone.look.changed));
        outdated.extend(copies.map(|(path, _)| path.clone()));
        outdated
    }

    /// Makes the skeleton's `path` what the host's now is.
    fn replace(&mut self, stage: BorrowedFd, host: &RealHost, path: &Path) -> io::Result<()> {
        if !path.parent().is_some_and(|parent| self.folders.contains_key(parent)) {
            return Ok(());
        }
        let mut plan = self.plan(host, path);
        let is_copied = |bone: &Bone| bone.content != Content::Bound;
        // A file that has outgrown its copy keeps that.
        if plan.skeleton.get(path).is_some_and(|bone| !is_copied(bone)) {
            return Ok(());
        }
        plan.skeleton.retain(|inner, bone| inner.starts_with(path) && is_copied(bone));
        self.entries.retain(|inner, _| !inner.starts_with(path));
        self.folders.retain(|inner, _| !inner.starts_with(path));

        // One file takes the place of another at a stroke.
        let old = statat(stage, in_stage(path), AtFlags::SYMLINK_NOFOLLOW).ok();
        let was_folder = old.is_some_and(|old| rustix::fs::FileType::from_raw_mode(old.st_mode).is_dir());
        if was_folder || old.is_some() && plan.skeleton.get(path).is_none_or(|bone| bone.look.kind == Kind::Folder) {
            let parent = open_folder(stage, in_stage(path.parent().unwrap_or(path)))?;
            let _writable = Writable::new(parent.as_fd())?;
            match was_folder {
                true => remove_tree(&Path::new(&fd_path(stage)).join(in_stage(path)))?,
                false => unlinkat(stage, in_stage(path), AtFlags::empty())?,
            }
        }
        plan.skeleton.iter().try_for_each(|(path, bone)| self.put(stage, &in_stage(path), path, bone))?;
        self.adopt(&plan, path);
        Ok(())
    }

    fn plan(&self, host: &RealHost, path: &Path) -> MountPlan {
        let Self { owner, root_inside, mounts, hidden, .. } = self;
        let wishes = Wishes {
            owner,
            root_inside: *root_inside,
            mounts,
            hidden,
            workplaces: &[],
            files: &[],
            veils: &BTreeMap::new(),
        };
        let others = || self.entries.iter().filter(|(other, _)| !other.starts_with(path)).map(|(_, bone)| bone);
        let copied: u64 = others().filter(|bone| bone.content == Content::Copy).map(|bone| bone.look.size).sum();
        // There is always room to replace an entry.
        let entries = MOST_ENTRIES.saturating_sub(others().count())
            + path.iter().count() * usize::from(self.entries.contains_key(path));
        MountPlan::addition(host, &wishes, path, COPY_BUDGET.saturating_sub(copied), entries)
    }

    /// Makes `place`, in the stage, an imitation of the host's `path`.
    fn put(&self, stage: BorrowedFd, place: &Path, path: &Path, bone: &Bone) -> io::Result<()> {
        let parent = open_folder(stage, place.parent().unwrap_or(place))?;
        let _writable = Writable::new(parent.as_fd())?;
        let name = if bone.look.kind == Kind::Folder { place } else { Path::new(DRAFT) };
        let _ = unlinkat(stage, DRAFT, AtFlags::empty());
        skeleton::make(stage, name, path, bone, self.owner.privileged)?;
        skeleton::set_time(stage, name, bone.look)?;
        if bone.look.kind == Kind::File {
            // This process has a umask.
            chmodat(stage, name, Mode::from_raw_mode(bone.look.mode), AtFlags::empty())?;
        }
        match renameat(stage, name, stage, place) {
            // A link that has left the host meanwhile.
            Err(Errno::NOENT) => Ok(()),
            renamed => Ok(renamed?),
        }
    }
}

fn in_stage(path: &Path) -> PathBuf {
    Path::new(SKELETON).join(relative(path))
}

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64
}
