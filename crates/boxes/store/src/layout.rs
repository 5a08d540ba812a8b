//! The names in a box's directory, and the two ways to tell from outside whether the box is in use.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use cordon_base::{Context, Diagnostic, Result};
use cordon_sys::tree::fd_path;
use serde::de::DeserializeOwned;

use crate::{BoxName, error};

pub const MANIFEST: &str = "box.json";
pub const HISTORY: &str = "history";
pub const CONTROL: &str = "control";
pub const SUSPENDED: &str = "suspended";
pub const CLEANUP: &str = "remains";
pub const UNCLEAN: &str = "unclean";
pub const TORN: &str = "torn";
/// How many changes the box had when it last stopped. Whoever locks the box next removes it.
pub const TALLY: &str = "tally";
pub const BACKUP: &str = "saved";
pub const PINS: &str = "pins";
pub const SNAPSHOTS: &str = "snapshots";
pub const RESTORING: &str = "restoring";
/// The entries that hold the box's changes.
pub const CHANGES: [&str; 5] = ["upper", "work", "ledger", "bases", "originals"];

/// How long to wait for a box that another command is starting, stopping or changing.
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

pub fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).cannot_at("read", path),
    }
}

pub fn read_json<T: DeserializeOwned>(path: &Path, name: &BoxName) -> Result<Option<T>> {
    let Some(json) = read_if_there(path)? else { return Ok(None) };
    serde_json::from_slice(&json).map(Some).map_err(|error| {
        Diagnostic::new(
            format_args!("box \"{name}\" is damaged: {path:?}: {error}"),
            format_args!("its files are in the folder `upper` beside that; `cordon rm {name}` discards them"),
        )
    })
}

/// Returns the directory `path`, open and locked. It waits for another command, but not for a box that is running.
pub fn lock(path: &Path, name: &BoxName) -> Result<File> {
    let deadline = Instant::now() + BUSY_TIMEOUT;
    loop {
        let directory = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(error::no_such_box(name)),
            opened => opened.cannot_at("open", path)?,
        };
        // The last holder may have removed the box, and another may have been made under its name.
        let inode = |found: io::Result<fs::Metadata>| found.map(|found| found.ino()).ok();
        match directory.try_lock() {
            Ok(()) if inode(directory.metadata()) == inode(path.metadata()) => return Ok(directory),
            Err(TryLockError::Error(error)) => return Err(error).cannot_at("lock", path),
            _ if connect(path).is_ok() => return Err(error::running(name)),
            _ if Instant::now() > deadline => return Err(error::busy(name)),
            _ => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(control_address(&File::open(path)?))
}

/// A socket's address holds 108 bytes, which the path of a box may exceed.
pub fn control_address(directory: &File) -> String {
    format!("{}/{CONTROL}", fd_path(directory))
}
