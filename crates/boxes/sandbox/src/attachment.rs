//! What works on a box from outside, such as its network and its window on the desktop.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;

use cordon_base::Result;
use cordon_sys::command::CommandSpec;
use cordon_sys::tree::fd_path;
use rustix::fs::{Mode, OFlags, ResolveFlags, fchmod, openat2};

/// Attaches something to a box that is built and has no command yet. An error fails the boot.
pub type Attach = Box<dyn FnOnce(&BoxRoot, &Namespaces) -> Result<Box<dyn Attachment>>>;

/// Its methods are called on the supervisor's main thread.
pub trait Attachment {
    /// May change the variables of each command, before that starts.
    fn set_variables(&self, _command: &mut CommandSpec) {}

    /// Is asked to let the box reach `hosts` too, each `HOST[:PORT]`.
    fn allow(&self, _hosts: &[String]) -> Result<()> {
        Ok(())
    }

    /// What to tell the user, now that a command has ended with `status`.
    fn explain_exit(&mut self, _status: u8) -> Vec<String> {
        Vec::new()
    }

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

    /// Makes a file that anyone in the box may read, through no link.
    pub fn create(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = openat2(&self.0, path, flags, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS)?;
        fchmod(&file, Mode::from_raw_mode(0o644))?;
        File::from(file).write_all(content)
    }

    /// Makes a Unix socket, through no link.
    pub fn listen(&self, path: &Path) -> io::Result<UnixListener> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let parent = openat2(&self.0, parent, flags, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS)?;
        UnixListener::bind(Path::new(&fd_path(&parent)).join(name))
    }

    /// Returns the master of a new pty.
    pub(crate) fn open_terminal(&self) -> io::Result<OwnedFd> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(openat2(&self.0, "dev/pts/ptmx", flags, Mode::empty(), ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS)?)
    }
}
