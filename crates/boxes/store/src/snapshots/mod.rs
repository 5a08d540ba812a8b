//! Snapshots of a box's changes.
//!
//! A snapshot is one file, which lists the changes. Contents are stored once for all of a box's snapshots, named by inode
//! and ctime, so that a file which has not changed is neither read nor copied again.

mod listing;
pub(crate) mod restore;
mod take;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use cordon_base::{Context, Diagnostic, OrLog, Result, durable};
use cordon_confine::OwnerProcess;
use cordon_sys::tree::remove_tree;

use self::listing::Listing;
use self::restore::{Restore, Source};
use self::take::Take;
use crate::layout::SNAPSHOTS;
use crate::{BoxName, StoredBox};

/// No tag has a dot.
const STORE: &str = "files.d";
const DRAFT: &str = "draft.d";

/// A box's snapshots, which no other process can change while this value lives. Those methods that take or restore one
/// need a process that has one thread, or a fork server.
pub struct Snapshots<'a> {
    stored: &'a StoredBox,
    path: PathBuf,
    directory: File,
}

impl<'a> Snapshots<'a> {
    pub fn lock(stored: &'a StoredBox) -> Result<Self> {
        stored.check_owner()?;
        let path = stored.path().join(SNAPSHOTS);
        for directory in [&path, &path.join(STORE)] {
            match fs::create_dir(directory) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => made.cannot_at("make", directory)?,
            }
        }
        let directory = File::open(&path).and_then(|it| it.lock().map(|()| it)).cannot_at("lock", &path)?;
        Ok(Self { stored, path, directory })
    }

    /// Lists those of the box `stored`, oldest first.
    pub fn tags(stored: &StoredBox) -> Result<Vec<BoxName>> {
        let path = stored.path().join(SNAPSHOTS);
        let list = || -> io::Result<_> {
            let mut tags = Vec::new();
            for entry in path.try_exists()?.then(|| fs::read_dir(&path)).transpose()?.into_iter().flatten() {
                let entry = entry?;
                if let Some(Ok(tag)) = entry.file_name().to_str().map(str::parse::<BoxName>) {
                    tags.push((entry.metadata()?.modified()?, tag));
                }
            }
            tags.sort();
            Ok(tags.into_iter().map(|(_, tag)| tag).collect())
        };
        list().cannot_at("list", &path)
    }

    /// Saves the box's changes under `tag`, in place of any snapshot that has it. `stillness` keeps everything from writing
    /// in the box, and is dropped as soon as may be.
    pub fn take(&self, tag: &BoxName, stillness: impl Sized) -> Result<()> {
        let (draft, place) = (self.path.join(DRAFT), self.path.join(tag.as_str()));
        let (store, new_contents, listing) = (self.path.join(STORE), draft.join(STORE), draft.join(tag.as_str()));
        // A draft that is still there may have had some of its contents moved to the store.
        let may_leave_garbage = place.exists() || draft.exists();
        let save = || -> Result<()> {
            remove_tree(&draft)?;
            fs::create_dir_all(&new_contents)?;
            let (owner, of_box) = (self.stored.owner().clone(), self.stored.path().into());
            let job = Take {
                owner,
                of_box,
                store: store.clone(),
                new_contents: new_contents.clone(),
                listing: listing.clone(),
            };
            OwnerProcess::spawn(self.stored.owner(), job, Vec::new())?.finish()?;
            drop(stillness);

            // A content is trusted once it is in the store, and a snapshot once it has its name.
            rustix::fs::syncfs(&self.directory)?;
            for entry in fs::read_dir(&new_contents)? {
                let entry = entry?;
                fs::rename(entry.path(), store.join(entry.file_name()))?;
            }
            durable::sync(&store)?;
            fs::rename(&listing, &place)?;
            Ok(self.directory.sync_all()?)
        };
        let saved = save().cannot(format_args!("take a snapshot of box \"{}\"", self.stored.name()));
        if may_leave_garbage || saved.is_err() {
            self.remove_unused_contents().or_log("remove what no snapshot needs");
        }
        remove_tree(&draft).or_log("remove the draft of a snapshot");
        saved
    }

    pub fn remove(&self, tag: &BoxName) -> Result<()> {
        let place = self.find(tag)?;
        fs::remove_file(&place).and_then(|()| self.directory.sync_all()).cannot_at("remove", &place)?;
        self.remove_unused_contents()
    }

    /// Fails unless there is a snapshot `tag`, with all of its contents.
    pub fn check(&self, tag: &BoxName) -> Result<()> {
        let stored = self.stored_contents()?;
        let is_whole = self.contents_of(tag)?.is_subset(&stored);
        let cause =
            || Diagnostic::new(format_args!("snapshot \"{tag}\" is damaged: it lacks a file"), "restore another");
        is_whole.then_some(()).ok_or_else(cause)
    }

    /// The job that gives the box the changes that it had at `tag`.
    pub(crate) fn restoring(&self, tag: &BoxName) -> Result<Restore> {
        let source = Some(Source { listing: self.find(tag)?, store: self.path.join(STORE) });
        Ok(Restore { owner: self.stored.owner().clone(), of_box: self.stored.path().into(), source })
    }

    fn find(&self, tag: &BoxName) -> Result<PathBuf> {
        let (place, name) = (self.path.join(tag.as_str()), self.stored.name());
        if place.try_exists().cannot_at("read", &place)? {
            return Ok(place);
        }
        let cause = format_args!("box \"{name}\" has no snapshot \"{tag}\"");
        Err(Diagnostic::new(cause, format_args!("list them with `cordon snapshot {name}`")))
    }

    fn contents_of(&self, tag: &BoxName) -> Result<HashSet<String>> {
        let (place, mut contents) = (self.find(tag)?, HashSet::new());
        for node in listing::read::<Listing>(&place).cannot_at("read", &place)?.top {
            node.for_each_file(&mut |name, _| _ = contents.insert(name.to_owned()));
        }
        Ok(contents)
    }

    fn stored_contents(&self) -> Result<HashSet<String>> {
        let store = self.path.join(STORE);
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        fs::read_dir(&store).and_then(|entries| entries.map(name).collect()).cannot_at("list", &store)
    }

    fn remove_unused_contents(&self) -> Result<()> {
        let mut unused = self.stored_contents()?;
        for tag in Self::tags(self.stored)? {
            unused = &unused - &self.contents_of(&tag)?;
        }
        let mut paths = unused.iter().map(|name| self.path.join(STORE).join(name));
        paths.try_for_each(|path| fs::remove_file(&path).cannot_at("remove", &path))
    }
}
