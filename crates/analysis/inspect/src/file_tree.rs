//! The box's file system, as far as the log has shown it. A name that has not come up is presumed to be the host's.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::{Index, IndexMut};
use std::path::{Component, Path, PathBuf};

use crate::history::NodeId;
use crate::layout::{Edit, Layout};
use crate::regenerate::Source;

pub const ROOT: InodeId = InodeId(0);

/// The kernel follows no more for one name.
const MOST_LINKS: usize = 40;
/// No path that a call can be given has more parts or bytes.
const MOST_DEPTH: usize = 2048;
const LONGEST_PATH: usize = 4096;
/// How many of a file's hard links are remembered, to show it by.
const MOST_DENTRIES: usize = 32;
const SOURCE_EXTENSIONS: [&str; 16] =
    ["c", "h", "cc", "cpp", "cxx", "hh", "hpp", "hxx", "rs", "go", "zig", "s", "S", "m", "d", "f90"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InodeId(u32);

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    File,
    Directory,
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
    dentries: Vec<Dentry>,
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

impl Inode {
    /// `None` if the recording does not say what is in the file.
    pub fn layout(&self) -> Option<Layout> {
        let was_empty = self.origin == Origin::Made || self.edits.first() == Some(&Edit::Resize(0));
        (was_empty || self.original.is_some()).then(|| Layout::of(self.original, &self.edits))?
    }
}

/// What a name in a directory leads to now, and what it led to on the host.
#[derive(Clone, Copy, Default)]
pub struct Slot {
    pub now: Option<InodeId>,
    pub host: Option<InodeId>,
}

/// A name in a directory. An empty one means the directory itself.
#[derive(Clone, PartialEq)]
pub struct Dentry {
    directory: InodeId,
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
        tree.add(Kind::Directory, Origin::Presumed);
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
        self.inodes.push(Inode {
            kind,
            origin,
            mode: None,
            dentries: Vec::new(),
            is_gone: false,
            is_blank: false,
            slots: BTreeMap::new(),
            node: None,
            original: None,
            edits: Vec::new(),
            reads: Vec::new(),
            changed: None,
        });
        InodeId(self.inodes.len() as u32 - 1)
    }

    /// Where a name leads. `follows` says whether a link at its end is followed.
    pub fn resolve(&mut self, view: View, name: &Path, follows: bool) -> Dentry {
        self.walk(view, name, follows, MOST_LINKS)
    }

    /// Where a path leads that the kernel has resolved.
    pub fn exactly(&mut self, path: &Path) -> Dentry {
        self.walk(View { root: ROOT, directory: ROOT }, path, false, 0)
    }

    fn walk(&mut self, view: View, name: &Path, follows: bool, mut links_left: usize) -> Dentry {
        let mut dentry = Dentry { directory: view.directory, name: OsString::new() };
        let mut ahead = name.to_owned();
        'again: loop {
            let mut parts = ahead.components();
            for _ in 0..MOST_DEPTH {
                let Some(part) = parts.next() else { break };
                dentry.directory = self.presume(&dentry, Kind::Directory);
                dentry.name.clear();
                match part {
                    Component::RootDir => dentry.directory = view.root,
                    Component::ParentDir if dentry.directory != view.root => {
                        dentry.directory = self.parent(dentry.directory).unwrap_or(dentry.directory);
                    }
                    Component::Normal(name) => dentry.name.push(name),
                    _ => {}
                }
                if let Some((link, Kind::Link(target))) = self.at(&dentry).map(|id| (id, &self[id].kind))
                    && links_left > 0
                    && target.as_os_str().len() < LONGEST_PATH
                    && (follows || parts.as_path() != Path::new(""))
                {
                    (ahead, links_left) = (target.join(parts.as_path()), links_left - 1);
                    self.followed.push(link);
                    dentry.name.clear();
                    continue 'again;
                }
            }
            return dentry;
        }
    }

    /// The path that a name leads to, where there need be nothing. Unlike [`Self::resolve`], this presumes no directory.
    pub fn would_lead_to(&self, view: View, name: &Path) -> PathBuf {
        let (mut path, mut ahead, mut links_left) = (self.path(view.directory), name.to_owned(), MOST_LINKS);
        for _ in 0..MOST_DEPTH {
            let mut parts = ahead.components();
            match parts.next() {
                None => break,
                Some(Component::RootDir) => path = self.path(view.root),
                Some(Component::ParentDir) => _ = path.pop(),
                Some(Component::Normal(name)) => path.push(name),
                Some(_) => {}
            }
            ahead = match self.find(&path).map(|id| &self[id].kind) {
                Some(Kind::Link(target)) if links_left > 0 && target.as_os_str().len() < LONGEST_PATH => {
                    links_left -= 1;
                    path.pop();
                    target.join(parts.as_path())
                }
                _ => parts.as_path().into(),
            };
        }
        path
    }

    /// What is known to be at a path that has no links in it.
    pub fn find(&self, path: &Path) -> Option<InodeId> {
        path.strip_prefix("/").ok()?.iter().try_fold(ROOT, |directory, name| self[directory].slots.get(name)?.now)
    }

    pub fn name(&self, id: InodeId) -> &OsStr {
        self[id].dentries.last().map_or(OsStr::new(""), |dentry| &dentry.name)
    }

    pub fn at(&self, dentry: &Dentry) -> Option<InodeId> {
        if dentry.name.is_empty() {
            Some(dentry.directory)
        } else {
            self[dentry.directory].slots.get(&dentry.name)?.now
        }
    }

    /// What is at a dentry where something must be.
    pub fn presume(&mut self, dentry: &Dentry, kind: Kind) -> InodeId {
        if let Some(id) = self.at(dentry) {
            if self[id].origin == Origin::Presumed && kind == Kind::Directory {
                self[id].kind = kind;
            }
            return id;
        }
        let id = self.add(kind, Origin::Presumed);
        self[id].dentries.push(dentry.clone());
        if self[dentry.directory].slots.contains_key(&dentry.name) {
            // It has been removed, by a call that was made a moment later and timed a moment earlier.
            self[id].is_gone = true;
        } else {
            self[dentry.directory].slots.insert(dentry.name.clone(), Slot { now: Some(id), host: Some(id) });
        }
        id
    }

    /// Gives an inode a name, which whatever had it loses. A directory must have lost its old one.
    pub fn attach(&mut self, dentry: &Dentry, id: InodeId) {
        let mut above = std::iter::successors(Some(dentry.directory), |directory| self.parent(*directory));
        let makes_loop = above.by_ref().take(MOST_DEPTH).any(|directory| directory == id) || above.next().is_some();
        if dentry.name.is_empty() || id == ROOT || makes_loop {
            return;
        }
        self.detach(dentry);
        self[dentry.directory].slots.entry(dentry.name.clone()).or_default().now = Some(id);
        let inode = &mut self[id];
        let stale = if std::mem::take(&mut inode.is_gone) {
            inode.dentries.len()
        } else {
            inode.dentries.len() / MOST_DENTRIES
        };
        inode.dentries.splice(..stale, []);
        inode.dentries.push(dentry.clone());
    }

    pub fn detach(&mut self, dentry: &Dentry) -> Option<InodeId> {
        let id = self[dentry.directory].slots.get_mut(&dentry.name)?.now.take()?;
        let inode = &mut self[id];
        match &inode.dentries[..] {
            [only] => inode.is_gone = only == dentry,
            _ => inode.dentries.retain(|it| it != dentry),
        }
        Some(id)
    }

    /// An inode that goes by a name which never led to it, as the kernel makes up for a file in memory.
    pub fn add_unnamed(&mut self, origin: Origin, name: &Path) -> InodeId {
        let id = self.add(Kind::File, origin);
        self[id].dentries.push(Dentry { directory: ROOT, name: name.into() });
        self[id].is_gone = true;
        id
    }

    fn parent(&self, id: InodeId) -> Option<InodeId> {
        Some(self[id].dentries.last()?.directory)
    }

    pub fn path(&self, id: InodeId) -> PathBuf {
        self[id].dentries.last().map_or_else(|| "/".into(), |dentry| self.path_of(dentry))
    }

    /// Of a path that is longer than any call could be given, only the end.
    pub fn path_of(&self, dentry: &Dentry) -> PathBuf {
        let (mut names, mut length) = (Vec::new(), 0);
        for Dentry { name, .. } in std::iter::successors(Some(dentry), |dentry| self[dentry.directory].dentries.last())
        {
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
    pub fn is_latest_name(&self, id: InodeId, directory: InodeId, name: &OsStr) -> bool {
        self[id].dentries.last().is_some_and(|dentry| dentry.directory == directory && dentry.name == name)
    }

    /// What a directory is known to hold.
    pub fn children(&self, id: InodeId) -> impl Iterator<Item = InodeId> {
        self[id]
            .slots
            .iter()
            .filter_map(move |(name, slot)| slot.now.filter(|child| self.is_latest_name(*child, id, name)))
    }
}

/// Whether a report may quote a file of this name.
pub fn is_source_code(name: &OsStr) -> bool {
    Path::new(name).extension().is_some_and(|extension| SOURCE_EXTENSIONS.iter().any(|known| extension == *known))
}
