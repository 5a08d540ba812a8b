//! Bringing the skeleton's copies of host files up to date while a box runs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, Mode, chmodat, renameat, statat, unlinkat};
use rustix::io::Errno;

use super::host::{Host, Kind, RealHost};
use super::mount_api::relative;
use super::plan::{COPY_BUDGET, Content, MountPlan, PlanInputs, SkeletonEntry};
use super::skeleton::{self, SKELETON, VEILS};
use cordon_changes::Pins;
use cordon_confine::Owner;
use cordon_sys::mount_table::Mount;
use cordon_sys::tree::{Writable, fd_path, open_directory, remove_tree};

/// Each entry is looked at on the host at every update.
const MOST_ENTRIES: usize = 4096;
/// Where an entry is made, in the stage.
const DRAFT: &str = "draft";

/// The part of a box's view that has no host layer.
pub struct Imitation {
    owner: Owner,
    root_inside: bool,
    mounts: Vec<Mount>,
    hidden: BTreeSet<PathBuf>,
    /// Each imitated directory, and its ctime when it was listed.
    directories: BTreeMap<PathBuf, (i64, i64)>,
    /// What those directories hold.
    entries: BTreeMap<PathBuf, SkeletonEntry>,
    /// The other copies, and the layer that each is in. They are kept up to date, but joined by no new ones.
    lone: BTreeMap<(&'static str, PathBuf), SkeletonEntry>,
    /// The directories that are mounts in the box, or lead to one.
    fixed: BTreeSet<PathBuf>,
    /// When the host was last looked at, in seconds.
    looked_at: i64,
}

impl Imitation {
    pub fn new(plan: &MountPlan, inputs: &PlanInputs) -> Self {
        let mut imitation = Self {
            owner: inputs.owner.clone(),
            root_inside: inputs.root_inside,
            mounts: inputs.mounts.to_vec(),
            hidden: inputs.hidden.clone(),
            directories: BTreeMap::new(),
            entries: BTreeMap::new(),
            lone: BTreeMap::new(),
            fixed: plan.overlays.keys().flat_map(|at| at.ancestors()).map(Path::to_owned).collect(),
            looked_at: now(),
        };
        imitation.adopt(plan, Path::new("/"));
        let veiled = plan.veils.skeleton.iter().map(|copy| (VEILS, copy));
        let adopted = plan.skeleton.iter().filter(|(path, _)| !imitation.entries.contains_key(*path));
        let copies =
            veiled.chain(adopted.map(|copy| (SKELETON, copy))).filter(|(_, (_, entry))| entry.content == Content::Copy);
        imitation.lone = copies.map(|(layer, (path, entry))| ((layer, path.clone()), entry.clone())).collect();
        imitation
    }

    /// Takes note of what `plan` has put at and beneath `top`.
    fn adopt(&mut self, plan: &MountPlan, top: &Path) {
        let listed = plan
            .imitated
            .iter()
            .filter_map(|directory| Some((directory.clone(), plan.skeleton.get(directory)?.look.changed)));
        self.directories.extend(listed);
        let is_followed =
            |path: &Path| path.starts_with(top) && path.parent().is_some_and(|it| self.directories.contains_key(it));
        let followed = plan.skeleton.iter().filter(|(path, _)| is_followed(path));
        self.entries.extend(followed.map(|(path, entry)| (path.clone(), entry.clone())));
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
        let lone = self.lone.iter().filter(|((_, path), entry)| differs(path, entry.look.changed));
        for (layer, path) in Vec::from_iter(lone.map(|(key, _)| key.clone())) {
            outcome = outcome.and(self.replace_lone(stage, &host, layer, &path));
        }
        outcome
    }

    fn replace_lone(&mut self, stage: BorrowedFd, host: &RealHost, layer: &'static str, path: &Path) -> io::Result<()> {
        let place = Path::new(layer).join(relative(path));
        match host.look(path).map(|look| look.kind) {
            None => unlinkat(stage, &place, AtFlags::empty())
                .or_else(|error| if error == Errno::NOENT { Ok(()) } else { Err(error.into()) }),
            Some(Kind::File | Kind::Link) => {
                let Some(entry) =
                    self.plan(host, path).skeleton.remove(path).filter(|entry| entry.content == Content::Copy)
                else {
                    return Ok(());
                };
                self.put(stage, &place, path, &entry)?;
                self.lone.insert((layer, path.into()), entry);
                Ok(())
            }
            Some(Kind::Directory | Kind::Special) => Ok(()),
        }
    }

    /// `differs` says whether the host's entry may no longer be the one with that ctime.
    fn outdated(&mut self, host: &RealHost, differs: impl Fn(&Path, (i64, i64)) -> bool) -> BTreeSet<PathBuf> {
        let mut outdated = BTreeSet::new();
        for (directory, listed) in &mut self.directories {
            match host.look(directory).filter(|look| look.kind == Kind::Directory) {
                Some(look) if differs(directory, *listed) => {
                    *listed = look.changed;
                    let paths = host.list(directory).into_iter().map(|name| directory.join(name));
                    outdated.extend(paths.filter(|path| !self.entries.contains_key(path)));
                }
                None if !self.fixed.contains(directory) => {
                    outdated.insert(directory.clone());
                }
                _ => {}
            }
        }
        let copies = self
            .entries
            .iter()
            .filter(|(path, entry)| entry.content == Content::Copy && differs(path, entry.look.changed));
        outdated.extend(copies.map(|(path, _)| path.clone()));
        outdated
    }

    /// Makes the skeleton's `path` what the host's now is.
    fn replace(&mut self, stage: BorrowedFd, host: &RealHost, path: &Path) -> io::Result<()> {
        if !path.parent().is_some_and(|parent| self.directories.contains_key(parent)) {
            return Ok(());
        }
        let mut plan = self.plan(host, path);
        let is_copied = |entry: &SkeletonEntry| entry.content != Content::Bound;
        // A file that has outgrown its copy keeps that.
        if plan.skeleton.get(path).is_some_and(|entry| !is_copied(entry)) {
            return Ok(());
        }
        plan.skeleton.retain(|inner, entry| inner.starts_with(path) && is_copied(entry));
        self.entries.retain(|inner, _| !inner.starts_with(path));
        self.directories.retain(|inner, _| !inner.starts_with(path));

        // One file takes the place of another at a stroke.
        let old = statat(stage, in_stage(path), AtFlags::SYMLINK_NOFOLLOW).ok();
        let was_directory = old.is_some_and(|old| rustix::fs::FileType::from_raw_mode(old.st_mode).is_dir());
        if was_directory
            || old.is_some() && plan.skeleton.get(path).is_none_or(|entry| entry.look.kind == Kind::Directory)
        {
            let parent = open_directory(stage, in_stage(path.parent().unwrap_or(path)))?;
            let _writable = Writable::new(parent.as_fd())?;
            match was_directory {
                true => remove_tree(&Path::new(&fd_path(stage)).join(in_stage(path)))?,
                false => unlinkat(stage, in_stage(path), AtFlags::empty())?,
            }
        }
        plan.skeleton.iter().try_for_each(|(path, entry)| self.put(stage, &in_stage(path), path, entry))?;
        self.adopt(&plan, path);
        Ok(())
    }

    fn plan(&self, host: &RealHost, path: &Path) -> MountPlan {
        let Self { owner, root_inside, mounts, hidden, .. } = self;
        let inputs = PlanInputs {
            owner,
            root_inside: *root_inside,
            mounts,
            hidden,
            pins: &Pins::default(),
            workplaces: &[],
            foreign: &BTreeSet::new(),
            adopted: &BTreeSet::new(),
            in_run: &BTreeSet::new(),
            files: &[],
            veils: &BTreeMap::new(),
        };
        let others = || self.entries.iter().filter(|(other, _)| !other.starts_with(path)).map(|(_, entry)| entry);
        let copied: u64 = others().filter(|entry| entry.content == Content::Copy).map(|entry| entry.look.size).sum();
        // There is always room to replace an entry.
        let entries = MOST_ENTRIES.saturating_sub(others().count())
            + path.iter().count() * usize::from(self.entries.contains_key(path));
        MountPlan::addition(host, &inputs, path, COPY_BUDGET.saturating_sub(copied), entries)
    }

    /// Makes `place`, in the stage, an imitation of the host's `path`.
    fn put(&self, stage: BorrowedFd, place: &Path, path: &Path, entry: &SkeletonEntry) -> io::Result<()> {
        let parent = open_directory(stage, place.parent().unwrap_or(place))?;
        let _writable = Writable::new(parent.as_fd())?;
        let name = if entry.look.kind == Kind::Directory { place } else { Path::new(DRAFT) };
        // There is one only if an earlier update has failed. If it will not go, making the new one says why.
        let _ = unlinkat(stage, DRAFT, AtFlags::empty());
        skeleton::make(stage, name, path, entry, self.owner.privileged)?;
        skeleton::set_time(stage, name, entry.look)?;
        if entry.look.kind == Kind::File {
            // This process has a umask.
            chmodat(stage, name, Mode::from_raw_mode(entry.look.mode), AtFlags::empty())?;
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
