//! The files that a run had made, changed or deleted by some event.

mod layout;
mod unfold;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub use self::layout::{Edit, Layout};
pub use self::unfold::Written;
use crate::case::Pace;
use crate::survey::tree::{Inode, InodeId, Kind, Origin, ROOT, Tree};
use crate::survey::{Findings, Survey};
use crate::{Case, Error, Result};

/// No call takes a longer path.
const LONGEST_PATH: usize = 4095;

/// A plan, which holds no content yet.
pub struct Files {
    /// Each folder comes before what is in it.
    pub(crate) items: Vec<Item>,
}

pub(crate) struct Item {
    pub path: PathBuf,
    pub now: Version,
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

impl Files {
    /// As they stood once the event `at` was over, or else at the end.
    pub fn at(case: Case, at: Option<u64>) -> Result<Self> {
        let Findings { history, tree, .. } = Survey::in_detail(case, at.unwrap_or(u64::MAX))?;
        if let Some(at) = at.filter(|at| *at > history.end.event) {
            let cause = format!("there is no event {at}: the recording has {}", history.end.event);
            return Err(Error::refused(cause, "`cordon timeline` gives the number of each event"));
        }
        let mut planner = Planner { tree: &tree, started: history.started, items: Vec::new(), placed: HashMap::new() };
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
        Ok(Self { items: planner.items })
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
                Kind::File => self.placed.get(&id).map_or_else(|| content_of(inode), |item| Version::SameAs(*item)),
            },
        };
        if let (Version::File(_), Some(id)) = (&version, now) {
            self.placed.insert(id, self.items.len());
        }
        self.items.push(Item {
            path: path.into(),
            now: version,
            mode: inode.and_then(|inode| inode.mode),
            modified: inode.and_then(|inode| inode.changed).map(|time| self.started.saturating_add(time)),
        });
    }
}

fn content_of(inode: &Inode) -> Version {
    let has_start = inode.origin == Origin::Made || inode.original.is_some();
    let layout =
        (has_start || inode.edits.first() == Some(&Edit::Resize(0))).then(|| Layout::of(inode.original, &inode.edits));
    layout.flatten().map_or(Version::Unknown, Version::File)
}
