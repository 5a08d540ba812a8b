//! A program at the end of its exec, with what the kernel has put on its stack.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use cordon_abi::PAGE;
use cordon_tracee::Register::{Cs, Rip, Rsp};
use cordon_tracee::{Doing, Memory, Registers, Result, Stopped, Tid, procfs};
use rustix::io::Errno;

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
    /// The addresses of strings.
    arguments: Vec<u64>,
    environment: Vec<u64>,
    auxiliary: Vec<[u64; 2]>,
}

impl<'a> Start<'a> {
    pub(crate) fn new(task: &'a mut Stopped) -> Result<Self> {
        let (tid, memory) = (task.tid(), Memory::of(task.tid()));
        let file = procfs::open(tid, "exe", File::options().read(true))?;
        let path = std::fs::read_link(crate::files::own_link(&file)).doing("name a program")?;

        let width = if task.registers[Cs] == Registers::LONG_MODE { 8 } else { 4 };
        let pages = (task.registers[Rsp]..).step_by(PAGE as usize).map(|at| memory.bytes(at, PAGE));
        let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
        let mut words = pages.take_while(|it| !it.is_empty()).flat_map(|it| Vec::from_iter(it.chunks(width).map(word)));
        let count = words.next().ok_or_else(|| procfs::explain(tid, "read a new stack", Errno::FAULT))?;
        let arguments = words.by_ref().take(count as usize).collect();
        let environment = words.by_ref().skip(1).take_while(|word| *word != 0).collect();
        let auxiliary = std::iter::from_fn(|| Some([words.next().filter(|kind| *kind != 0)?, words.next()?])).collect();
        Ok(Self { file, path, notes: Vec::new(), task, memory, arguments, environment, auxiliary })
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
        self.auxiliary.iter().find(|entry| entry[0] == kind).map_or(0, |entry| entry[1])
    }

    /// The name that was given to exec.
    pub fn invoked_as(&self) -> PathBuf {
        self.string(self.auxiliary(libc::AT_EXECFN)).into()
    }

    pub fn arguments(&self) -> impl Iterator<Item = OsString> {
        self.arguments.iter().map(|address| self.string(*address))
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
        let old_end = self.task.registers[Rsp] + 8 * self.vector().len() as u64;
        // The loader heeds the last.
        let place = self.environment.iter().rposition(|at| self.memory.bytes(*at, NAME.len() as u64) == NAME);
        let others =
            place.map(|it| [b":", &self.string(self.environment[it]).as_encoded_bytes()[NAME.len()..]].concat());
        let variable = [NAME, library.as_bytes(), &others.unwrap_or_default(), &[0]].concat();
        let address = old_end - variable.len() as u64;
        match place {
            Some(place) => self.environment[place] = address,
            None => self.environment.insert(0, address),
        }
        self.auxiliary.extend(entries);
        let vector = Vec::from_iter(self.vector().into_iter().flat_map(u64::to_le_bytes));
        let top = (address - vector.len() as u64) & !15;
        self.memory.force(top, &vector).and_then(|()| self.memory.force(address, &variable))?;
        self.task.registers[Rsp] = top;
        Ok(())
    }

    fn vector(&self) -> Vec<u64> {
        let count = [self.arguments.len() as u64];
        [&count[..], &self.arguments, &[0], &self.environment, &[0], self.auxiliary.as_flattened(), &[0, 0]].concat()
    }
}

/// For the errors of a file that a scanner must read.
pub(crate) fn reading<T>(result: io::Result<T>) -> Result<T> {
    result.doing("read a program")
}
