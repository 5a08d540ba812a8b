//! Standard output and error. They take one write at a time, so that the log has the order that the user saw.

use cordon_log::schema::FileKind;
use cordon_monitor::Result;
use cordon_tracee::{Tid, procfs};
use rustix::fs::makedev;

use super::open_file::{FileStatus, OpenFile};

/// A *channel* is 1 for standard output and 2 for standard error, whichever descriptor leads there.
#[derive(Debug, Default)]
pub struct Outputs {
    files: [Option<FileStatus>; 2],
    writers: [Option<Tid>; 2],
    waiters: Vec<Tid>,
}

impl Outputs {
    /// Takes the files that the first process has as its descriptors 1 and 2.
    pub fn new(files: [Option<FileStatus>; 2]) -> Self {
        Self { files, ..Self::default() }
    }

    /// The channel to which the task `tid` would write through `file`, if any.
    pub fn channel(&self, tid: Tid, file: &OpenFile) -> Result<Option<u32>> {
        let is_dev_tty = file.status.kind() == FileKind::Device && file.status.special == makedev(5, 0);
        let terminal = if is_dev_tty { Some(procfs::terminal(tid)?) } else { None };
        let is_channel = |channel: &u32| {
            self.files[*channel as usize - 1].is_some_and(|output| match terminal {
                Some(terminal) => output.kind() == FileKind::Device && terminal == output.special,
                None => (output.id.device, output.id.inode) == (file.status.id.device, file.status.id.inode),
            })
        };
        Ok(if file.fd == 2 { [2, 1] } else { [1, 2] }.into_iter().find(is_channel))
    }

    /// The two channels have one writer between them if they are one file.
    fn writer(&mut self, channel: u32) -> &mut Option<Tid> {
        let [output, error] = self.files.map(|file| file.map(|it| it.id));
        &mut self.writers[usize::from(channel == 2 && output != error)]
    }

    /// If a channel is being written, adds the task to those that wait for that, and returns true.
    pub fn wait_if_busy(&mut self, channel: u32, tid: Tid) -> bool {
        let is_busy = self.writer(channel).is_some();
        if is_busy {
            self.waiters.push(tid);
        }
        is_busy
    }

    pub fn begin_write(&mut self, channel: u32, tid: Tid) {
        *self.writer(channel) = Some(tid);
    }

    /// Ends a task's write, if it was making one, and returns the tasks to wake.
    pub fn end_write(&mut self, tid: Tid) -> Vec<Tid> {
        let ended = self.writers.iter_mut().filter_map(|writer| writer.take_if(|it| *it == tid)).count();
        if ended > 0 { std::mem::take(&mut self.waiters) } else { Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use cordon_monitor::layout::FileId;

    use super::*;

    fn with_inodes(inodes: [u64; 2]) -> Outputs {
        Outputs::new(
            inodes.map(|inode| Some(FileStatus { id: FileId { inode, ..FileId::default() }, ..FileStatus::default() })),
        )
    }

    #[test]
    fn channels_wait_for_each_other_only_if_they_are_one_file() {
        for (inodes, waiters) in [([5, 5], vec![Tid(2), Tid(3)]), ([5, 6], vec![Tid(2)])] {
            let mut outputs = with_inodes(inodes);
            outputs.begin_write(1, Tid(1));
            outputs.wait_if_busy(1, Tid(2));
            outputs.wait_if_busy(2, Tid(3));
            assert_eq!([Tid(9), Tid(1), Tid(1)].map(|tid| outputs.end_write(tid)), [vec![], waiters, vec![]]);
            assert!(!outputs.wait_if_busy(1, Tid(2)));
        }
    }
}
