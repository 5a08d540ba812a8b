//! A program at the end of its exec, with what the kernel has put on its stack.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use cordon_tracee::Register::{Cs, Rip, Rsp};
use cordon_tracee::{Doing, Memory, Registers, Result, StartVectors, Stopped, Tid, procfs};

/// The kernel's limit on one argument or variable.
const LONGEST_STRING: usize = 128 << 10;

pub struct Start<'a> {
    /// The executable that the kernel mapped, which for a script is its interpreter, and its name in the box.
    pub file: File,
    pub path: PathBuf,
    /// Things to tell the user. Each is told once a run.
    pub notes: Vec<String>,
    task: &'a mut Stopped,
    memory: Memory,
    vectors: StartVectors,
}

impl<'a> Start<'a> {
    pub(crate) fn new(task: &'a mut Stopped) -> Result<Self> {
        let (tid, memory) = (task.tid(), Memory::of(task.tid()));
        let file = procfs::open(tid, "exe", File::options().read(true))?;
        let path = std::fs::read_link(crate::files::proc_fd_path(&file)).doing("name a program")?;
        let vectors = StartVectors::read(task, &memory)?;
        Ok(Self { file, path, notes: Vec::new(), task, memory, vectors })
    }

    pub fn tid(&self) -> Tid {
        self.task.tid()
    }

    pub fn is_64_bit(&self) -> bool {
        self.task.registers[Cs] == Registers::LONG_MODE
    }

    /// The address of the first instruction.
    pub fn entry(&self) -> u64 {
        self.task.registers[Rip]
    }

    /// An entry of the auxiliary vector, or 0.
    pub fn auxiliary(&self, kind: u64) -> u64 {
        self.vectors.auxiliary_value(kind).unwrap_or(0)
    }

    /// The name that was given to exec.
    pub fn invoked_as(&self) -> PathBuf {
        self.string(self.auxiliary(libc::AT_EXECFN)).into()
    }

    pub fn arguments(&self) -> impl Iterator<Item = OsString> {
        self.vectors.arguments.iter().map(|address| self.string(*address))
    }

    /// Whether the executable is the dynamic loader, which is then told by its arguments what to run.
    pub fn is_loader(&self) -> bool {
        let name = self.path.file_name().unwrap_or_default().as_encoded_bytes();
        self.auxiliary(libc::AT_BASE) == 0 && name.starts_with(b"ld-") && name.windows(3).any(|it| it == b".so")
    }

    fn string(&self, address: u64) -> OsString {
        OsString::from_vec(self.memory.string(address, LONGEST_STRING))
    }

    /// Has the loader load `library` first, and adds to the auxiliary vector. The program must be a 64-bit one.
    pub fn preload(&mut self, library: &str, entries: &[[u64; 2]]) -> Result<()> {
        const NAME: &[u8] = b"LD_PRELOAD=";
        let old_end = self.task.registers[Rsp] + self.vectors.to_bytes().len() as u64;
        // The loader heeds the last.
        let place = self.vectors.environment.iter().rposition(|at| self.memory.bytes(*at, NAME.len() as u64) == NAME);
        let others = place
            .map(|it| [b":", &self.string(self.vectors.environment[it]).as_encoded_bytes()[NAME.len()..]].concat());
        let variable = [NAME, library.as_bytes(), &others.unwrap_or_default(), &[0]].concat();
        let address = old_end - variable.len() as u64;
        match place {
            Some(place) => self.vectors.environment[place] = address,
            None => self.vectors.environment.insert(0, address),
        }
        self.vectors.auxiliary.extend(entries);
        let vector = self.vectors.to_bytes();
        let top = (address - vector.len() as u64) & !15;
        self.memory.force(top, &vector).and_then(|()| self.memory.force(address, &variable))?;
        self.task.registers[Rsp] = top;
        Ok(())
    }
}

/// For the errors of a file that a scanner must read.
pub(crate) fn reading<T>(result: io::Result<T>) -> Result<T> {
    result.doing("read a program")
}
