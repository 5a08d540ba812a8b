//! Putting a repository's files into a replica.
//!
//! Small files are copied. An object's file gets a link, which a running box could make lead anywhere: it is the jail
//! that keeps git from following it there.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Diagnostic, Result, escape};
use cordon_changes::{Kind, Tree, Version};

use crate::jailed::lines;
use crate::layout::is_shared_index;

pub(super) const WORKTREE: &str = "worktree";

/// Links can make a small tree endless.
const MOST_BYTES: u64 = 2 << 30;
const MOST_ENTRIES: usize = 5_000_000;
const DEEPEST: usize = 64;
/// git follows alternates no further.
const DEEPEST_ALTERNATE: usize = 5;
const LARGEST_ALTERNATES: u64 = 1 << 20;

/// How much of a repository a replica has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    /// Its refs and objects, and perhaps objects that it has lost. The cost follows what the tree has changed.
    Refs,
    /// The same, with its reflogs and indexes.
    Everything,
    /// Everything, with just the files of objects that it has.
    Exactly,
    /// Only the objects that the tree has added.
    NewObjects,
}

pub(super) struct Filler<'a> {
    tree: &'a dyn Tree,
    extent: Extent,
    replica: &'a Path,
    entries: usize,
    bytes: u64,
    /// The tree's directories of objects that have been added.
    added: BTreeSet<PathBuf>,
    /// The real directories that git is to take objects from, and those that links lead into.
    alternates: Vec<PathBuf>,
    linked: BTreeSet<PathBuf>,
}

impl<'a> Filler<'a> {
    pub fn new(tree: &'a dyn Tree, extent: Extent, replica: &'a Path) -> Self {
        Self {
            tree,
            extent,
            replica,
            entries: 0,
            bytes: 0,
            added: BTreeSet::new(),
            alternates: Vec::new(),
            linked: BTreeSet::new(),
        }
    }

    /// Returns the directories that git must be able to read.
    pub fn fill(mut self, repository: &Path) -> Result<Vec<PathBuf>> {
        let replica = self.replica;
        make_directory(&replica.join(WORKTREE))?;
        self.add_objects(&repository.join("objects"), 0)?;
        if self.extent == Extent::NewObjects {
            make_directory(&replica.join("refs"))?;
            write(&replica.join("HEAD"), b"ref: refs/heads/none\n")?;
            self.alternates.clear();
        } else {
            self.copy_refs(repository, replica)?;
            self.copy_worktrees(repository)?;
        }
        if !self.alternates.is_empty() {
            make_directory(&replica.join("objects/info"))?;
            write(
                &replica.join("objects/info/alternates"),
                &Vec::from_iter(self.alternates.iter().flat_map(|it| quoted_line(it))),
            )?;
        }
        Ok(self.linked.into_iter().chain(self.alternates).collect())
    }

    fn copy_worktrees(&mut self, repository: &Path) -> Result<()> {
        let Some((worktrees, _)) = self.tree.resolve(&repository.join("worktrees"))? else { return Ok(()) };
        for (name, _) in self.tree.list(&worktrees)?.iter().filter(|(_, entry)| entry.meta.is_dir()) {
            let (from, to) = (worktrees.join(name), self.replica.join("worktrees").join(name));
            // git passes over one that does not say where it is.
            if self.tree.entry(&from.join("gitdir"))?.is_some() {
                self.copy_refs(&from, &to)?;
                write(&to.join("commondir"), b"../..\n")?;
                write(&to.join("gitdir"), self.replica.join(WORKTREE).join(".git").as_os_str().as_bytes())?;
            }
        }
        Ok(())
    }

    fn copy_refs(&mut self, from: &Path, to: &Path) -> Result<()> {
        make_directory(to)?;
        for (name, entry) in self.tree.list(from)? {
            let is_wanted = match name.as_bytes() {
                b"HEAD" | b"packed-refs" | b"refs" | b"reftable" | b"shallow" => true,
                name => self.extent != Extent::Refs && (matches!(name, b"logs" | b"index") || is_shared_index(name)),
            };
            if is_wanted {
                self.copy(&from.join(&name), entry, &to.join(&name), 0)?;
            }
        }
        Ok(())
    }

    fn copy(&mut self, from: &Path, entry: Version, to: &Path, depth: usize) -> Result<()> {
        // The old form of a symbolic ref.
        if entry.meta.kind == Kind::Symlink
            && let target = entry.target()?
            && target.starts_with("refs")
        {
            return write(to, &[b"ref: ", target.as_os_str().as_bytes(), b"\n"].concat());
        }
        match self.follow(from, entry, depth)? {
            Some((_, file)) if file.meta.kind == Kind::File => {
                self.bytes = Some(self.bytes.saturating_add(file.meta.size))
                    .filter(|it| *it <= MOST_BYTES)
                    .ok_or_else(too_large)?;
                file.copy_to(&File::create(to).cannot_at("write", to)?)
            }
            Some((from, directory)) if directory.meta.is_dir() => {
                make_directory(to)?;
                let mut listing = self.tree.list(&from)?.into_iter();
                listing.try_for_each(|(name, entry)| self.copy(&from.join(&name), entry, &to.join(&name), depth + 1))
            }
            _ => Ok(()),
        }
    }

    /// Adds the tree's directory of objects at `path`, and those that it borrows from.
    fn add_objects(&mut self, path: &Path, depth: usize) -> Result<()> {
        let Some((directory, _)) =
            self.tree.resolve(path)?.filter(|(path, entry)| entry.meta.is_dir() && path.ends_with("objects"))
        else {
            return Ok(());
        };
        if depth > DEEPEST_ALTERNATE || !self.added.insert(directory.clone()) {
            return Ok(());
        }
        let to = if depth == 0 { "objects".into() } else { format!("borrowed/{}", self.added.len()) };
        let to = self.replica.join(to);
        self.link_objects(&directory, &to, 1)?;
        self.alternates.extend((depth > 0).then_some(to));
        if self.extent != Extent::Exactly {
            self.alternates.extend(self.tree.bases(&directory).into_iter().filter(|base| base.is_dir()));
        }
        let borrowed = self.tree.read(&directory.join("info/alternates"), LARGEST_ALTERNATES)?.unwrap_or_default();
        let mut others = lines(&borrowed).filter(|line| !line.starts_with(b"#"));
        others.try_for_each(|other| self.add_objects(&directory.join(OsStr::from_bytes(other)), depth + 1))
    }

    fn link_objects(&mut self, from: &Path, to: &Path, depth: usize) -> Result<()> {
        make_directory(to)?;
        let listing = if self.extent == Extent::Exactly { self.tree.list(from) } else { self.tree.list_own(from) }?;
        for (name, entry) in listing.into_iter().filter(|(name, _)| name != "alternates") {
            match self.follow(&from.join(&name), entry, depth)? {
                Some((_, file)) if file.meta.kind == Kind::File => {
                    self.linked.extend(file.source().parent().map(Path::to_owned));
                    symlink(file.source(), to.join(&name)).cannot_at("write in", to)?;
                }
                Some((from, entry)) if entry.meta.is_dir() => self.link_objects(&from, &to.join(&name), depth + 1)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Counts the `entry` at `path`, which is `depth` directories down in its repository, and returns what it leads to.
    ///
    /// Some tools share parts of a repository by links to the same place in another. Any other link could lead to all of
    /// the host's files.
    fn follow(&mut self, path: &Path, entry: Version, depth: usize) -> Result<Option<(PathBuf, Version)>> {
        self.entries += 1;
        if self.entries > MOST_ENTRIES || depth > DEEPEST {
            return Err(too_large());
        }
        if entry.meta.kind != Kind::Symlink {
            return Ok(Some((path.to_owned(), entry)));
        }
        match self.tree.resolve(path)? {
            Some((target, _)) if !target.iter().rev().take(depth + 1).eq(path.iter().rev().take(depth + 1)) => {
                Err(Diagnostic::from_message(format_args!("{} is a link to elsewhere", escape(path))))
            }
            found => Ok(found),
        }
    }
}

fn too_large() -> Diagnostic {
    Diagnostic::from_message("its refs and logs are too many or too large")
}

/// A line of `alternates`, in C's quotes.
fn quoted_line(path: &Path) -> Vec<u8> {
    format!("\"{}\"\n", String::from_iter(path.as_os_str().as_bytes().iter().map(|byte| format!("\\{byte:03o}"))))
        .into()
}

fn make_directory(path: &Path) -> Result<()> {
    fs::create_dir_all(path).cannot_at("make", path)
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::write(path, bytes).cannot_at("write", path)
}
