//! Bounded searches of the host.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::Layers;
use crate::meta::Time;
use crate::version::Version;

/// How many entries a search looks at: about a second's work.
const MAX_ENTRIES: usize = 500_000;

/// For each of the host's `files`, by its path, the other hard links to it that can be found. Nothing records them, so
/// the file system is searched, from near to far.
pub(crate) fn other_names(layers: &Layers, files: &[&Version]) -> HashMap<PathBuf, Vec<PathBuf>> {
    let mut by_device: HashMap<u64, HashMap<u64, &Version>> = HashMap::new();
    for file in files {
        if let Ok(status) = file.source.symlink_metadata() {
            by_device.entry(status.dev()).or_default().insert(status.ino(), file);
        }
    }
    let mut names: HashMap<PathBuf, Vec<PathBuf>> = HashMap::new();
    for (device, wanted) in by_device {
        let mut missing: u64 = wanted.values().map(|file| u64::from(file.meta.links) - 1).sum();
        let start = wanted.values().map(|file| &file.source).min().expect("a device has a file");
        let is_here = |directory: &Path| {
            !layers.is_out_of_sight(directory) && directory.metadata().is_ok_and(|it| it.dev() == device)
        };
        let rings = start.ancestors().skip(1).zip(start.ancestors()).take_while(|(directory, _)| is_here(directory));
        let entries =
            rings.flat_map(|(directory, searched)| walk(directory, move |inner| inner != searched && is_here(inner)));
        for entry in entries.take(MAX_ENTRIES) {
            let Some(file) = wanted.get(&entry.ino()) else { continue };
            let path = entry.path();
            if path != file.source && !layers.is_out_of_sight(&path) {
                names.entry(file.source.clone()).or_default().push(path);
                missing = missing.saturating_sub(1);
            }
            if missing == 0 {
                break;
            }
        }
    }
    names
}

/// Whether a file beneath `directory` that `counts` was written after `time`. In too large a directory, one may have
/// been.
pub(crate) fn has_file_newer_than(directory: &Path, time: Time, counts: impl Fn(&Path) -> bool) -> bool {
    let mut entries = walk(directory, |inner| !inner.ends_with(".git"));
    let is_newer = |entry: fs::DirEntry| {
        let written = entry.metadata().ok().filter(fs::Metadata::is_file).and_then(|status| status.modified().ok());
        written.is_some_and(|written| Time::from(written) > time) && counts(&entry.path())
    };
    entries.by_ref().take(MAX_ENTRIES).any(is_newer) || entries.next().is_some()
}

/// All that can be listed in `top` and the directories that it `enters`, nearest first. No link is followed.
fn walk(top: &Path, enters: impl Fn(&Path) -> bool) -> impl Iterator<Item = fs::DirEntry> {
    let mut directories = VecDeque::from([top.to_owned()]);
    let mut listing: Option<fs::ReadDir> = None;
    std::iter::from_fn(move || {
        loop {
            match listing.as_mut().and_then(Iterator::next) {
                Some(Ok(entry)) => {
                    if entry.file_type().is_ok_and(|kind| kind.is_dir()) && enters(&entry.path()) {
                        directories.push_back(entry.path());
                    }
                    return Some(entry);
                }
                Some(Err(_)) | None => listing = fs::read_dir(directories.pop_front()?).ok(),
            }
        }
    })
}
