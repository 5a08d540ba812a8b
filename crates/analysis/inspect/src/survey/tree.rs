//! The box's file system, as far as the log has shown it. A name that has not come up is presumed to be the host's.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::{Index, IndexMut};
use std::path::{Component, Path, PathBuf};

use crate::files::Edit;
use crate::history::NodeId;
use crate::regenerate::Source;

pub const ROOT: InodeId = InodeId(0);

/// The kernel follows no more for one name.
const MOST_LINKS: usize = 40;
/// No path that a call can be given has more parts or bytes.
const MOST_DEPTH: usize = 2048;
const LONGEST_PATH: usize = 4096;
/// How many of a file's hard links are remembered, to show it by.
const MOST_SPOTS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InodeId(u32);

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    File,
    Folder,
    Link(PathBuf),
    Pipe,
    Socket,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// It is the host's, and even its kind is a guess.
    Presumed,
    /// It is the host's, and the log has its mode and, if it could be read, its content.
    Noted,
    Made,
}

pub struct Inode {
    pub kind: Kind,
    pub origin: Origin,
    pub mode: Option<u32>,
    /// Its names, the latest last. One that has none left keeps the last that it had.
    spots: Vec<Spot>,
    pub is_gone: bool,
    /// The run has made it, and put nothing in it yet.
    pub is_blank: bool,
    pub slots: BTreeMap<OsString, Slot>,
    pub node: Option<NodeId>,
    /// Where the content that the host had is, and its length.
    pub original: Option<(Source, u64)>,
    pub edits: Vec<Edit>,
    /// What programs read of it, if it is source code, which a report may quote.
    pub reads: Vec<Edit>,
    /// The time of the latest change to its content or mode.
    pub changed: Option<u64>,
}

/// What a name in a folder leads to now, and what it led to on the host.
#[derive(Clone, Copy, Default)]
pub struct Slot {
    pub now: Option<InodeId>,
    pub host: Option<InodeId>,
}

/// A name in a folder. An empty one means the folder itself.
#[derive(Clone, PartialEq)]
pub struct Spot {
    folder: InodeId,
    name: OsString,
}

/// Where a process's names start from.
#[derive(Clone, Copy)]
pub struct View {
    pub root: InodeId,
    pub directory: InodeId,
}

pub struct Tree {
    inodes: Vec<Inode>,
    /// The links that names have led through since this was last emptied.
    pub followed: Vec<InodeId>,
}

impl Default for Tree {
    fn default() -> Self {
        let mut tree = Self { inodes: Vec::new(), followed: Vec::new() };
        tree.add(Kind::Folder, Origin::Presumed);
        tree
    }
}

impl Index<InodeId> for Tree {
    type Output = Inode;

    fn index(&self, id: InodeId) -> &Inode {
        &self.inodes[id.0 as usize]
    }
}

impl IndexMut<InodeId> for Tree {
    fn index_mut(&mut self, id: InodeId) -> &mut Inode {
        &mut self.inodes[id.0 as usize]
    }
}

impl Tree {
    /// An inode with no name yet.
    pub fn add(&mut self, kind: Kind, origin: Origin) -> InodeId {
        let (mode, spots, is_gone, is_blank, slots, node, original, edits, reads, changed) = Default::default();
        self.inodes.push(Inode {
            kind,
            origin,
            mode,
            spots,
            is_gone,
            is_blank,
            slots,
            node,
            original,
            edits,
            reads,
            changed,
        });
        InodeId(self.inodes.len() as u32 - 1)
    }

    /// Where a name leads. `follows` says whether a link at its end is followed.
    pub fn resolve(&mut self, view: View, name: &Path, follows: bool) -> Spot {
        self.walk(view, name, follows, MOST_LINKS)
    }

    /// Where a path leads that the kernel has resolved.
    pub fn exactly(&mut self, path: &Path) -> Spot {
        self.walk(View { root: ROOT, directory: ROOT }, path, false, 0)
    }

    fn walk(&mut self, view: View, name: &Path, follows: bool, mut links_left: usize) -> Spot {
        let mut spot = Spot { folder: view.directory, name: OsString::new() };
        let mut ahead = name.to_owned();
        'again: loop {
            let mut parts = ahead.components();
            for _ in 0..MOST_DEPTH {
                let Some(part) = parts.next() else { break };
                spot.folder = self.presume(&spot, Kind::Folder);
                spot.name.clear();
                match part {
                    Component::RootDir => spot.folder = view.root,
                    Component::ParentDir if spot.folder != view.root => {
                        spot.folder = self.parent(spot.folder).unwrap_or(spot.folder);
                    }
                    Component::Normal(name) => spot.name.push(name),
                    _ => {}
                }
                if let Some((link, Kind::Link(target))) = self.at(&spot).map(|id| (id, &self[id].kind))
                    && links_left > 0
                    && target.as_os_str().len() < LONGEST_PATH
                    && (follows || parts.as_path() != Path::new(""))
                {
                    (ahead, links_left) = (target.join(parts.as_path()), links_left - 1);
                    self.followed.push(link);
                    spot.name.clear();
                    continue 'again;
                }
            }
            return spot;
        }
    }

    /// What is known to be at a path that has no links in it.
    pub fn find(&self, path: &Path) -> Option<InodeId> {
        path.strip_prefix("/").ok()?.iter().try_fold(ROOT, |folder, name| self[folder].slots.get(name)?.now)
    }

    pub fn name(&self, id: InodeId) -> &OsStr {
        self[id].spots.last().map_or(OsStr::new(""), |spot| &spot.name)
    }

    pub fn at(&self, spot: &Spot) -> Option<InodeId> {
        if spot.name.is_empty() { Some(spot.folder) } else { self[spot.folder].slots.get(&spot.name)?.now }
    }

    /// What is at a spot where something must be.
    pub fn presume(&mut self, spot: &Spot, kind: Kind) -> InodeId {
        if let Some(id) = self.at(spot) {
            if self[id].origin == Origin::Presumed && kind == Kind::Folder {
                self[id].kind = kind;
            }
            return id;
        }
        let id = self.add(kind, Origin::Presumed);
        self[id].spots.push(spot.clone());
        if self[spot.folder].slots.contains_key(&spot.name) {
            // It has been removed, by a call that was made a moment later and timed a moment earlier.
            self[id].is_gone = true;
        } else {
            self[spot.folder].slots.insert(spot.name.clone(), Slot { now: Some(id), host: Some(id) });
        }
        id
    }

    /// Gives an inode a name, which whatever had it loses. A folder must have lost its old one.
    pub fn attach(&mut self, spot: &Spot, id: InodeId) {
        let mut above = std::iter::successors(Some(spot.folder), |folder| self.parent(*folder));
        let makes_loop = above.by_ref().take(MOST_DEPTH).any(|folder| folder == id) || above.next().is_some();
        if spot.name.is_empty() || id == ROOT || makes_loop {
            return;
        }
        self.detach(spot);
        self[spot.folder].slots.entry(spot.name.clone()).or_default().now = Some(id);
        let inode = &mut self[id];
        let stale = if std::mem::take(&mut inode.is_gone) { inode.spots.len() } else { inode.spots.len() / MOST_SPOTS };
        inode.spots.splice(..stale, []);
        inode.spots.push(spot.clone());
    }

    pub fn detach(&mut self, spot: &Spot) -> Option<InodeId> {
        let id = self[spot.folder].slots.get_mut(&spot.name)?.now.take()?;
        let inode = &mut self[id];
        match &inode.spots[..] {
            [only] => inode.is_gone = only == spot,
            _ => inode.spots.retain(|it| it != spot),
        }
        Some(id)
    }

    /// An inode that goes by a name which never led to it, as the kernel makes up for a file in memory.
    pub fn add_unnamed(&mut self, origin: Origin, name: &Path) -> InodeId {
        let id = self.add(Kind::File, origin);
        self[id].spots.push(Spot { folder: ROOT, name: name.into() });
        self[id].is_gone = true;
        id
    }

    fn parent(&self, id: InodeId) -> Option<InodeId> {
        Some(self[id].spots.last()?.folder)
    }

    pub fn path(&self, id: InodeId) -> PathBuf {
        self[id].spots.last().map_or_else(|| "/".into(), |spot| self.path_of(spot))
    }

    /// Of a path that is longer than any call could be given, only the end.
    pub fn path_of(&self, spot: &Spot) -> PathBuf {
        let (mut names, mut length) = (Vec::new(), 0);
        for Spot { name, .. } in std::iter::successors(Some(spot), |spot| self[spot.folder].spots.last()) {
            length += name.len() + 1;
            if length > LONGEST_PATH {
                names.push(OsStr::new("(too long)"));
                break;
            }
            names.extend((!name.is_empty()).then_some(name.as_os_str()));
        }
        [OsStr::new("/")].into_iter().chain(names.into_iter().rev()).collect()
    }

    /// Whether this is an inode's latest name. A walk that keeps to those comes to nothing twice.
    pub fn is_home(&self, id: InodeId, folder: InodeId, name: &OsStr) -> bool {
        self[id].spots.last().is_some_and(|spot| spot.folder == folder && spot.name == name)
    }

    /// What a folder is known to hold.
    pub fn children(&self, id: InodeId) -> impl Iterator<Item = InodeId> {
        self[id].slots.iter().filter_map(move |(name, slot)| slot.now.filter(|child| self.is_home(*child, id, name)))
    }
}
