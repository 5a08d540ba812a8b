//! The files that a run of processes had made, changed or deleted by some event.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use cordon_base::{Diagnostic, Result};

use super::scan::{self, Scanned};
use crate::file_tree::{InodeId, Kind, ROOT, Tree};
use crate::files::{Before, Files, Item, LONGEST_PATH, Version};
use crate::investigation::{Investigation, WorkMeter};
use crate::layout::Edit;

/// The files as they stood once the event `at` was over, or else at the end.
pub fn files(investigation: Investigation, at: Option<u64>) -> Result<Files> {
    let scan = scan::in_detail(investigation, at.unwrap_or(u64::MAX))?;
    if let Some(at) = at.filter(|at| *at > scan.history.end.event) {
        let cause = format!("there is no event {at}: the recording has {}", scan.history.end.event);
        return Err(Diagnostic::new(cause, "`cordon timeline` gives the number of each event"));
    }
    plan(investigation, &scan)
}

pub fn plan(investigation: Investigation, Scanned { history, tree, .. }: &Scanned) -> Result<Files> {
    let mut planner = Planner { tree, started: history.started, items: Vec::new(), placed: HashMap::new() };
    let mut meter = WorkMeter::new(investigation, "listing the files", 0);
    let mut directories = vec![(ROOT, PathBuf::from("/"), false)];
    while let Some((directory, path, is_new)) = directories.pop() {
        for (name, slot) in &tree[directory].slots {
            meter.step(0)?;
            let (path, host) = (path.join(name), slot.host.filter(|_| !is_new));
            if path == Path::new("/proc") || path == Path::new("/sys") {
                continue;
            }
            let is_moved = slot.now != host;
            if is_moved || slot.now.is_some_and(|id| tree[id].changed.is_some()) {
                planner.add(&path, slot.now, host);
            }
            let inner =
                slot.now.filter(|id| tree[*id].kind == Kind::Directory && tree.is_latest_name(*id, directory, name));
            if let Some(inner) = inner.filter(|_| path.as_os_str().len() <= LONGEST_PATH) {
                directories.push((inner, path, is_moved));
            }
        }
    }
    Ok(Files { items: planner.items, spool: None, caveat: None })
}

struct Planner<'a> {
    tree: &'a Tree,
    started: u64,
    items: Vec<Item>,
    /// The item of each file that has one.
    placed: HashMap<InodeId, usize>,
}

impl Planner<'_> {
    fn add(&mut self, path: &Path, now: Option<InodeId>, host: Option<InodeId>) {
        let inode = now.map(|id| &self.tree[id]);
        let version = match now.zip(inode) {
            _ if path.as_os_str().len() > LONGEST_PATH => Version::Unknown,
            None => Version::Deleted,
            Some((id, inode)) => match &inode.kind {
                Kind::Directory => Version::Directory { is_new: now != host },
                Kind::Link(target) => Version::Link(target.clone()),
                Kind::Pipe => Version::Pipe,
                Kind::Socket => return,
                Kind::File => self.placed.get(&id).map_or_else(
                    || inode.layout().map_or(Version::Unknown, Version::File),
                    |item| Version::SameAs(*item),
                ),
            },
        };
        if let (Version::File(_), Some(id)) = (&version, now) {
            self.placed.insert(id, self.items.len());
        }
        let original = |id: InodeId| self.tree[id].original.map(|(source, length)| Before::Content(source, length));
        self.items.push(Item {
            path: path.into(),
            now: version,
            before: host.map_or(Before::Nothing, |id| original(id).unwrap_or(Before::SomethingElse)),
            is_rewritten: now != host || inode.is_some_and(|inode| inode.edits.iter().any(|edit| *edit != Edit::Seek)),
            mode: inode.and_then(|inode| inode.mode),
            modified: inode.and_then(|inode| inode.changed).map(|time| self.started.saturating_add(time)),
        });
    }
}
