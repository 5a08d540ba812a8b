//! What is kept of one variant of a program, when variants in lockstep disagree.

use std::path::Path;
use std::{fs, io};

use cordon_alarm::Alarm;
use cordon_symbols::Frame;
use cordon_tracee::{Halted, Memory, Tid, procfs};

use super::process::{CoreSource, symbols};
use super::store::{copy_program, keep};
use crate::files::open_as;

/// The thread of a variant that disagreed. All variants are halted.
pub struct Suspect<'a> {
    /// The variant's number, counted from 1.
    pub number: usize,
    pub thread: &'a Halted,
    /// The variant that is in the box, through which files are reached.
    pub leader: Tid,
    /// The leader's process id, thread id and program's path, inside the box.
    pub pid: u32,
    pub task: u32,
    pub program: &'a Path,
    /// `None` if the kernel started this variant, since /proc then has its vector.
    pub auxiliary_vector: Option<&'a [u8]>,
}

impl Suspect<'_> {
    pub fn stack(&self) -> Vec<Frame> {
        let memory = Memory::of(self.thread.tid);
        symbols(self.thread.tid, self.leader).stack(&self.thread.registers.0, &|at, into| memory.read_into(at, into))
    }

    pub fn keep_core(&self, alarm: &mut Alarm, directory: &Path) {
        keep(alarm, directory, &format!("variant-{}.core", self.number), |file| {
            let own = || fs::read(procfs::path(self.leader, "auxv"));
            let auxv = &self.auxiliary_vector.map_or_else(own, |it| Ok(it.to_vec()))?;
            let threads = vec![(self.task, self.thread)];
            CoreSource { pid: self.pid, tid: self.thread.tid, in_box: self.leader, auxv, threads }.write_core(file)
        });
    }

    pub fn keep_program(&self, alarm: &mut Alarm, directory: &Path, name: &str) {
        keep(alarm, directory, name, |file| match self.auxiliary_vector {
            None => copy_program(fs::File::open(procfs::path(self.leader, "exe"))?, file),
            Some(_) => {
                let program = open_as(self.leader, self.program).map_err(io::Error::other)?;
                copy_program(program.ok_or(io::ErrorKind::NotFound)?, file)
            }
        });
    }
}
