//! Choosing some of a box's changes, so that both they and the rest still make sense.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};

use super::tidy::UpperFixup;
use crate::change::{Change, Move, Sharing, Upper, Visibility, index_of};
use crate::change_set::{Changes, Rename};
use crate::meta::{CAPABILITIES, Stamp, Time};
use crate::version::Version;
use crate::wine::{HiveFile, RegistryChange};
use crate::{error, merge};

/// The changes to commit. A directory comes just before what is in it.
pub struct Selection {
    pub(super) chosen: Vec<Change>,
    registry: Vec<RegistryChange>,
    /// Each chosen half of a move whose other half is left in the box, and that other half.
    split_moves: Vec<(PathBuf, PathBuf)>,
    /// Where confined programs go.
    pub(super) programs: HashSet<PathBuf>,
    /// How to make the box see the host's version of what was chosen.
    pub(super) upper_fixups: Vec<UpperFixup>,
    pub(super) scanned_at: Time,
}

impl Selection {
    /// Chooses the changes that are `wanted`, the new directories that they lie in, the contents of those that they
    /// remove, and the other names of the files that they change in place.
    pub fn new(
        changes: Changes,
        wanted: impl Fn(&Change) -> bool,
        wanted_in_registry: impl Fn(&RegistryChange) -> bool,
    ) -> Result<Self> {
        let mut chosen: Vec<bool> = changes.all.iter().map(wanted).collect();
        add_links(&changes, &mut chosen);
        let parents: Vec<Option<usize>> = changes.all.iter().map(|it| changes.index_of(it.path.parent()?)).collect();
        for (child, parent) in parents.iter().enumerate().rev() {
            if let Some(parent) = parent.filter(|&parent| changes.all[parent].makes_directory()) {
                chosen[parent] |= chosen[child];
            }
        }
        for (child, parent) in parents.iter().enumerate() {
            if let Some(parent) = parent.filter(|&parent| changes.all[parent].removes_directory()) {
                chosen[child] |= chosen[parent];
            }
        }

        let split_moves = split_moves(&changes, &chosen);
        let mut upper_fixups = Vec::new();
        for rename in &changes.renames {
            upper_fixups.extend(complete(&changes, rename, &chosen)?);
        }
        upper_fixups.extend(spent(&changes, &chosen));

        let takes = |path: &Path| changes.index_of(path).is_some_and(|index| chosen[index]);
        let stays = |it: &Change| matches!(it.sharing, Sharing::Moved) && !takes(&it.latest().source);
        let copies: Vec<bool> = changes.all.iter().map(stays).collect();
        let mut selected = Vec::new();
        for ((mut change, chosen), copy) in changes.all.into_iter().zip(chosen).zip(copies) {
            // While the old name stays on the host, the new one must not be a link to it.
            if copy {
                change.sharing = Sharing::Alone;
            }
            if chosen && change.removes_directory() && change.shelters || chosen && change.replaces_mount() {
                return Err(error::shelters(&change.path));
            }
            selected.extend(chosen.then_some(change));
        }
        let (registry, left): (Vec<_>, Vec<_>) = changes.registries.changes.into_iter().partition(wanted_in_registry);
        let mut selection = Self {
            chosen: selected,
            registry,
            split_moves,
            programs: HashSet::new(),
            upper_fixups,
            scanned_at: changes.scanned_at,
        };
        for file in changes.registries.files {
            selection.merge_registry(file, &left);
        }
        Ok(selection)
    }

    /// All of the sorted `changes`, which are not a box's.
    pub(super) fn of(changes: Vec<Change>, scanned_at: Time) -> Self {
        Self {
            chosen: changes,
            registry: Vec::new(),
            split_moves: Vec::new(),
            programs: HashSet::new(),
            upper_fixups: Vec::new(),
            scanned_at,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Change> {
        self.chosen.iter().filter(|change| change.visibility == Visibility::Listed)
    }

    pub fn registry(&self) -> &[RegistryChange] {
        &self.registry
    }

    /// Each chosen half of a move whose other half is left in the box, and that other half.
    pub fn split_moves(&self) -> &[(PathBuf, PathBuf)] {
        &self.split_moves
    }

    /// Settles each conflict in which the two sides' edits do not overlap. Returns how many there were.
    pub fn merge(&mut self) -> usize {
        self.chosen.iter_mut().map(merge::merge).filter(|merged| *merged).count()
    }

    /// Adds the step that brings the chosen changes to a registry file, if it has any. The box keeps those `left`.
    fn merge_registry(&mut self, file: HiveFile, left: &[RegistryChange]) {
        let path = file.change.path.clone();
        let is_here = |change: &&RegistryChange| *change.file == *path;
        if !self.registry.iter().any(|change| is_here(&change)) {
            return;
        }
        if file.change.upper == Upper::Removable && !left.iter().any(|change| is_here(&change)) {
            self.upper_fixups.push(UpperFixup::Remove((&path).into()));
        }
        let change = file.merged(self.registry.iter().filter(is_here).map(|it| &it.edit), self.scanned_at);
        self.chosen.insert(self.chosen.partition_point(|it| it.path < path), change);
    }

    /// Moves each executable to its [`confined_path`], and puts in its place the text that `launcher` gives for it.
    /// Returns how many there were. Only the program behind a host file that `is_launcher` is ever replaced.
    pub fn confine(
        &mut self,
        launcher: impl Fn(&Path) -> Vec<u8>,
        is_launcher: impl Fn(&Path) -> bool,
    ) -> Result<usize> {
        let mut programs = Vec::new();
        for change in self.chosen.iter_mut().filter(|change| change.visibility == Visibility::Listed) {
            let Some(boxed) = change.boxed.as_mut().filter(|boxed| boxed.meta.is_executable()) else { continue };
            let same_content = change.same_content;
            change.sharing = Sharing::Severed;
            boxed.meta.attrs.mode &= 0o777;
            boxed.meta.attrs.xattrs.remove(CAPABILITIES);
            if is_library(&change.path, boxed)? {
                // Loading a library takes no permission to execute it.
                boxed.meta.attrs.mode &= 0o666;
                continue;
            }
            let path = confined_path(&change.path);
            let host = Version::on_host(&path)?;
            if let Some(host) = &host {
                if host.meta.is_dir() || !is_launcher(&change.path) {
                    return Err(error::in_the_way(&path));
                } else if same_content {
                    // The box only touched a launcher, which must not take the place of its own program.
                    continue;
                }
            }
            programs.push(Change { sharing: Sharing::Severed, ..Change::new(path, host, Some(boxed.clone())) });
            boxed.set_text(launcher(&change.path));
            change.same_content = false;
        }
        if let Some(program) = programs.iter().find(|program| index_of(&self.chosen, &program.path).is_some()) {
            return Err(error::in_the_way(&program.path));
        }
        self.programs.extend(programs.iter().map(|program| program.path.clone()));
        let count = programs.len();
        self.chosen.extend(programs);
        self.chosen.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(count)
    }
}

fn add_links(changes: &Changes, chosen: &mut [bool]) {
    let rewritten: HashSet<Stamp> = changes.all.iter().filter_map(Change::rewrites).collect();
    let file_of = |change: &Change| {
        change.rewrites().or(change.host.as_ref().map(|host| host.meta.stamp)).filter(|it| rewritten.contains(it))
    };
    let taken: HashSet<Stamp> = changes
        .all
        .iter()
        .zip(&*chosen)
        .filter(|(_, chosen)| **chosen)
        .filter_map(|(change, _)| file_of(change))
        .collect();
    for (change, chosen) in changes.all.iter().zip(chosen) {
        *chosen |= file_of(change).is_some_and(|file| taken.contains(&file));
    }
}

/// A directory can stay in both places while its files move one by one.
fn split_moves(changes: &Changes, chosen: &[bool]) -> Vec<(PathBuf, PathBuf)> {
    let taken = changes.all.iter().zip(chosen).filter(|(change, chosen)| **chosen && !change.latest().meta.is_dir());
    let split = taken.filter_map(|(change, _)| {
        let (Move::From { path: other, .. } | Move::To(other)) = change.moved.as_ref()?;
        (!chosen[changes.index_of(other)?]).then(|| (change.path.clone(), other.clone()))
    });
    split.collect()
}

/// The box reads a renamed directory's files from their old place, so the new directory is committed whole, and no
/// later than any change to the old. From then on the box reads them from the new place.
fn complete(changes: &Changes, rename: &Rename, chosen: &[bool]) -> Result<Option<UpperFixup>> {
    let Rename { from, to, mount } = rename;
    let listed = |path| changes.range(path).filter(|&index| changes.all[index].visibility == Visibility::Listed);
    if !listed(from).chain(listed(to)).any(|index| chosen[index]) {
        return Ok(None);
    }
    if !listed(to).all(|index| chosen[index]) {
        return Err(error::split_rename(from, to));
    }
    let within = Path::new("/").join(to.strip_prefix(mount).unwrap_or(to));
    Ok(Some(UpperFixup::Redirect { directory: to.into(), to: within.into() }))
}

/// The upper entries that will hold nothing that the host has not.
fn spent(changes: &Changes, chosen: &[bool]) -> Vec<UpperFixup> {
    let mut spent = Vec::new();
    let mut next = 0;
    while let Some(change) = changes.all.get(next) {
        let free = |index: usize| chosen[index] && changes.all[index].upper != Upper::Needed;
        let removable = change.upper == Upper::Removable && !change.keeps_directory();
        if removable && free(next) && changes.range(&change.path).all(free) {
            spent.push(UpperFixup::Remove((&change.path).into()));
            next = changes.range(&change.path).end;
        } else {
            next += 1;
        }
    }
    spent
}

/// Where a program is kept once a launcher has its name: in the same directory, since programs find their files by
/// that.
pub fn confined_path(program: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.extend([program.file_name().unwrap_or_default(), ".confined".as_ref()]);
    program.with_file_name(name)
}

fn is_library(path: &Path, version: &Version) -> Result<bool> {
    let mut parts = path.file_name().unwrap_or_default().as_bytes().split(|&byte| byte == b'.').skip(1);
    if !parts.any(|part| part == b"so" || part == b"node") {
        return Ok(false);
    }
    let mut magic = Vec::new();
    version.open()?.take(4).read_to_end(&mut magic).cannot_at("read", path)?;
    Ok(magic == b"\x7fELF")
}
