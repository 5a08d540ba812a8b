//! Making, changing and removing a box, which takes its lock.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use cordon_base::durable;
use cordon_base::{Context, OrLog, Result};
use cordon_confine::{Owner, OwnerProcess};
use cordon_sys::tree::remove_tree;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use serde::Serialize;

use crate::layout::{self, CONTROL, MANIFEST, RESTORING, SUSPENDED, TALLY, TORN, control_address};
use crate::manifest::Manifest;
use crate::snapshots::restore::{self, Restore};
use crate::{BoxName, BoxOptions, Home, Snapshots, StoredBox, cleanup, error};

/// A box that nobody else can run, change or remove while this value lives.
#[derive(Debug)]
pub struct LockedBox {
    stored: StoredBox,
    directory: File,
}

impl StoredBox {
    /// Takes the box for this process alone, and cleans up after a supervisor or a restore that was killed. Fails with
    /// `ErrorKind::Running` if the box is running.
    pub fn lock(&self) -> Result<LockedBox> {
        let locked = self.lock_as_it_is()?;
        if restore::is_under_way(&self.path) {
            let job = Restore { owner: self.owner().clone(), of_box: self.path.clone(), source: None };
            locked.check_owner().and_then(|()| locked.run_restore(job))?;
        } else {
            remove_tree(&self.path.join(RESTORING)).or_log("remove what a restore had begun to build");
        }
        Ok(locked)
    }

    /// Finishes a restore that was interrupted, for one who would read the box's changes without its lock.
    pub fn settle(&self) -> Result<()> {
        if restore::is_under_way(&self.path) { self.lock().map(drop) } else { Ok(()) }
    }

    fn lock_as_it_is(&self) -> Result<LockedBox> {
        let directory = layout::lock(&self.path, &self.name)?;
        // Whoever held the lock before may have changed the options.
        let locked = LockedBox { stored: self.home.open_box(&self.name)?, directory };
        self.home.make_room();
        locked.delete(CONTROL)?;
        locked.delete(TALLY)?;
        cleanup::recover(&locked.stored, locked.directory())?;
        Ok(locked)
    }
}

impl LockedBox {
    /// Keeps the number for [`StoredBox::noted_changes`]. It is not synced, since it can be counted again.
    pub fn note_changes(&self, count: usize) -> Result<()> {
        let path = self.path().join(TALLY);
        std::fs::write(&path, format!("{count}\n")).cannot_at("write", &path)
    }

    /// Makes a box. A power cut may take it away again, until it is run or has had [`StoredBox::sync_name`].
    pub fn create(home: &Home, name: &BoxName, options: BoxOptions) -> Result<Self> {
        Self::publish(home, name, Manifest::new(Owner::current(), options), |_| Ok(()))
    }

    /// Makes a box for good, which nobody can see until `fill` has added to its directory.
    pub fn create_filled(
        home: &Home,
        name: &BoxName,
        options: BoxOptions,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Self> {
        let made = Self::publish(home, name, Manifest::new(Owner::current(), options), fill)?;
        made.sync_name()?;
        Ok(made)
    }

    /// Makes a box under a temporary name, lets `fill` add to it, and only then gives it its own.
    pub(crate) fn publish(
        home: &Home,
        name: &BoxName,
        manifest: Manifest,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Self> {
        home.make_room();
        let (limbo, path) = (home.limbo_path(), home.box_path(name));
        let directory = match make_private_directory(&limbo, &manifest.owner) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return Err(error::unmapped_owner()),
            made => made.cannot_at("make", &limbo)?,
        };
        let rename = || match renameat_with(CWD, &limbo, CWD, &path, RenameFlags::NOREPLACE) {
            Err(Errno::EXIST) => Err(error::exists(name)),
            renamed => renamed.cannot_at("make", &path),
        };
        if let Err(error) = manifest.create(&limbo).and_then(|()| fill(&limbo)).and_then(|()| rename()) {
            // `Home::sweep` gets what this leaves.
            remove_tree(&limbo).or_log("remove a half-made box");
            return Err(error);
        }
        Ok(Self { stored: StoredBox { home: home.clone(), name: name.clone(), path, manifest }, directory })
    }

    pub fn set_options(&mut self, options: BoxOptions) -> Result<()> {
        if options == *self.options() {
            return Ok(());
        }
        self.stored.manifest = Manifest::new(self.owner().clone(), options);
        self.write(MANIFEST, &self.manifest)
    }

    /// Replaces a JSON file in the box's directory, all at once and for good.
    pub fn write(&self, file: &str, value: &impl Serialize) -> Result<()> {
        let path = self.path.join(file);
        let json = serde_json::to_vec(value).cannot_at("write", &path)?;
        durable::replace(&path, &json).cannot_at("write", &path)
    }

    /// Opens the supervisor's socket. The box counts as running from now until it is unlocked.
    pub fn listen(&self) -> Result<UnixListener> {
        self.set_suspended(false)?;
        self.delete(CONTROL)?;
        UnixListener::bind(control_address(&self.directory)).cannot("make the box's control socket")
    }

    pub fn set_suspended(&self, suspended: bool) -> Result<()> {
        if suspended { self.write(SUSPENDED, &true) } else { self.delete(SUSPENDED) }
    }

    /// Removes a file from the box's directory, if it is there.
    pub fn delete(&self, file: &str) -> Result<()> {
        let path = self.path.join(file);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.cannot_at("remove", &path),
        }
    }

    /// The box's directory, on the descriptor that holds the lock.
    pub fn directory(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }

    /// The first half of [`Self::remove`]: the box is gone, and its files are at the returned path.
    pub fn retire(&self) -> Result<PathBuf> {
        self.home.retire(&self.path)
    }

    /// Takes away the overlays' scratch space, which the next start would otherwise spend time emptying, and returns
    /// where it now is. Root's stays, since it holds the index of hard links.
    pub fn retire_scratch(&self) -> Option<PathBuf> {
        let scratch = self.path.join("work");
        if self.owner().privileged || !scratch.exists() {
            return None;
        }
        self.home.retire(&scratch).or_log("take away the overlays' scratch space")
    }

    pub fn remove(self) -> Result<()> {
        self.home.discard(&self.path)
    }

    /// Removes the box `name`, even if it is too damaged to open.
    pub fn remove_named(home: &Home, name: &BoxName) -> Result<()> {
        home.make_room();
        if let Ok(stored) = home.open_box(name) {
            return stored.lock_as_it_is()?.remove();
        }
        let directory = home.box_path(name);
        let _lock = layout::lock(&directory, name)?;
        home.discard(&directory)
    }

    /// Gives the box the changes that it had at the snapshot `tag`.
    pub fn restore(&self, snapshots: &Snapshots, tag: &BoxName) -> Result<()> {
        self.run_restore(snapshots.restoring(tag)?)
    }

    fn run_restore(&self, job: Restore) -> Result<()> {
        let done = OwnerProcess::spawn(self.owner(), job, Vec::new()).and_then(OwnerProcess::finish);
        done.cannot(format_args!("restore box \"{}\"", self.name())).map_err(|error| {
            error.with_remedy(match restore::is_under_way(self.path()) {
                true => "once that is mended, the next command that uses the box finishes the restore",
                false => "nothing is half restored: mend that, and try again",
            })
        })
    }

    /// To be called when the box has no change, since no file of it can then be torn.
    pub fn forget_unclean_stops(&self) -> Result<()> {
        self.delete(TORN)
    }
}

impl Deref for LockedBox {
    type Target = StoredBox;

    fn deref(&self) -> &StoredBox {
        &self.stored
    }
}

fn make_private_directory(path: &Path, owner: &Owner) -> io::Result<File> {
    DirBuilder::new().mode(0o700).create(path)?;
    let directory = File::open(path)?;
    directory.lock()?;
    // A set-group-ID parent would hand its group to every copied file, and a rootless overlay cannot name it.
    std::os::unix::fs::fchown(&directory, Some(owner.uid), Some(owner.gid))?;
    directory.set_permissions(fs::Permissions::from_mode(0o700))?;
    Ok(directory)
}
