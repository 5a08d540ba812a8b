//! What works on a box from outside, such as its network and its window on the desktop.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use cordon_base::Result;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

/// Attaches something to a box that is built and has no command yet. An error fails the boot.
pub type Attach = Box<dyn FnOnce(&BoxRoot, &Namespaces) -> Result<Box<dyn Attachment>>>;

/// Its methods are called on the supervisor's main thread.
pub trait Attachment {
    /// Is told when the box has been suspended, and when it has been resumed.
    fn set_suspended(&self, _is_suspended: bool) {}

    /// Is called once the box's processes are gone, and before its tracer has finished, so the last output can still
    /// raise an alarm. Returns what to tell the user.
    fn detach(self: Box<Self>) -> Vec<String>;
}

pub struct Namespaces {
    pub network: OwnedFd,
    /// `None` for a box of real root's, which has none of its own.
    pub user: Option<OwnedFd>,
}

/// A running box's files.
#[derive(Clone)]
pub struct BoxRoot(pub(crate) Arc<OwnedFd>);

impl BoxRoot {
    /// Opens a regular file to read, through no link.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(openat2(
            &self.0,
            path,
            flags,
            Mode::empty(),
            ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS,
        )?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
    }

    /// Returns the master of a new pty.
    pub(crate) fn open_terminal(&self) -> io::Result<OwnedFd> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(openat2(&self.0, "dev/pts/ptmx", flags, Mode::empty(), ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS)?)
    }
}
