//! What is kept of one variant of a program, when variants in lockstep disagree.

use std::path::Path;
use std::{fs, io};

use cordon_alarm::Alarm;
use cordon_symbols::Frame;
use cordon_tracee::{Halted, Memory, Tid, procfs};

use super::{Remains, copy, keep, symbols};
use crate::files::open_as;

/// The thread of a variant that disagreed. All variants are halted.
pub struct Suspect<'a> {
    /// Counted from 1.
    pub number: usize,
    pub thread: &'a Halted,
    /// The variant that is in the box, through which files are reached.
    pub leader: Tid,
    /// Its ids and its program's path there.
    pub pid: u32,
    pub task: u32,
    pub program: &'a Path,
    /// Unless the kernel started it, and so has this.
    pub auxiliary_vector: Option<&'a [u8]>,
}

impl Suspect<'_> {
    pub fn stack(&self) -> Vec<Frame> {
        let memory = Memory::of(self.thread.tid);
        symbols(self.thread.tid, self.leader).stack(&self.thread.registers.0, &|at, into| memory.read_into(at, into))
    }

    pub fn keep_core(&self, alarm: &mut Alarm, folder: &Path) {
        keep(alarm, folder, &format!("variant-{}.core", self.number), |file| {
            let own = || fs::read(procfs::path(self.leader, "auxv"));
            let auxv = &self.auxiliary_vector.map_or_else(own, |it| Ok(it.to_vec()))?;
            let threads = vec![(self.task, self.thread)];
            Remains { pid: self.pid, tid: self.thread.tid, in_box: self.leader, auxv, threads }.write_core(file)
        });
    }

    pub fn keep_program(&self, alarm: &mut Alarm, folder: &Path, name: &str) {
        keep(alarm, folder, name, |file| match self.auxiliary_vector {
            None => copy(fs::File::open(procfs::path(self.leader, "exe"))?, file),
            Some(_) => {
                let program = open_as(self.leader, self.program).map_err(io::Error::other)?;
                copy(program.ok_or(io::ErrorKind::NotFound)?, file)
            }
        });
    }
}
