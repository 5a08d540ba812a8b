//! Listing a box's changes, and copying the files that no snapshot has yet.

use std::collections::HashMap;
use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cordon_base::{Result, os_text};
use cordon_confine::{Owner, OwnerJob};
use cordon_sys::lease::has_writers;
use cordon_sys::tree::{MAX_DEPTH, open_directory, too_deep};
use rustix::fs::{AtFlags, CWD, Mode, Stat, readlinkat, statat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::listing::{self, Content, Listing, Node, sorted_names, top_names, version_name};
use crate::attributes::{Attributes, Examined};
use crate::copy::{copy_content, create_file};
use crate::layout::{CLEANUP, read_if_there};

/// Two writes within a tick of the clock may leave one ctime. Some file systems keep only whole seconds.
const TICK: Duration = Duration::from_millis(12);
const COARSE_TICK: Duration = Duration::from_secs(2);

/// Nothing may be writing in the box. It syncs nothing.
#[derive(Serialize, Deserialize)]
pub(super) struct Take {
    pub owner: Owner,
    #[serde(with = "os_text")]
    pub of_box: PathBuf,
    /// The contents that are stored already.
    #[serde(with = "os_text")]
    pub store: PathBuf,
    /// An empty directory for the others.
    #[serde(with = "os_text")]
    pub new_contents: PathBuf,
    #[serde(with = "os_text")]
    pub listing: PathBuf,
}

impl OwnerJob for Take {
    fn run(self, _: Vec<OwnedFd>) -> Result<()> {
        std::thread::sleep(TICK);
        let mut walk = Walk {
            store: open_directory(CWD, &self.store)?,
            new_contents: open_directory(CWD, &self.new_contents)?,
            began: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(),
            linked: HashMap::new(),
        };
        let directory = open_directory(CWD, &self.of_box)?;
        let top = walk.nodes(directory.as_fd(), top_names(directory.as_fd(), &self.owner)?, 0)?;
        let listing = Listing { top, cleanup: read_if_there(&self.of_box.join(CLEANUP))? };
        Ok(fs::write(&self.listing, listing::encode(&listing)?)?)
    }
}

struct Walk {
    store: OwnedFd,
    new_contents: OwnedFd,
    began: Duration,
    /// The name of the content of each inode that has several links.
    linked: HashMap<u64, String>,
}

impl Walk {
    fn nodes(&mut self, directory: BorrowedFd, names: Vec<CString>, depth: usize) -> io::Result<Vec<Node>> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let mut nodes = Vec::new();
        for name in names {
            let Examined { status, attributes, opened } = Attributes::examine(directory, &name)?;
            let content = match opened {
                Some(inner) if attributes.kind().is_dir() => {
                    Content::Directory(self.nodes(inner.as_fd(), sorted_names(&inner)?, depth + 1)?)
                }
                Some(file) => Content::File { name: self.keep(&file.into(), &status)?, is_linked: status.st_nlink > 1 },
                None if attributes.kind().is_symlink() => Content::Link(readlinkat(directory, &name, Vec::new())?),
                None => Content::Special { device: status.st_rdev },
            };
            nodes.push(Node { name, attributes, content });
        }
        Ok(nodes)
    }

    /// Returns the name of the file's content, which is copied unless it is stored already.
    fn keep(&mut self, file: &File, status: &Stat) -> io::Result<String> {
        if let Some(name) = self.linked.get(&status.st_ino) {
            return Ok(name.clone());
        }
        let mut name = version_name(status);
        match statat(&self.store, &name, AtFlags::empty()) {
            Err(Errno::NOENT) => {
                // A content that might change under the same name gets one that no file will be taken to have.
                if !self.is_settled(file, status) {
                    name += &format!("-{:x}", self.began.as_nanos());
                }
                copy_content(file, &create_file(&self.new_contents, &name, Mode::empty())?, status)?;
            }
            stored => _ = stored?,
        }
        self.linked.extend((status.st_nlink > 1).then(|| (status.st_ino, name.clone())));
        Ok(name)
    }

    /// Whether the next write is sure to move the file's ctime. One through a mapping that exists already may not.
    fn is_settled(&self, file: &File, status: &Stat) -> bool {
        let changed = Duration::new(status.st_ctime.try_into().unwrap_or(0), status.st_ctime_nsec as u32);
        let tick = if status.st_ctime_nsec == 0 { COARSE_TICK } else { TICK };
        changed + tick <= self.began && has_writers(file) == Some(false)
    }
}
