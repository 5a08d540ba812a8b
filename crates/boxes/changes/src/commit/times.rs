//! The times that committed files get, so that make and its like rebuild what they must.
//!
//! To the host, a file is written when it is committed. With the time at which the box wrote it, it could be older than
//! something that the host has since built from its old content.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::Layers;
use crate::change::{Change, Sharing, index_of};
use crate::meta::{Kind, Time};
use crate::search::has_file_newer_than;

/// How object files, archives, classes, bitcode and WebAssembly begin.
const COMPILED: [&[u8; 4]; 5] = [b"\x7fELF", b"!<ar", b"\xca\xfe\xba\xbe", b"BC\xc0\xde", b"\0asm"];
const BUILD_FILES: [&str; 6] = ["Makefile", "GNUmakefile", "makefile", "build.ninja", "Cargo.toml", "pom.xml"];

/// Gives what the box wrote the present time, in the order in which it wrote them. A time that a program set is kept.
/// Gives a new time to the files that the box wrote, and returns the first and the last time given.
pub(super) fn renew_written(layers: &Layers, changes: &mut [Change]) -> Option<(Time, Time)> {
    let is_written = |change: &Change| {
        let Some(time) = change.boxed.as_ref().map(|boxed| boxed.meta.attrs.mtime) else { return false };
        let is_the_hosts = matches!(change.sharing, Sharing::Moved | Sharing::Host { stale: false, .. })
            || change.host.as_ref().is_some_and(|host| host.meta.attrs.mtime == time);
        let is_merged = change.latest().text.is_some();
        !is_the_hosts && (is_merged || layers.was_running_at(time))
    };
    let mut written: Vec<usize> = (0..changes.len()).filter(|&index| is_written(&changes[index])).collect();

    // The other way round, what the box built must stay older than a source that the host has edited since.
    let mut projects = Projects::default();
    let mut built: HashMap<PathBuf, Vec<usize>> = HashMap::new();
    for &index in &written {
        if let Some(project) = projects.of(&changes[index].path).filter(|_| is_built(changes, index)) {
            built.entry(project).or_default().push(index);
        }
    }
    let mut outdated = BTreeSet::new();
    for (project, products) in built {
        let first = products.iter().map(|&index| changes[index].latest().meta.attrs.mtime).min().unwrap_or_default();
        // In a pin it built from the sources as they were then.
        let first = layers.pins.holding(&project).map_or(first, |(_, pin)| first.min(pin.taken.into()));
        if has_file_newer_than(&project, first, |path| index_of(changes, path).is_none()) {
            outdated.extend(products);
        }
    }
    written.retain(|index| !outdated.contains(index));
    renew(changes, &written)
}

/// Gives the sources that an undo brings back the present time, in each project where the host has written anything
/// `since` the commit. Elsewhere they get back their own.
pub(super) fn renew_restored(changes: &mut [Change], since: Time) -> Option<(Time, Time)> {
    let (mut projects, mut has_moved_on) = (Projects::default(), HashMap::new());
    let mut restored = Vec::new();
    for (index, change) in changes.iter().enumerate() {
        let is_rewritten = change.boxed.as_ref().is_some_and(|it| it.meta.kind == Kind::File) && !change.same_content;
        let Some(project) = projects.of(&change.path).filter(|_| is_rewritten && !is_built(changes, index)) else {
            continue;
        };
        if *has_moved_on.entry(project).or_insert_with_key(|project| has_file_newer_than(project, since, |_| true)) {
            restored.push(index);
        }
    }
    // A link to the old inode would have its old time.
    for &index in &restored {
        if matches!(changes[index].sharing, Sharing::Moved) {
            changes[index].sharing = Sharing::Severed;
        }
    }
    renew(changes, &restored)
}

/// Equal times stay equal, and the others end up a nanosecond apart.
fn renew(changes: &mut [Change], which: &[usize]) -> Option<(Time, Time)> {
    let old: BTreeSet<Time> = which.iter().map(|&index| changes[index].latest().meta.attrs.mtime).collect();
    let now = Time::now();
    let new: HashMap<Time, Time> =
        old.iter().rev().zip(0..).map(|(&time, age)| (time, now - Duration::from_nanos(age))).collect();
    for &index in which {
        if let Some(boxed) = &mut changes[index].boxed {
            boxed.meta.attrs.mtime = new[&boxed.meta.attrs.mtime];
        }
    }
    old.first().map(|first| (new[first], now))
}

/// Whether a file is a compiler's output, or lies in a directory that is tagged as a cache, as cargo's `target` is.
fn is_built(changes: &[Change], index: usize) -> bool {
    let (path, version) = (&changes[index].path, changes[index].latest());
    let is_tagged = |directory: &Path| {
        let tag = directory.join("CACHEDIR.TAG");
        index_of(changes, &tag).is_some() || tag.exists()
    };
    let mut magic = [0; 4];
    version.meta.kind == Kind::File
        && (version.open().is_ok_and(|file| file.read_exact_at(&mut magic, 0).is_ok()) && COMPILED.contains(&&magic)
            || path.ancestors().skip(1).any(is_tagged))
}

/// The project that each directory belongs to: the nearest repository above it, or else the outermost directory with a
/// build file.
#[derive(Default)]
struct Projects(HashMap<PathBuf, Option<PathBuf>>);

impl Projects {
    fn of(&mut self, file: &Path) -> Option<PathBuf> {
        let directory = file.parent()?;
        if let Some(known) = self.0.get(directory) {
            return known.clone();
        }
        let has = |name: &str| directory.join(name).exists();
        let project = match has(".git") {
            true => Some(directory.to_owned()),
            false => self.of(directory).or_else(|| BUILD_FILES.into_iter().any(has).then(|| directory.to_owned())),
        };
        self.0.insert(directory.to_owned(), project.clone());
        project
    }
}
