//! All that a commit must get right about a tree of files.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Scene;

/// Dates everything in the working directory to long ago, so that any later change of time shows.
pub const AGE: &str = "find . -depth -exec touch -h -d 2001-02-03T04:05:06.789 {} +";
const RECENT: i64 = 1_600_000_000;

pub type Tree = BTreeMap<PathBuf, String>;

/// A description of each path under `top`. Times that a run sets to "now" all read alike.
pub fn tree(top: &Path) -> Tree {
    let (mut tree, mut first_names) = (Tree::new(), HashMap::new());
    let mut pending = vec![PathBuf::new()];
    while let Some(relative) = pending.pop() {
        let path = top.join(&relative);
        let meta = path.symlink_metadata().unwrap();
        let body = if meta.is_dir() {
            let mut names: Vec<_> =
                fs::read_dir(&path).unwrap().map(|it| relative.join(it.unwrap().file_name())).collect();
            names.sort();
            pending.extend(names);
            String::new()
        } else {
            let content = if meta.is_file() { fs::read(&path).unwrap() } else { Vec::new() };
            let first_name = first_names.entry(meta.ino()).or_insert(relative.clone());
            format!(
                "{:?} {:?}, {} links with {first_name:?}",
                String::from_utf8_lossy(&content),
                path.read_link().ok(),
                meta.nlink()
            )
        };
        let time = (meta.mtime() < RECENT).then_some((meta.mtime(), meta.mtime_nsec()));
        tree.insert(
            relative,
            format!("{:o} {}:{} {time:?} {:?} {body}", meta.mode(), meta.uid(), meta.gid(), xattrs(&path)),
        );
    }
    tree
}

fn xattrs(path: &Path) -> BTreeMap<String, String> {
    let mut names = [0; 4096];
    let length = rustix::fs::llistxattr(path, &mut names).unwrap();
    let names = String::from_utf8_lossy(&names[..length]);
    let names = names.split_terminator('\0').filter(|name| !["user.cordon.box", "security.selinux"].contains(name));
    names.map(|name| (name.to_owned(), xattr(path, name).unwrap())).collect()
}

pub fn xattr(path: &Path, name: &str) -> Option<String> {
    let mut value = [0; 4096];
    rustix::fs::lgetxattr(path, name, &mut value).ok().map(|length| value[..length].escape_ascii().to_string())
}

/// The paths at which two trees differ, with both descriptions.
pub fn differences(got: &Tree, wanted: &Tree) -> String {
    let paths = got.keys().chain(wanted.keys().filter(|path| !got.contains_key(*path)));
    let differing = paths.filter(|path| got.get(*path) != wanted.get(*path));
    differing.map(|path| format!("{path:?}\n     got {:?}\n  wanted {:?}\n", got.get(path), wanted.get(path))).collect()
}

/// Makes the folders `native` and `boxed`, each filled by `start`.
pub fn twins(scene: &Scene, start: &str) {
    scene.host_sh(&format!("for side in native boxed; do (mkdir $side; cd $side; {start}; {AGE}); done")).run();
}

pub fn twins_differ(scene: &Scene) -> String {
    differences(&tree(&scene.path("boxed")), &tree(&scene.path("native")))
}
