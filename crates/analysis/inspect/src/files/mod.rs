//! The files that a run had made, changed or deleted by some event.

mod layout;
mod unfold;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use cordon_base::{Diagnostic, Result};

pub use self::layout::{Edit, Layout};
pub use self::unfold::Written;
use crate::Case;
use crate::case::Pace;
use crate::regenerate::{Orders, Source};
use crate::survey::tree::{InodeId, Kind, ROOT, Tree};
use crate::survey::{Survey, Surveyed};

/// No call takes a longer path.
pub(crate) const LONGEST_PATH: usize = 4095;

/// A plan, which holds no content yet.
pub struct Files {
    /// Each folder comes before what is in it.
    pub(crate) items: Vec<Item>,
    /// What [`Source::Spooled`] refers to.
    pub(crate) spool: Option<File>,
}

pub(crate) struct Item {
    pub path: PathBuf,
    pub now: Version,
    pub before: Before,
    /// More than its mode has changed.
    pub is_rewritten: bool,
    pub mode: Option<u32>,
    /// Microseconds since 1970.
    pub modified: Option<u64>,
}

pub(crate) enum Version {
    File(Layout),
    /// A hard link to an earlier item.
    SameAs(usize),
    /// A new one holds nothing of the host's.
    Folder {
        is_new: bool,
    },
    Link(PathBuf),
    Pipe,
    Deleted,
    /// The recording does not say what is in it.
    Unknown,
}

/// What the host had at an item's path.
#[derive(Clone, Copy)]
pub(crate) enum Before {
    Nothing,
    Content(Source, u64),
    SomethingElse,
}

impl Files {
    /// As they stood once the event `at` was over, or else at the end.
    pub fn at(case: Case, at: Option<u64>) -> Result<Self> {
        if case.is_of_machine()? {
            return crate::machine::files(case, at);
        }
        let survey = Survey::in_detail(case, at.unwrap_or(u64::MAX))?;
        if let Some(at) = at.filter(|at| *at > survey.history.end.event) {
            let cause = format!("there is no event {at}: the recording has {}", survey.history.end.event);
            return Err(Diagnostic::new(cause, "`cordon timeline` gives the number of each event"));
        }
        Self::found_by(case, &survey)
    }

    /// The content of one file, if the run had written it and it has no more than `most` bytes.
    pub fn read(&self, case: Case, path: &Path, most: u64) -> Result<Option<Vec<u8>>> {
        let layout = match self.items.iter().find(|item| item.path == path).map(|item| &item.now) {
            Some(Version::File(layout)) if layout.size <= most => layout,
            _ => return Ok(None),
        };
        let (mut orders, mut content) = (Orders::default(), vec![0; layout.size as usize]);
        layout.order(0, &mut orders);
        orders.fill(case, path, &mut |_, offset, bytes| {
            content[offset as usize..][..bytes.len()].copy_from_slice(bytes);
            Ok(())
        })?;
        Ok(Some(content))
    }

    pub(crate) fn found_by(case: Case, Surveyed { history, tree, .. }: &Surveyed) -> Result<Self> {
        let mut planner = Planner { tree, started: history.started, items: Vec::new(), placed: HashMap::new() };
        let mut pace = Pace::new(case, "listing the files", 0);
        let mut folders = vec![(ROOT, PathBuf::from("/"), false)];
        while let Some((folder, path, is_new)) = folders.pop() {
            for (name, slot) in &tree[folder].slots {
                pace.step(0)?;
                let (path, host) = (path.join(name), slot.host.filter(|_| !is_new));
                if path == Path::new("/proc") || path == Path::new("/sys") {
                    continue;
                }
                let is_moved = slot.now != host;
                if is_moved || slot.now.is_some_and(|id| tree[id].changed.is_some()) {
                    planner.add(&path, slot.now, host);
                }
                let inner = slot.now.filter(|id| tree[*id].kind == Kind::Folder && tree.is_home(*id, folder, name));
                if let Some(inner) = inner.filter(|_| path.as_os_str().len() <= LONGEST_PATH) {
                    folders.push((inner, path, is_moved));
                }
            }
        }
        Ok(Self { items: planner.items, spool: None })
    }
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
                Kind::Folder => Version::Folder { is_new: now != host },
                Kind::Link(target) => Version::Link(target.clone()),
                Kind::Pipe => Version::Pipe,
                Kind::Socket => return,
                Kind::File => self.placed.get(&id).map_or_else(
                    || Layout::of_file(inode).map_or(Version::Unknown, Version::File),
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
