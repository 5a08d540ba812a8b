//! A task's pidfd, by which the recorder borrows its descriptors.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use cordon_monitor::Result;
use cordon_tracee::{Doing, Handle, Tid, procfs};
use rustix::io::Errno;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::files::open_file::OpenFile;

const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);

/// It is opened on first use.
#[derive(Debug)]
pub struct Pidfd {
    tid: Tid,
    process: Tid,
    handle: Handle<OwnedFd>,
}

impl Pidfd {
    pub fn new(tid: Tid, process: Tid) -> Self {
        Self { tid, process, handle: Handle::default() }
    }

    pub fn get(&self) -> Result<Arc<OwnedFd>> {
        let open = || match pidfd_open(self.tid.as_pid(), PIDFD_THREAD) {
            // Before Linux 6.9 only a whole process has one.
            Err(Errno::INVAL) => pidfd_open(self.process.as_pid(), PidfdFlags::empty()),
            other => other,
        };
        Ok(self.handle.get(|| open().map_err(|cause| procfs::explain(self.tid, "open a task", cause)))?)
    }

    /// One of the task's descriptors, or `None` if that is not open.
    pub fn descriptor(&self, fd: u32) -> Result<Option<OpenFile>> {
        let Ok(number) = fd.try_into() else { return Ok(None) };
        match pidfd_getfd(self.get()?, number, PidfdGetfdFlags::empty()) {
            // The pidfd of a process leads to the descriptors of its main thread, which may have ended.
            Err(Errno::BADF | Errno::SRCH) if self.tid != self.process => OpenFile::by_descriptor(self.tid, fd),
            Err(Errno::BADF) => Ok(None),
            other => OpenFile::new(fd, other.doing("look at a descriptor")?.into()).map(Some),
        }
    }
}
