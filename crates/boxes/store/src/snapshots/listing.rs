//! A snapshot as it is stored: a tree of a box's changes, whose files name their contents.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use cordon_confine::Owner;
use cordon_sys::tree::entries;
use rustix::fs::Stat;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::attributes::Attributes;
use crate::layout::CHANGES;

/// Begins a snapshot, and the journal of a restore.
const HEADER: &[u8] = b"cordon snapshot 1\n";

#[derive(Serialize, Deserialize)]
pub(super) struct Listing {
    /// The entries of the box's directory that hold its changes.
    pub top: Vec<Node>,
    /// If the box was running, its record of what to clean up, which says what is only scaffold.
    pub cleanup: Option<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Node {
    pub name: CString,
    pub attributes: Attributes,
    pub content: Content,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Content {
    /// The entries are sorted by name.
    Directory(Vec<Node>),
    /// `name` is that of its bytes in the store, and is shared by its hard links and by no other file.
    File {
        name: String,
        is_linked: bool,
    },
    Link(CString),
    Special {
        device: u64,
    },
}

impl Node {
    /// Calls `visit` with the content of each file at or beneath this, and whether that file has other links.
    pub fn for_each_file<'a>(&'a self, visit: &mut impl FnMut(&'a str, bool)) {
        match &self.content {
            Content::Directory(nodes) => nodes.iter().for_each(|node| node.for_each_file(visit)),
            Content::File { name, is_linked } => visit(name, *is_linked),
            Content::Link(_) | Content::Special { .. } => {}
        }
    }
}

/// Names one version of one file, provided that any later write is sure to move its ctime.
pub(super) fn version_name(status: &Stat) -> String {
    format!("{:x}-{:x}-{:x}", status.st_ino, status.st_ctime, status.st_ctime_nsec)
}

pub(super) fn sorted_names(directory: impl AsFd) -> io::Result<Vec<CString>> {
    let mut names = Vec::from_iter(entries(directory)?.into_iter().map(|(name, _)| name));
    names.sort();
    Ok(names)
}

/// The names in a box's `directory` that hold its changes, sorted. Only root's overlays keep anything in `work`.
pub(super) fn top_names(directory: BorrowedFd, owner: &Owner) -> io::Result<Vec<CString>> {
    let is_kept = |name: &CStr| {
        CHANGES.iter().any(|it| it.as_bytes() == name.to_bytes()) && (owner.privileged || name != c"work")
    };
    Ok(sorted_names(directory)?.into_iter().filter(|name| is_kept(name)).collect())
}

pub(super) fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_extend(value, HEADER.to_vec()).map_err(io::Error::other)
}

pub(super) fn read<T: DeserializeOwned>(file: &Path) -> io::Result<T> {
    let value = std::fs::read(file)?.strip_prefix(HEADER).and_then(|body| postcard::from_bytes(body).ok());
    value.ok_or_else(|| io::Error::other("it is damaged, or from a newer cordon"))
}
