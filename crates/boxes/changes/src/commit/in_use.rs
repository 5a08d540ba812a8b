//! Host files that some program has open for writing. Replacing one would send all that it writes later to nowhere.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cordon_sys::lease::has_writers;
use rustix::fs::OFlags;

use crate::dir::{Entry, entries_if_listable};
use crate::meta::{Kind, Meta};
use crate::version::Version;

/// The files that were open for writing in the processes that the caller may inspect, with the id of one for each.
/// The kernel has the last word where it gives one; this names the writer, and answers where the kernel will not.
pub struct Writers(HashMap<PathBuf, u32>);

pub struct InUse {
    pub path: PathBuf,
    /// The writer's process id and name, if they are known.
    pub by: Option<(u32, String)>,
}

impl Writers {
    /// A process in a user namespace of its own may inspect no other, so this must come before it enters one.
    pub fn survey() -> Self {
        let own_mounts = fs::read_link("/proc/self/ns/mnt").ok();
        let mut open = HashMap::new();
        for process in entries_if_listable(Path::new("/proc")) {
            let Some(pid) = process.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
            // The paths of a process in a box are the box's.
            if fs::read_link(process.path().join("ns/mnt")).ok() != own_mounts {
                continue;
            }
            // The mode of each link there is that of its descriptor.
            let is_for_writing =
                |link: &fs::DirEntry| link.metadata().is_ok_and(|it| it.permissions().mode() & 0o200 != 0);
            let paths = entries_if_listable(&process.path().join("fd"))
                .filter(is_for_writing)
                .flat_map(|link| fs::read_link(link.path()));
            open.extend(paths.map(|path| (path, pid)));
        }
        Self(open)
    }

    /// Returns those of `files` that some program has open for writing.
    pub(super) fn in_use<'a>(&self, files: impl Iterator<Item = &'a Version>) -> Vec<InUse> {
        let mut in_use = BTreeMap::new();
        for file in files {
            let by = self.of(&file.source);
            // A file that may be replaced need not be readable, and then only the survey can tell.
            if file.open().ok().and_then(|file| has_writers(&file)).unwrap_or(by.is_some()) {
                in_use.insert(file.source.clone(), by);
            }
        }
        in_use.into_iter().map(|(path, by)| InUse { path, by }).collect()
    }

    fn of(&self, path: &Path) -> Option<(u32, String)> {
        let pid = *self.0.get(path)?;
        let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
        Some((pid, String::from_utf8_lossy(name.trim_ascii_end()).into_owned()))
    }
}

/// Whether the kernel says that the entry is open for writing.
pub(super) fn is_being_written(entry: Entry, meta: &Meta) -> bool {
    meta.kind == Kind::File && entry.open_file(OFlags::RDONLY).is_ok_and(|file| has_writers(&file) == Some(true))
}
