//! Deciding what to mount.
//!
//! Each overlay stacks up to four layers. From the top: the box's upper tree; the *skeleton*, a tmpfs of stand-ins; the
//! *masks*, a tmpfs of whiteouts; and the host's directory. The first three are each one tree laid out like `/`.
//!
//! Root gets one overlay for each host mount. A user namespace may not look beneath a mount, so there the kernel
//! refuses a host directory that has mounts in it. Such a directory is imitated in the skeleton, under an overlay with no
//! host layer, and each directory in it is planned in turn.
//!
//! A Btrfs subvolume gets an overlay of its own too. Its inode numbers repeat those of its neighbours, and through one
//! overlay they would all have one device number.
//!
//! So does a pinned directory, whose copy is its host layer. The kernel refuses a lower layer that lies within another, as
//! the copy may lie within the host's.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use cordon_base::os_text;
use cordon_changes::Pins;
use serde::{Deserialize, Serialize};

use super::host::{FileStatus, Host, Kind};
use super::own::{MEDIA, OWN_DIRECTORIES, is_own_directory};
use crate::visibility::SHADOW_FILES;
use cordon_confine::Owner;
use cordon_sys::mount_table::{self, Mount};

/// A file beside a mount is copied at every start, so only a small one, and only so much in all.
const LARGEST_COPY: u64 = 1 << 20;
pub(super) const COPY_BUDGET: u64 = 16 << 20;

/// Where users are commonly let write in directories that are not theirs.
pub(crate) const SHARED_DIRECTORIES: &[&str] =
    &["/tmp", "/var/tmp", "/var/crash", "/var/mail", "/var/www", "/usr/local", "/opt", "/srv", "/mnt"];

/// What `--root` makes writable throughout.
const SYSTEM_DIRECTORIES: &[&str] =
    &["/bin", "/boot", "/etc", "/lib", "/lib32", "/lib64", "/opt", "/sbin", "/srv", "/usr", "/var"];

/// What a box is to be given.
pub struct PlanInputs<'a> {
    pub owner: &'a Owner,
    pub root_inside: bool,
    /// Those of the host that a path can reach, less those within the box's own directories.
    pub mounts: &'a [Mount],
    pub hidden: &'a BTreeSet<PathBuf>,
    pub pins: &'a Pins,
    /// Directories that the box is likely to write in, with links resolved.
    pub workplaces: &'a [PathBuf],
    /// Directories deeper in those that the user may write in, and that are foreign or lie in one that is.
    pub foreign: &'a BTreeSet<PathBuf>,
    /// Files of root's that a program refuses when they seem to be nobody's, as they do without root.
    pub adopted: &'a BTreeSet<PathBuf>,
    /// Links and directories in the host's `/run` that the box's own is to have too. Each one's parent is among them.
    pub in_run: &'a BTreeSet<PathBuf>,
    /// Files to show in place of the host's.
    pub files: &'a [(PathBuf, Vec<u8>)],
    /// Each veiled directory, and what shows in it.
    pub veils: &'a BTreeMap<PathBuf, BTreeSet<PathBuf>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MountPlan {
    /// By mount point, so that each comes after the one that it is mounted in.
    #[serde(with = "os_text::keys")]
    pub overlays: BTreeMap<PathBuf, Overlay>,
    /// Every entry's parent is an entry too.
    #[serde(with = "os_text::keys")]
    pub skeleton: BTreeMap<PathBuf, SkeletonEntry>,
    /// Nothing of the host's shows at or beneath these. Unlike a mount, a mask stays with a directory that is renamed.
    #[serde(with = "os_text::list")]
    pub masks: BTreeSet<PathBuf>,
    pub veils: Veils,
    pub pins: Pins,
    /// What the box's own `/run` starts with.
    #[serde(with = "os_text::keys")]
    pub run: BTreeMap<PathBuf, SkeletonEntry>,
    /// The directories at and beneath which names may be made and removed. With those that are `protected`, they are all.
    #[serde(with = "os_text::list")]
    pub writable: BTreeSet<PathBuf>,
    /// Stand-ins that have the host's mode, by which the user could write them, as on the host they cannot.
    #[serde(skip)]
    pub protected: BTreeSet<PathBuf>,
    /// The masks that nobody asked for: system directories that the user may not enter, which `--root` gets empty instead.
    #[serde(skip)]
    pub closed: BTreeSet<PathBuf>,
    /// The directories whose entries are in the skeleton, since no host layer shows them.
    #[serde(skip)]
    pub imitated: BTreeSet<PathBuf>,
}

/// A veil is one more overlay, on top of all the others and with no host layer. What shows in it is either in a skeleton
/// of its own, or is a hole: a second mount of the directory or large file that the veil covers.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Veils {
    #[serde(with = "os_text::list")]
    pub directories: BTreeSet<PathBuf>,
    #[serde(with = "os_text::keys")]
    pub skeleton: BTreeMap<PathBuf, SkeletonEntry>,
    #[serde(with = "os_text::list")]
    pub holes: BTreeSet<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overlay {
    pub has_host_layer: bool,
    pub noexec: bool,
    /// Its host layer is a subvolume that is no mount.
    pub is_subvolume: bool,
}

/// One entry of the skeleton.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SkeletonEntry {
    pub look: FileStatus,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// An empty directory or file.
    Nothing,
    /// A directory with the extended attributes of the host's.
    Attributes,
    /// The host's file or link, copied.
    Copy,
    /// The host's file, too large to copy, mounted read-only.
    Bound,
    Given(Vec<u8>),
}

impl MountPlan {
    pub fn new(host: &impl Host, inputs: &PlanInputs) -> Self {
        let mut planner = Planner::new(host, inputs, COPY_BUDGET, None);
        let root = Path::new("/");
        planner.add_directory(root);
        planner.cover(root);
        for own in OWN_DIRECTORIES {
            planner.plan.skeleton.insert(own.into(), planner.invented(Kind::Directory, 0o755, Content::Nothing));
        }
        planner.cover_media();
        planner.fill_run();
        planner.hide_all();
        if !inputs.owner.privileged {
            planner.mend_foreign_directories();
            planner.adopt_files();
        }
        inputs.files.iter().for_each(|(path, bytes)| planner.give(path, bytes));
        let veils = Planner::new(host, inputs, COPY_BUDGET, None).plan_veils();
        // Both overlays must find these in the upper layer, since neither sees what the other copies up.
        for (directory, _) in veils.skeleton.iter().filter(|(_, entry)| entry.look.kind == Kind::Directory) {
            planner.add_directory(directory);
        }
        planner.plan.veils = veils;
        planner.restore_modes();
        Self { pins: inputs.pins.clone(), ..planner.plan }
    }

    /// How to imitate `path` and all in it for a box that is running, and so can get no new mount. The plan copies up
    /// to `bytes`, has about `entries` at most, and has the directories above `path` too.
    pub fn addition(host: &impl Host, inputs: &PlanInputs, path: &Path, bytes: u64, entries: usize) -> Self {
        let mut planner = Planner::new(host, inputs, bytes, Some(entries));
        planner.place(path);
        planner.plan
    }

    /// The mount point of the overlay that `path` is in.
    pub fn overlay_of<'a>(&self, path: &'a Path) -> &'a Path {
        path.ancestors().find(|ancestor| self.overlays.contains_key(*ancestor)).unwrap_or(Path::new("/"))
    }

    /// Files that the user could change on the host but cannot in the box.
    pub fn read_only(&self) -> impl Iterator<Item = &Path> {
        let lost = |entry: &SkeletonEntry| entry.content == Content::Bound && entry.look.mode & 0o200 != 0;
        self.skeleton.iter().filter(move |(_, entry)| lost(entry)).map(|(path, _)| path.as_path())
    }
}

struct Planner<'a, H> {
    host: &'a H,
    inputs: &'a PlanInputs<'a>,
    /// The hidden paths, hashed: to search a tree for each ancestor of each path would be most of the work.
    hidden: HashSet<&'a Path>,
    /// Those that have been found so far, and are no mounts.
    subvolumes: HashSet<PathBuf>,
    plan: MountPlan,
    budget: u64,
    /// If there can be no new overlay: how many entries the skeleton may have instead.
    most_entries: Option<usize>,
}

impl<'a, H: Host> Planner<'a, H> {
    fn new(host: &'a H, inputs: &'a PlanInputs<'a>, budget: u64, most_entries: Option<usize>) -> Self {
        let hidden = inputs.hidden.iter().map(PathBuf::as_path).collect();
        Self { host, inputs, hidden, subvolumes: HashSet::new(), plan: MountPlan::default(), budget, most_entries }
    }

    /// Puts `directory` in an overlay, and plans the mounts beneath it.
    fn cover(&mut self, directory: &Path) {
        let PlanInputs { mounts, owner, workplaces, pins, .. } = *self.inputs;
        let is_pinned = pins.is_at(directory);
        let beneath = |path: &&Path| path.starts_with(directory) && *path != directory;
        // A pin has copies of what is mounted in it.
        let inner = BTreeSet::from_iter(mounts.iter().map(|it| it.at.as_path()).filter(beneath).filter(|_| !is_pinned));
        let pseudo = self.is_pseudo(directory);
        let mount = mount_table::holding(mounts, directory);
        // No overlay may have a part of the host's `/run` for a layer: root's renames are recorded from a mount's root.
        let is_part_of_run = directory.starts_with(MEDIA) && !mount.is_some_and(|mount| mount.at.starts_with(MEDIA));
        let has_host_layer = is_pinned
            || !pseudo && !is_part_of_run && (owner.privileged || inner.is_empty()) && self.most_entries.is_none();
        let inner = BTreeSet::from_iter(inner.into_iter().chain(pins.0.keys().map(PathBuf::as_path).filter(beneath)));
        let overlay = Overlay {
            has_host_layer,
            noexec: mount.is_some_and(|mount| mount.noexec),
            is_subvolume: self.subvolumes.contains(directory) && !is_pinned,
        };
        // An imitated directory can share the overlay of the imitated directory that it is in.
        if has_host_layer
            || directory == Path::new(MEDIA)
            || self.plan.overlays.get(self.plan.overlay_of(directory)) != Some(&overlay)
        {
            self.plan.overlays.insert(directory.to_owned(), overlay);
        }

        let parts: BTreeSet<PathBuf> = if has_host_layer {
            let is_btrfs = !is_pinned && mount.is_some_and(|mount| mount.file_system == "btrfs");
            let subvolumes = if is_btrfs { self.host.subvolumes(directory) } else { Vec::new() };
            self.subvolumes.extend(subvolumes.iter().filter(|path| !inner.contains(path.as_path())).cloned());
            let inner = BTreeSet::from_iter(inner.into_iter().chain(subvolumes.iter().map(PathBuf::as_path)));
            let is_outermost = |at: &&&Path| !at.ancestors().skip(1).any(|above| inner.contains(above));
            inner.iter().filter(is_outermost).map(|at| at.to_path_buf()).collect()
        } else {
            // A directory that cannot be listed can still be passed through, to places that are known.
            let known = inner.iter().copied().chain(workplaces.iter().map(PathBuf::as_path).filter(beneath));
            let known = known.filter_map(|path| path.ancestors().find(|step| step.parent() == Some(directory)));
            self.plan.imitated.extend((!pseudo).then(|| directory.to_owned()));
            let listed = if pseudo { Vec::new() } else { self.host.list(directory) };
            listed.iter().map(|name| directory.join(name)).chain(known.map(Path::to_owned)).collect()
        };
        parts.iter().for_each(|part| self.place(part));
    }

    /// Desktops mount disks beneath [`MEDIA`], which is the one part of the host's `/run` that a box sees.
    fn cover_media(&mut self) {
        let media = Path::new(MEDIA);
        if self.wishes_to_show(media) && self.add_directory(media) {
            self.cover(media);
        }
    }

    /// A directory is there if the user could write in the host's, or if it leads to something else that is there.
    fn fill_run(&mut self) {
        let PlanInputs { owner, root_inside, in_run, .. } = *self.inputs;
        for path in in_run {
            let Some(host) = self.host.look(path) else { continue };
            let is_on_the_way = || in_run.iter().any(|other| other.parent() == Some(path));
            let entry = match host.kind {
                Kind::Link => SkeletonEntry { look: self.stand_in(path, host), content: Content::Copy },
                Kind::Directory if root_inside || !owner.is_foreign(host.uid, host.gid) => {
                    SkeletonEntry { look: self.stand_in(path, host), content: Content::Nothing }
                }
                Kind::Directory if is_on_the_way() => self.invented(Kind::Directory, 0o755, Content::Nothing),
                _ => continue,
            };
            self.plan.run.insert(path.clone(), entry);
        }
    }

    /// A copy in the skeleton is the user's.
    fn adopt_files(&mut self) {
        for path in self.inputs.adopted {
            if self.host.look(path).is_some_and(|host| host.kind == Kind::File && host.uid == 0) {
                self.place(path);
            }
        }
    }

    /// Shows a host path that no host layer shows.
    fn place(&mut self, path: &Path) {
        let is_full = self.most_entries.is_some_and(|most| self.plan.skeleton.len() >= most);
        if is_full || !self.wishes_to_show(path) || !path.parent().is_some_and(|parent| self.add_directory(parent)) {
            return;
        }
        let Some(host) = self.host.look(path) else { return };
        let look = self.stand_in(path, host);
        let content = match look.kind {
            Kind::Directory => {
                self.add_directory(path);
                if self.inputs.pins.is_at(path) || self.is_worth_an_overlay(path, host) {
                    self.cover(path);
                } else if !self.is_pseudo(path) && self.may(path, host, 0o1) {
                    self.plan.imitated.insert(path.to_owned());
                }
                return;
            }
            Kind::Link => Content::Copy,
            Kind::File if self.is_pseudo(path) || !self.may(path, host, 0o4) => Content::Nothing,
            Kind::File if look.size > LARGEST_COPY.min(self.budget) => Content::Bound,
            Kind::File => {
                self.budget -= look.size;
                Content::Copy
            }
            // It would be dead in the box anyway.
            Kind::Special => return,
        };
        self.plan.skeleton.insert(path.to_owned(), SkeletonEntry { look, content });
    }

    /// Shows `bytes` at `path`, where the host has a file or nothing.
    fn give(&mut self, path: &Path, bytes: &[u8]) {
        let Some(parent) = path.parent().filter(|parent| !is_own_directory(parent) && !self.is_pseudo(parent)) else {
            return;
        };
        if self.host.look(parent).is_none() && parent.parent().is_some_and(|above| self.add_directory(above)) {
            self.plan.skeleton.insert(parent.to_owned(), self.invented(Kind::Directory, 0o755, Content::Nothing));
        }
        if self.add_directory(parent) {
            let SkeletonEntry { look, content } = self.invented(Kind::File, 0o644, Content::Given(bytes.to_vec()));
            let host = self.host.look(path).filter(|host| host.kind == Kind::File);
            let look = host.map_or(look, |host| self.stand_in(path, host));
            self.plan.skeleton.insert(path.to_owned(), SkeletonEntry { look, content });
        }
    }

    fn plan_veils(mut self) -> Veils {
        let PlanInputs { veils, files, .. } = *self.inputs;
        let directories = BTreeSet::from_iter(
            veils.keys().filter(|directory| self.shows(directory) && self.add_directory(directory)).cloned(),
        );
        let mut holes = BTreeSet::new();
        for (veil, shown) in veils.iter().filter(|(veil, _)| directories.contains(*veil)) {
            let is_in_hole = |path: &Path| {
                path.ancestors().skip(1).take_while(|above| above != veil).any(|above| shown.contains(above))
            };
            for path in shown.iter().filter(|path| !is_in_hole(path)) {
                // The directories on the way are there even if the path is not, so that the box does not make its own.
                let is_shown = |above: &&Path| self.shows(above) && self.host.look(above).is_some();
                path.ancestors().skip(1).find(is_shown).map(|above| self.add_directory(above));
                match (files.iter().find(|(given, _)| given == path), self.host.look(path)) {
                    (Some((_, bytes)), _) => self.give(path, bytes),
                    (None, Some(host)) if host.kind == Kind::Directory => {
                        holes.extend((self.shows(path) && self.add_directory(path)).then(|| path.clone()));
                    }
                    (None, _) => self.place(path),
                }
            }
        }
        let large = self.plan.skeleton.iter().filter(|(_, entry)| entry.content == Content::Bound);
        holes.extend(large.map(|(path, _)| path.clone()));
        Veils { directories, skeleton: self.plan.skeleton, holes }
    }

    /// Each overlay costs a millisecond, and a stand-in does as well for a directory in which there is nothing to see.
    fn is_worth_an_overlay(&self, directory: &Path, host: FileStatus) -> bool {
        if self.is_pseudo(directory) {
            return self.inputs.mounts.iter().any(|mount| mount.at.starts_with(directory) && !mount.is_pseudo());
        }
        let is_closed_and_empty = || self.access(directory, host) == 0o5 && self.host.is_empty(directory);
        self.inputs.owner.privileged || self.may(directory, host, 0o1) && !is_closed_and_empty()
    }

    /// There are hundreds of hidden paths in a few directories, and in their order each mostly settles the next.
    fn hide_all(&mut self) {
        let (mut covered, mut ready): (Option<&Path>, Option<&Path>) = (None, None);
        for path in self.inputs.hidden.iter().map(PathBuf::as_path) {
            if ready.is_some() && path.parent() == ready && !is_own_directory(path) {
                self.hide(path);
            } else if !covered.is_some_and(|covered| path.starts_with(covered))
                && let Some(place) = self.place_to_hide(path)
            {
                self.hide(place);
                (covered, ready) = (Some(place), place.parent());
            }
        }
    }

    /// `path` or, if its directory does not exist, the first one above it that does not, since the host may make that while
    /// the box runs. Its parent is then in the skeleton. `None` if the box would not see the place anyway.
    fn place_to_hide<'p>(&mut self, path: &'p Path) -> Option<&'p Path> {
        let parent = path.parent().filter(|parent| self.shows(parent) && !is_own_directory(path))?;
        if self.add_directory(parent) {
            return Some(path);
        }
        if self.host.look(parent).is_none() { self.place_to_hide(parent) } else { None }
    }

    /// A directory or file then looks empty, and anything else missing.
    fn hide(&mut self, path: &Path) {
        let is_shown = |look: &FileStatus| matches!(look.kind, Kind::Directory | Kind::File);
        let is_absent = self.inputs.root_inside && SHADOW_FILES.iter().any(|file| path == Path::new(file));
        let host = self.host.look(path).filter(|look| is_shown(look) && !is_absent);
        // Overlayfs merges directories alone, so the stand-in of a file is enough to hide it.
        if host.is_none_or(|host| host.kind == Kind::Directory) {
            self.plan.masks.insert(path.to_owned());
        }
        if let Some(host) = host {
            let look = self.stand_in(path, host);
            self.plan.skeleton.insert(path.to_owned(), SkeletonEntry { look, content: Content::Nothing });
        }
    }

    /// Overlayfs cannot copy up a foreign directory, and so cannot change anything beneath one. A stand-in it can.
    fn mend_foreign_directories(&mut self) {
        let PlanInputs { workplaces, root_inside, .. } = *self.inputs;
        if root_inside {
            SYSTEM_DIRECTORIES.iter().for_each(|directory| self.mend(Path::new(directory), true));
        }
        for directory in SHARED_DIRECTORIES.iter().map(Path::new).chain(workplaces.iter().map(PathBuf::as_path)) {
            // Not every stand-in can have the host's mode, so no directory gets one for nothing.
            if self.plan.skeleton.contains_key(directory) || self.has_anything_to_change(directory) {
                self.mend(directory, false);
            }
        }
        for directory in self.inputs.foreign {
            if !self.plan.skeleton.contains_key(directory) {
                self.mend(directory, false);
            }
        }
    }

    /// Whether the user may change `directory`, or something directly in it.
    fn has_anything_to_change(&self, directory: &Path) -> bool {
        let PlanInputs { owner, root_inside, .. } = *self.inputs;
        let may_change = |path: &Path| {
            let is_open =
                |host: FileStatus| host.uid == owner.uid || host.kind != Kind::Link && self.may(path, host, 0o2);
            self.host.look(path).is_some_and(is_open)
        };
        root_inside
            || may_change(directory)
            || self.host.list(directory).iter().any(|name| may_change(&directory.join(name)))
    }

    /// Gives stand-ins to `top` and to the foreign directories that hang from it: `all`, or those that the user may write.
    fn mend(&mut self, top: &Path, all: bool) {
        let mut pending = Vec::from_iter((self.shows(top) && self.add_directory(top)).then(|| top.to_owned()));
        while let Some(directory) = pending.pop() {
            for path in self.host.list_directories(&directory).into_iter().map(|name| directory.join(name)) {
                let Some(host) = self.host.look(&path).filter(|look| look.kind == Kind::Directory) else {
                    continue;
                };
                let is_foreign = self.inputs.owner.is_foreign(host.uid, host.gid);
                let is_writable = self.inputs.owner.stand_in_mode(host.mode, host.uid, host.gid) & 0o200 != 0;
                if is_foreign && (all || is_writable) && self.may_descend_to(&path) {
                    let entry = SkeletonEntry { look: self.stand_in(&path, host), content: Content::Nothing };
                    self.plan.skeleton.entry(path.clone()).or_insert(entry);
                    if all && !self.may(&path, host, 0o1) {
                        // Every lookup would fail in the host's layer, even that of a file about to be made.
                        self.plan.masks.retain(|mask| !mask.starts_with(&path));
                        self.plan.masks.insert(path.clone());
                        self.plan.closed.insert(path);
                    } else {
                        pending.push(path);
                    }
                }
            }
        }
    }

    /// A stand-in that the user may not write lacks its owner's permission to, and a copy would inherit that. This gives
    /// it back wherever writing can be refused in another way: for a file by the helper, and for a directory by Landlock,
    /// which cannot make an exception beneath a directory that it allows.
    fn restore_modes(&mut self) {
        let owner = self.inputs.owner;
        let MountPlan { skeleton, protected, .. } = &mut self.plan;
        for (path, SkeletonEntry { look, content }) in skeleton.iter_mut().filter(|_| !self.inputs.root_inside) {
            let can_refuse = match look.kind {
                Kind::Directory => path.parent().is_none_or(|parent| protected.contains(parent)),
                kind => kind == Kind::File && *content == Content::Copy,
            };
            let is_reduced = |host: FileStatus| owner.is_foreign(host.uid, host.gid) && host.mode == look.mode | 0o200;
            if can_refuse && look.mode & 0o200 == 0 && self.host.look(path).is_some_and(is_reduced) {
                look.mode |= 0o200;
                protected.insert(path.clone());
            }
        }

        let MountPlan { skeleton, protected, .. } = &self.plan;
        let is_below_protected = |path: &&PathBuf| path.parent().is_none_or(|parent| protected.contains(parent));
        let stand_ins = skeleton.iter().filter(|(_, entry)| entry.look.kind == Kind::Directory).map(|(path, _)| path);
        let mut writable = BTreeSet::from_iter(
            stand_ins.filter(is_below_protected).filter(|path| !protected.contains(*path)).cloned(),
        );
        // Beneath a directory that is foreign and has no stand-in, nothing can be copied up anyway.
        for directory in
            protected.iter().filter(|path| !self.plan.imitated.contains(*path) && !self.hidden.contains(path.as_path()))
        {
            let inner = self.host.list_directories(directory).into_iter().map(|name| directory.join(name));
            writable
                .extend(inner.filter(|path| self.host.look(path).is_some_and(|it| !owner.is_foreign(it.uid, it.gid))));
        }
        self.plan.writable = writable;
    }

    /// [`Self::shows`], cheaply, for a path whose parent is shown.
    fn may_descend_to(&self, path: &Path) -> bool {
        let is_pseudo_mount = self.inputs.mounts.iter().any(|mount| mount.at.as_os_str() == path && mount.is_pseudo());
        !is_pseudo_mount && !self.hidden.contains(path) && !is_own_directory(path)
    }

    /// Puts `directory` and those above it in the skeleton. False if the host has no such directory.
    fn add_directory(&mut self, directory: &Path) -> bool {
        if let Some(entry) = self.plan.skeleton.get(directory) {
            return entry.look.kind == Kind::Directory;
        }
        if directory.parent().is_some_and(|parent| !self.add_directory(parent)) {
            return false;
        }
        let Some(host) = self.host.look(directory).filter(|look| look.kind == Kind::Directory) else { return false };
        let is_foreign = self.inputs.owner.is_foreign(host.uid, host.gid);
        let content = if is_foreign { Content::Nothing } else { Content::Attributes };
        self.plan
            .skeleton
            .insert(directory.to_owned(), SkeletonEntry { look: self.stand_in(directory, host), content });
        true
    }

    /// How the imitation of the host's `path` looks. Without `--root`, it gives the user no more access than they had.
    fn stand_in(&self, path: &Path, host: FileStatus) -> FileStatus {
        let PlanInputs { owner, root_inside, .. } = *self.inputs;
        if !owner.is_foreign(host.uid, host.gid) {
            return host;
        }
        let mode = if root_inside { host.mode } else { host.mode & !0o700 | self.access(path, host) << 6 };
        FileStatus { mode, uid: owner.uid, gid: owner.gid, ..host }
    }

    fn access(&self, path: &Path, host: FileStatus) -> u32 {
        let by_mode = self.inputs.owner.stand_in_mode(host.mode, host.uid, host.gid) >> 6 & 0o7;
        // An access list grants no more than the group bits show.
        let may_have_more = host.uid != self.inputs.owner.uid && host.mode >> 3 & 0o7 & !by_mode != 0;
        if may_have_more { by_mode | self.host.access(path) } else { by_mode }
    }

    fn may(&self, path: &Path, host: FileStatus, bit: u32) -> bool {
        self.inputs.owner.privileged || self.access(path, host) & bit != 0
    }

    fn invented(&self, kind: Kind, mode: u32, content: Content) -> SkeletonEntry {
        let Owner { uid, gid, .. } = *self.inputs.owner;
        SkeletonEntry { look: FileStatus { kind, mode, uid, gid, size: 0, modified: (0, 0), changed: (0, 0) }, content }
    }

    fn is_pseudo(&self, path: &Path) -> bool {
        mount_table::holding(self.inputs.mounts, path).is_some_and(Mount::is_pseudo)
    }

    fn wishes_to_show(&self, path: &Path) -> bool {
        !is_own_directory(path) && !path.ancestors().any(|ancestor| self.hidden.contains(ancestor))
    }

    /// Whether the box is to see what the host has at `path`.
    fn shows(&self, path: &Path) -> bool {
        self.wishes_to_show(path) && !self.is_pseudo(path)
    }
}
