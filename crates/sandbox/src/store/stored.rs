//! One box on disk, and the lock that guards it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::layers::History;
use super::{BoxName, BoxOptions, Home, Layers, Owner};
use crate::error::{Context, Error, Result};

/// Raised only when an older cordon would misread a box.
const FORMAT: u32 = 1;
const MANIFEST: &str = "box.json";
const HISTORY: &str = "history.json";

/// How long to wait for a box that another command is starting, stopping or changing.
const PATIENCE: Duration = Duration::from_secs(15);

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
        let missing = || Error::NoSuchBox(name.clone());
        let Version { format } = read_json(&file, name)?.ok_or_else(missing)?;
        if format > FORMAT {
            return Err(Error::refused(format_args!("box \"{name}\" was made by a newer cordon"), "upgrade cordon"));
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

    pub fn layers(&self) -> Result<Layers> {
        let History { runs, hidden } = self.read(HISTORY)?.unwrap_or_default();
        let owner = self.owner().clone();
        let owner_is_root_inside = self.options().root && !owner.privileged;
        Ok(Layers { upper: self.path.join("upper"), owner, owner_is_root_inside, hidden, runs })
    }

    pub fn state(&self) -> State {
        match connect(&self.path) {
            Err(_) => State::Stopped,
            Ok(_) if self.path.join("suspended").exists() => State::Suspended,
            Ok(_) => State::Running,
        }
    }

    /// Reads a JSON file in the box's folder, if it is there.
    pub fn read<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        read_json(&self.path.join(file), &self.name)
    }

    /// Takes the box for this process alone. Fails with [`Error::Running`] if it is running.
    pub fn lock(&self) -> Result<LockedBox> {
        let _lock = lock(&self.path, &self.name)?;
        // Whoever held the lock before may have changed the options.
        Ok(LockedBox { stored: Self::open(&self.home, &self.name)?, _lock })
    }
}

/// A box that nobody else can run, change or remove while this value lives.
#[derive(Debug)]
pub struct LockedBox {
    stored: StoredBox,
    _lock: File,
}

impl LockedBox {
    /// Makes a box under a passing name, lets `fill` add to it, and only then gives it its own.
    pub(super) fn create(
        home: &Home,
        name: &BoxName,
        options: BoxOptions,
        fill: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Self> {
        let manifest = Manifest { format: FORMAT, owner: Owner::current(), options };
        let (limbo, path) = (home.limbo_path(), home.boxes_path().join(name.as_str()));
        let _lock = make_private_folder(&limbo, &manifest.owner).cannot_at("make", &limbo)?;
        let stored = StoredBox { home: home.clone(), name: name.clone(), path: limbo.clone(), manifest };
        let mut made = Self { stored, _lock };
        let publish = || match renameat_with(CWD, &limbo, CWD, &path, RenameFlags::NOREPLACE) {
            Err(Errno::EXIST) => Err(Error::Exists(name.clone())),
            renamed => renamed.cannot_at("make", &path),
        };
        if let Err(error) = made.write(MANIFEST, &made.manifest).and_then(|()| fill(&made)).and_then(|()| publish()) {
            // The first error is the one to tell; `Home::sweep` gets what this leaves.
            let _ = crate::remove_tree(&limbo);
            return Err(error);
        }
        made.stored.path = path;
        Ok(made)
    }

    pub fn set_options(&mut self, options: BoxOptions) -> Result<()> {
        if options == *self.options() {
            return Ok(());
        }
        self.stored.manifest.options = options;
        self.write(MANIFEST, &self.manifest)
    }

    /// Replaces a JSON file in the box's folder, all at once.
    pub fn write(&self, file: &str, value: &impl Serialize) -> Result<()> {
        let (path, draft) = (self.path.join(file), self.path.join(format!("{file}.new")));
        let json = serde_json::to_vec(value).cannot_at("write", &path)?;
        fs::write(&draft, json).and_then(|()| fs::rename(&draft, &path)).cannot_at("write", &path)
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
    std::os::unix::fs::fchown(&folder, None, Some(owner.gid))?;
    folder.set_permissions(fs::Permissions::from_mode(0o700))?;
    Ok(folder)
}

fn read_json<T: DeserializeOwned>(path: &Path, name: &BoxName) -> Result<Option<T>> {
    let json = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.cannot_at("read", path)?,
    };
    serde_json::from_slice(&json).map(Some).map_err(|error| {
        Error::refused(
            format_args!("box \"{name}\" is damaged: {path:?}: {error}"),
            format_args!("its files are in the folder `upper` beside that; `cordon rm {name}` discards them"),
        )
    })
}

pub(super) fn lock(path: &Path, name: &BoxName) -> Result<File> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let folder = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Error::NoSuchBox(name.clone())),
            opened => opened.cannot_at("open", path)?,
        };
        // The last holder may have removed the box, and another may have been made under its name.
        let inode = |found: io::Result<fs::Metadata>| found.map(|found| found.ino()).ok();
        match folder.try_lock() {
            Ok(()) if inode(folder.metadata()) == inode(path.metadata()) => return Ok(folder),
            Err(TryLockError::Error(error)) => return Err(error).cannot_at("lock", path),
            _ if connect(path).is_ok() => return Err(Error::Running(name.clone())),
            _ if Instant::now() > deadline => return Err(Error::Busy(name.clone())),
            _ => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}

fn connect(path: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(control_address(&File::open(path)?))
}

/// A socket's address holds 108 bytes, which the path of a box may exceed.
fn control_address(folder: &File) -> String {
    format!("/proc/self/fd/{}/control", folder.as_raw_fd())
}
