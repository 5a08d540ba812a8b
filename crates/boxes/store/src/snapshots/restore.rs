//! Taking a stopped box's changes back to a snapshot, all or none.
//!
//! Only what differs is touched. It is first built in `restoring/`, where a crash or a full disk leaves the box as it was.
//! Then a journal of steps is written there, which need next to no room and can be repeated. Whoever next locks the box
//! carries out a journal that is still there.

use std::collections::HashSet;
use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_base::{OrLog, Result, durable, os_text};
use cordon_boxfs::scaffold;
use cordon_confine::{Owner, OwnerJob};
use cordon_sys::tree::{fd_path, open_directory, remove_tree};
use rustix::fs::{
    AtFlags, CWD, Mode, fstat, linkat, mkdirat, mknodat, readlinkat, renameat, statat, symlinkat, syncfs, unlinkat,
};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::listing::{self, Content, Listing, Node, sorted_names, top_names, version_name};
use crate::attributes::{Attributes, Examined};
use crate::cleanup::Cleanup;
use crate::copy::{copy_content, create_file};
use crate::layout::RESTORING;

const JOURNAL: &str = "journal";
/// Holds one more link to each linked file while they are being built.
const LINKED: &str = "linked";

/// Whether the box in `directory` is halfway between its own changes and a snapshot's.
pub(crate) fn is_under_way(directory: &Path) -> bool {
    directory.join(RESTORING).join(JOURNAL).try_exists().unwrap_or(true)
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Restore {
    pub owner: Owner,
    #[serde(with = "os_text")]
    pub of_box: PathBuf,
    /// Without one, it only finishes a restore that is under way.
    pub source: Option<Source>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Source {
    #[serde(with = "os_text")]
    pub listing: PathBuf,
    #[serde(with = "os_text")]
    pub store: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Journal {
    steps: Vec<Step>,
    /// As in the listing.
    cleanup: Option<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
struct Step {
    /// The names on the way from the box's directory, since a path may be too long to open.
    way: Vec<CString>,
    name: CString,
    action: Action,
}

#[derive(Serialize, Deserialize)]
enum Action {
    Remove,
    /// Replaces the entry with the one that was built under this number.
    Put(usize),
    /// Gives a directory its attributes.
    Adjust(Attributes),
}

impl OwnerJob for Restore {
    fn run(self, _: Vec<OwnedFd>) -> Result<()> {
        let (directory, stage) = (open_directory(CWD, &self.of_box)?, self.of_box.join(RESTORING));
        if let Some(source) = &self.source {
            self.prepare(source, directory.as_fd(), &stage).inspect_err(|_| {
                if !is_under_way(&self.of_box) {
                    remove_tree(&stage).or_log("remove half of a restore");
                }
            })?;
        }
        let (journal, built) = (listing::read::<Journal>(&stage.join(JOURNAL))?, open_directory(CWD, &stage)?);
        journal.steps.iter().try_for_each(|step| step.carry_out(directory.as_fd(), built.as_fd()))?;
        syncfs(&directory)?;
        fs::remove_file(stage.join(JOURNAL))?;
        // The box must not run again while a power cut could bring the journal back.
        durable::sync(&stage)?;
        if let Some(cleanup) = journal.cleanup {
            scaffold::prune(directory.as_fd(), &serde_json::from_slice::<Cleanup>(&cleanup)?.scaffold, &self.owner);
        }
        Ok(remove_tree(&stage)?)
    }
}

impl Restore {
    fn prepare(&self, source: &Source, directory: BorrowedFd, stage: &Path) -> io::Result<()> {
        let Listing { top, cleanup } = listing::read(&source.listing)?;
        let plan = |unlinked| {
            let mut plan = Plan { unlinked, way: Vec::new(), steps: Vec::new(), to_build: Vec::new() };
            plan.compare(directory, top_names(directory, &self.owner)?, &top).map(|_| plan)
        };
        // If one of a file's links must be made again, so must all.
        let (first, mut unlinked) = (plan(HashSet::new())?, HashSet::new());
        for node in &first.to_build {
            node.for_each_file(&mut |name, is_linked| unlinked.extend(is_linked.then_some(name)));
        }
        let Plan { steps, to_build, .. } = if unlinked.is_empty() { first } else { plan(unlinked)? };

        remove_tree(stage)?;
        fs::create_dir_all(stage.join(LINKED))?;
        let built = open_directory(CWD, stage)?;
        let builder = Builder { store: open_directory(CWD, &source.store)?, linked: open_directory(&built, LINKED)? };
        for (number, node) in to_build.iter().enumerate() {
            builder.build(node, built.as_fd(), &CString::new(number.to_string())?)?;
        }
        remove_tree(&stage.join(LINKED))?;
        syncfs(&built)?;
        durable::replace(&stage.join(JOURNAL), &listing::encode(&Journal { steps, cleanup })?)
    }
}

struct Plan<'a> {
    /// The contents whose files are to be made again even where they are in place.
    unlinked: HashSet<&'a str>,
    way: Vec<CString>,
    steps: Vec<Step>,
    to_build: Vec<&'a Node>,
}

impl<'a> Plan<'a> {
    /// Adds the steps that turn the `names` in `directory` into the `wanted`. Says whether one of them changes.
    fn compare(&mut self, directory: BorrowedFd, names: Vec<CString>, wanted: &'a [Node]) -> io::Result<bool> {
        let mut is_changed = false;
        for name in names.iter().filter(|name| wanted.binary_search_by(|node| node.name.cmp(name)).is_err()) {
            self.add(name, Action::Remove);
            is_changed = true;
        }
        for node in wanted {
            if names.binary_search(&node.name).is_err() || !self.keep(directory, node)? {
                self.add(&node.name, Action::Put(self.to_build.len()));
                self.to_build.push(node);
                is_changed = true;
            }
        }
        Ok(is_changed)
    }

    /// Says whether the entry that has the name of `node` can stay. For a directory, it adds the steps that this takes.
    fn keep(&mut self, directory: BorrowedFd, node: &'a Node) -> io::Result<bool> {
        if let Content::File { name, .. } = &node.content {
            let status = statat(directory, &node.name, AtFlags::SYMLINK_NOFOLLOW)?;
            return Ok(*name == version_name(&status) && !self.unlinked.contains(&**name));
        }
        let Examined { status, attributes, opened } = Attributes::examine(directory, &node.name)?;
        match (&node.content, opened) {
            (Content::Directory(wanted), Some(inner)) if attributes.kind().is_dir() => {
                self.way.push(node.name.clone());
                let is_changed = self.compare(inner.as_fd(), sorted_names(&inner)?, wanted)?;
                self.way.pop();
                if is_changed || attributes != node.attributes {
                    self.add(&node.name, Action::Adjust(node.attributes.clone()));
                }
                Ok(true)
            }
            _ if attributes != node.attributes => Ok(false),
            (Content::Link(target), _) => Ok(*target == readlinkat(directory, &node.name, Vec::new())?),
            (content, _) => Ok(matches!(content, Content::Special { device } if *device == status.st_rdev)),
        }
    }

    fn add(&mut self, name: &CStr, action: Action) {
        self.steps.push(Step { way: self.way.clone(), name: name.into(), action });
    }
}

struct Builder {
    store: OwnedFd,
    linked: OwnedFd,
}

impl Builder {
    fn build(&self, node: &Node, directory: BorrowedFd, name: &CStr) -> io::Result<()> {
        match &node.content {
            Content::Directory(nodes) => {
                mkdirat(directory, name, Mode::RWXU)?;
                let inner = open_directory(directory, name)?;
                nodes.iter().try_for_each(|node| self.build(node, inner.as_fd(), &node.name))?;
            }
            Content::File { name: content, is_linked } => {
                match linkat(&self.linked, content, directory, name, AtFlags::empty()) {
                    Err(Errno::NOENT) => {}
                    linked => return Ok(linked?),
                }
                let stored = File::open(Path::new(&fd_path(&self.store)).join(content))?;
                copy_content(&stored, &create_file(directory, name, Mode::empty())?, &fstat(&stored)?)?;
                if *is_linked {
                    linkat(directory, name, &self.linked, content, AtFlags::empty())?;
                }
            }
            Content::Link(target) => symlinkat(target, directory, name)?,
            Content::Special { device } => mknodat(directory, name, node.attributes.kind(), Mode::empty(), *device)?,
        }
        node.attributes.apply(directory, name)
    }
}

impl Step {
    fn carry_out(&self, top: BorrowedFd, built: BorrowedFd) -> io::Result<()> {
        let directory = self.way.iter().try_fold(top.try_clone_to_owned()?, open_directory)?;
        let remove = || match unlinkat(&directory, &self.name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {
                remove_tree(&Path::new(&fd_path(&directory)).join(OsStr::from_bytes(self.name.to_bytes())))
            }
            Err(Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        };
        match &self.action {
            Action::Remove => remove(),
            Action::Put(number) => {
                match statat(built, number.to_string(), AtFlags::SYMLINK_NOFOLLOW) {
                    // It is in place already.
                    Err(Errno::NOENT) => return Ok(()),
                    found => found?,
                };
                remove()?;
                Ok(renameat(built, number.to_string(), &directory, &self.name)?)
            }
            Action::Adjust(attributes) => attributes.apply(directory.as_fd(), &self.name),
        }
    }
}
