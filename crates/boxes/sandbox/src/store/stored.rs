//! One box on disk, and the lock that guards it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cordon_base::{Context, Diagnostic, Result, durable};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{BoxName, BoxOptions, Home, Owner};
use crate::error;

/// Raised only when an older cordon would misread a box.
const FORMAT: u32 = 1;
pub(super) const MANIFEST: &str = "box.json";
const CONTROL: &str = "control";
const SUSPENDED: &str = "suspended";

/// How long to wait for a box that another command is starting, stopping or changing.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Manifest {
    format: u32,
    owner: Owner,
    options: BoxOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Stopped,
    Running,
    Suspended,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A box that may be read. It may be running.
#[derive(Clone, Debug)]
pub struct StoredBox {
    home: Home,
    name: BoxName,
    path: PathBuf,
    manifest: Manifest,
}

impl StoredBox {
    pub(super) fn open(home: &Home, name: &BoxName) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let path = home.boxes_path().join(name.as_str());
        let file = path.join(MANIFEST);
        let missing = || error::no_such_box(name);
        let Version { format } = read_json(&file, name)?.ok_or_else(missing)?;
        if format > FORMAT {
            return Err(Diagnostic::new(format_args!("box \"{name}\" was made by a newer cordon"), "upgrade cordon"));
        }
        let manifest = read_json(&file, name)?.ok_or_else(missing)?;
        Ok(Self { home: home.clone(), name: name.clone(), path, manifest })
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn name(&self) -> &BoxName {
        &self.name
    }

    /// The box's folder. Files that other crates keep here go when the box does.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn options(&self) -> &BoxOptions {
        &self.manifest.options
    }

    pub fn owner(&self) -> &Owner {
        &self.manifest.owner
    }

    pub fn state(&self) -> State {
        match connect(&self.path) {
            // Its supervisor takes no more callers, but has yet to finish its recording and sync its files.
            Err(_) if self.path.join(CONTROL).exists() && self.is_locked() => State::Running,
            Err(_) => State::Stopped,
            Ok(_) if self.path.join(SUSPENDED).exists() => State::Suspended,
            Ok(_) => State::Running,
        }
    }

    /// Whether some command is running or changing the box at this moment.
    pub fn is_locked(&self) -> bool {
        File::open(&self.path).is_ok_and(|folder| folder.try_lock_shared().is_err())
    }

    /// Makes sure that the box is still there after a power cut.
    pub fn sync_name(&self) -> Result<()> {
        let folders = [&self.home.boxes_path(), self.home.path()];
        folders.into_iter().try_for_each(|folder| durable::sync(folder).cannot_at("write", folder))
    }

    /// Connects to the box's supervisor.
    pub(crate) fn connect(&self) -> Result<UnixStream> {
        match connect(&self.path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
                Err(error::not_running(&self.name))
            }
            connected => connected.cannot(format_args!("reach the supervisor of box \"{}\"", self.name)),
        }
    }

    /// Fails unless this process is who made the box.
    pub fn check_owner(&self) -> Result<()> {
        let (owner, caller) = (self.owner(), Owner::current());
        if (owner.uid, owner.gid, owner.privileged) == (caller.uid, caller.gid, caller.privileged) {
            return Ok(());
        }
        let how = if owner.privileged { "with" } else { "without" };
        Err(Diagnostic::new(
            format_args!("box \"{}\" was made by uid {} and gid {}, {how} privilege", self.name, owner.uid, owner.gid),
            "its layers work for nobody else: run cordon as that user and group",
        ))
    }

    /// Reads a JSON file in the box's folder, if it is there.
    pub fn read<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        read_json(&self.path.join(file), &self.name)
    }

    /// Takes the box for this process alone. Fails with `ErrorKind::Running` if it is running.
    pub fn lock(&self) -> Result<LockedBox> {
        let folder = lock(&self.path, &self.name)?;
        // Whoever held the lock before may have changed the options.
        let locked = LockedBox { stored: Self::open(&self.home, &self.name)?, folder };
        self.home.make_room();
        locked.delete(CONTROL)?;
        super::remains::clear_up(&locked)?;
        Ok(locked)
    }
}

/// A box that nobody else can run, change or remove while this value lives.
#[derive(Debug)]
pub struct LockedBox {
    stored: StoredBox,
    folder: File,
}

impl LockedBox {
    /// Makes a box under a passing name, lets `fill` add to it, and only then gives it its own.
    pub(super) fn create(
        home: &Home,
        name: &BoxName,
        options: BoxOptions,
        fill: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Self> {
        Self::create_for(Owner::current(), home, name, options, fill)
    }

    /// As [`Self::create`], with the owner and options of the box that was described in `folder`.
    pub(super) fn create_like(
        folder: &Path,
        home: &Home,
        name: &BoxName,
        fill: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Self> {
        let manifest = read_json(&folder.join(MANIFEST), name)?;
        let Manifest { owner, options, .. } = manifest.ok_or(ErrorKind::NotFound).cannot_at("read", folder)?;
        Self::create_for(owner, home, name, options, fill)
    }

    fn create_for(
        owner: Owner,
        home: &Home,
        name: &BoxName,
        options: BoxOptions,
        fill: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Self> {
        home.make_room();
        let manifest = Manifest { format: FORMAT, owner, options };
        let (limbo, path) = (home.limbo_path(), home.boxes_path().join(name.as_str()));
        let folder = make_private_folder(&limbo, &manifest.owner).cannot_at("make", &limbo)?;
        let stored = StoredBox { home: home.clone(), name: name.clone(), path: limbo.clone(), manifest };
        let mut made = Self { stored, folder };
        let publish = || match renameat_with(CWD, &limbo, CWD, &path, RenameFlags::NOREPLACE) {
            Err(Errno::EXIST) => Err(error::exists(name)),
            renamed => renamed.cannot_at("make", &path),
        };
        if let Err(error) = made.write_first_manifest().and_then(|()| fill(&made)).and_then(|()| publish()) {
            // The first error is the one to tell; `Home::sweep` gets what this leaves.
            let _ = crate::remove_tree(&limbo);
            return Err(error);
        }
        made.stored.path = path;
        Ok(made)
    }

    /// Nobody can see the folder yet, so this needs no draft, and every start is spared a wait for the disk.
    fn write_first_manifest(&self) -> Result<()> {
        let path = self.path.join(MANIFEST);
        let write = || {
            let mut file = File::create_new(&path)?;
            std::os::unix::fs::fchown(&file, Some(self.owner().uid), None)?;
            file.write_all(&serde_json::to_vec(&self.manifest)?)?;
            file.sync_data()
        };
        write().cannot_at("write", &path)
    }

    pub fn set_options(&mut self, options: BoxOptions) -> Result<()> {
        if options == *self.options() {
            return Ok(());
        }
        self.stored.manifest.options = options;
        self.write(MANIFEST, &self.manifest)
    }

    /// Replaces a JSON file in the box's folder, all at once and for good.
    pub fn write(&self, file: &str, value: &impl Serialize) -> Result<()> {
        let path = self.path.join(file);
        let json = serde_json::to_vec(value).cannot_at("write", &path)?;
        durable::replace(&path, &json).cannot_at("write", &path)
    }

    /// Opens the supervisor's socket. The box counts as running from now until it is unlocked.
    pub(crate) fn listen(&self) -> Result<UnixListener> {
        self.set_suspended(false)?;
        self.delete(CONTROL)?;
        UnixListener::bind(control_address(&self.folder)).cannot("make the box's control socket")
    }

    pub(crate) fn set_suspended(&self, suspended: bool) -> Result<()> {
        if suspended { self.write(SUSPENDED, &true) } else { self.delete(SUSPENDED) }
    }

    /// Removes a file from the box's folder, if it is there.
    pub(crate) fn delete(&self, file: &str) -> Result<()> {
        let path = self.path.join(file);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.cannot_at("remove", &path),
        }
    }

    /// The box's folder, on the descriptor that holds the lock.
    pub(crate) fn folder(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }

    /// The first half of [`Self::remove`]: the box is gone, and its files are at the returned path.
    pub(crate) fn retire(&self) -> Result<PathBuf> {
        self.home.retire(&self.path)
    }

    /// Takes away the overlays' scratch space, which the next start would otherwise spend time emptying, and returns
    /// where it now is. Root's stays, since it holds the index of hard links.
    pub(crate) fn retire_scratch(&self) -> Option<PathBuf> {
        (!self.owner().privileged).then(|| self.home.retire(&self.path.join("work")).ok())?
    }

    pub fn remove(self) -> Result<()> {
        self.home.discard(&self.path)
    }
}

impl Deref for LockedBox {
    type Target = StoredBox;

    fn deref(&self) -> &StoredBox {
        &self.stored
    }
}

fn make_private_folder(path: &Path, owner: &Owner) -> io::Result<File> {
    DirBuilder::new().mode(0o700).create(path)?;
    let folder = File::open(path)?;
    folder.lock()?;
    // A set-group-ID parent would hand its group to every copied file, and a rootless overlay cannot name it.
    std::os::unix::fs::fchown(&folder, Some(owner.uid), Some(owner.gid))?;
    folder.set_permissions(fs::Permissions::from_mode(0o700))?;
    Ok(folder)
}

pub(super) fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).cannot_at("read", path),
    }
}

fn read_json<T: DeserializeOwned>(path: &Path, name: &BoxName) -> Result<Option<T>> {
    let Some(json) = read_if_there(path)? else { return Ok(None) };
    serde_json::from_slice(&json).map(Some).map_err(|error| {
        Diagnostic::new(
            format_args!("box \"{name}\" is damaged: {path:?}: {error}"),
            format_args!("its files are in the folder `upper` beside that; `cordon rm {name}` discards them"),
        )
    })
}

pub(super) fn lock(path: &Path, name: &BoxName) -> Result<File> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let folder = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(error::no_such_box(name)),
            opened => opened.cannot_at("open", path)?,
        };
        // The last holder may have removed the box, and another may have been made under its name.
        let inode = |found: io::Result<fs::Metadata>| found.map(|found| found.ino()).ok();
        match folder.try_lock() {
            Ok(()) if inode(folder.metadata()) == inode(path.metadata()) => return Ok(folder),
            Err(TryLockError::Error(error)) => return Err(error).cannot_at("lock", path),
            _ if connect(path).is_ok() => return Err(error::running(name)),
            _ if Instant::now() > deadline => return Err(error::busy(name)),
            _ => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

fn connect(path: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(control_address(&File::open(path)?))
}

/// A socket's address holds 108 bytes, which the path of a box may exceed.
fn control_address(folder: &File) -> String {
    format!("{}/{CONTROL}", crate::tree::fd_path(folder))
}
