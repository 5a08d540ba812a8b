//! The things that have a witness.

use cordon_log::schema::FileKind;
use cordon_monitor::layout::FileId;
use cordon_tracee::{Tid, procfs};
use cordon_witness::{Channel, Gate};
use rustix::fs::makedev;

use crate::files::open_file::FileStatus;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    File(FileId),
    /// By its inode.
    Socket(u64),
    Channel(Channel),
}

impl Target {
    /// What the task `tid` reaches through a descriptor with this status.
    pub fn of(status: &FileStatus, tid: Tid, gate: &Gate) -> Option<Self> {
        match status.kind() {
            FileKind::Regular => Some(Self::File(status.id)),
            FileKind::Socket => Some(Self::Socket(status.id.inode)),
            FileKind::Pipe => gate.stdio.lock().pipe((status.id.device, status.id.inode)).map(Self::Channel),
            FileKind::Device => {
                let terminal = gate.stdio.lock().terminal()?;
                // /dev/tty stays what it was when it was opened, even if the task has no terminal any more.
                let has_another = || matches!(procfs::terminal(tid), Ok(own) if own != 0 && own != terminal);
                let is_terminal = status.special == terminal || status.special == makedev(5, 0) && !has_another();
                is_terminal.then_some(Self::Channel(Channel::Terminal))
            }
            _ => None,
        }
    }
}
