//! A box's changes as they lie on disk.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cordon_base::os_text;
use cordon_changes::{Pins, Run};
use cordon_confine::Owner;
use serde::{Deserialize, Serialize};

use crate::resolve_links;

/// Everything needed to read a box's changes with no mounts.
///
/// A box has many overlays but **one upper tree**, laid out like `/`: the overlay at `/usr` has `upper/usr` as its
/// upper layer. The box's version of `/a/b` is therefore `upper/a/b` whatever the host's mount table was or is, and
/// what lies beneath it is the host's `/a/b`, unless that is [hidden](Self::hidden) or [pinned](Self::pins).
///
/// The tree is in overlayfs's format, with attributes named by [`Owner::overlay_xattr`]:
///
/// - A character device 0:0 is a deletion, and a directory whose `opaque` is `y` replaces the host's.
/// - In a [privileged](Owner::privileged) box, a directory with a `redirect` was renamed from there. An absolute redirect
///   starts at the root of the host mount that holds the directory, or at the nearest directory with a `subvolume`. A copy of a host file with several links has an
///   `nlink` attribute and one more link, under `work/`, through which its other names see the change.
/// - Being in the tree is not being changed: it also holds files that were only opened, and the directories above changes.
/// - In a rootless box everything belongs to the owner. A file or directory that is [foreign](Owner::is_foreign) on the
///   host is here as a stand-in: its owner says nothing, and a directory's mode is unchanged if it is the host's or
///   [`Owner::stand_in_mode`]. So a directory may be neither writable nor readable until its mode is changed.
#[derive(Clone, Debug)]
pub struct Layers {
    pub upper: PathBuf,
    pub owner: Owner,
    /// Whether the owner's uid and gid are 0 inside the box, as with a rootless `--root`.
    pub owner_is_root_inside: bool,
    /// Host paths, with links resolved, that were hidden in any run. The box saw an empty directory or file there, or
    /// nothing, so no deletion in the upper tree is meant for what the host has at or beneath them.
    pub hidden: BTreeSet<PathBuf>,
    /// Directories in which, in some run, nothing showed but what is `shown`.
    pub veiled: BTreeSet<PathBuf>,
    pub shown: BTreeSet<PathBuf>,
    pub pins: Pins,
    /// Oldest first.
    pub runs: Vec<Run>,
}

impl Layers {
    /// The paths that the box is kept from, with all beneath them: those that are hidden, and what the host has behind
    /// each veil. A directory that cannot be listed adds nothing.
    pub fn withheld(&self) -> Vec<PathBuf> {
        let entries = |directory: PathBuf| directory.read_dir().into_iter().flatten().flatten();
        let leads_on = |path: &PathBuf| self.shown.range(path.clone()..).next().is_some_and(|it| it.starts_with(path));
        let (mut withheld, mut ahead) =
            (Vec::from_iter(self.hidden.iter().cloned()), Vec::from_iter(self.veiled.clone()));
        while let Some(directory) = ahead.pop() {
            for path in entries(directory).map(|entry| entry.path()).filter(|path| !self.shown.contains(path)) {
                if leads_on(&path) { &mut ahead } else { &mut withheld }.push(path);
            }
        }
        // Managers of dotfiles leave a link where a store is expected, and programs ask for it by that name.
        let usual = std::env::home_dir().into_iter().flat_map(|home| [home.join(".config"), home]);
        let links = usual.flat_map(entries).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        withheld.extend(links.map(|link| link.path()).filter(|link| self.hidden.contains(&resolve_links(link))));
        withheld
    }

    /// Where the box's version of the absolute `path` is, if it has one.
    pub fn upper_path(&self, path: &Path) -> PathBuf {
        self.upper.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.hidden.contains(ancestor))
    }
}

/// What a run hid, veiled or showed, as in [`Layers`]. A box's history stores it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HiddenPaths {
    #[serde(skip_serializing_if = "BTreeSet::is_empty", with = "os_text::list")]
    pub hidden: BTreeSet<PathBuf>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty", with = "os_text::list")]
    pub veiled: BTreeSet<PathBuf>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty", with = "os_text::list")]
    pub shown: BTreeSet<PathBuf>,
}
