//! Names for addresses, stacks, and cores.
//!
//! Everything here works from plain values: a process's [`Mapping`]s, its [`Registers`], and a function that reads its
//! memory. So it serves a live process and a replayed one alike. All of those, and the mapped files, may have been made
//! by an enemy: what makes no sense yields less, and never an error.

mod core;
mod elf;
mod frame;
mod module;
mod unwind;

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter};

pub use self::core::{Core, Thread};
pub use self::frame::Frame;
use self::module::Module;
use self::unwind::Unwinder;

/// The most calls in a stack. Each may stand for several frames, if functions were inlined.
const MOST_CALLS: usize = 256;

/// The words of `struct user_regs_struct`.
pub type Registers = [u64; 27];

/// Fills the start of a buffer with what is readable at an address, and returns how much that is.
pub type Memory<'a> = &'a dyn Fn(u64, &mut [u8]) -> usize;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    /// `PROT_READ`, `PROT_WRITE` and `PROT_EXEC`.
    pub protection: i32,
    pub offset: u64,
    /// The mapped file as the process named it; empty if there is none.
    pub path: PathBuf,
}

impl Mapping {
    fn has_file(&self) -> bool {
        !self.path.as_os_str().is_empty()
    }
}

type Opener<'a> = Box<dyn FnMut(&Mapping) -> Option<File> + 'a>;

/// The symbols of one address space. Each file is read when an address in it is first asked about.
pub struct Symbols<'a> {
    mappings: Vec<Mapping>,
    open: Opener<'a>,
    modules: HashMap<PathBuf, Option<Module>>,
}

impl<'a> Symbols<'a> {
    /// `open` gives the file behind a mapping. No path from a box is ever opened here.
    pub fn new(mappings: Vec<Mapping>, open: impl FnMut(&Mapping) -> Option<File> + 'a) -> Self {
        Self { mappings, open: Box::new(open), modules: HashMap::new() }
    }

    /// The frames of the instruction at `address`: the functions inlined there, innermost first, and then the one that
    /// holds them. There is always at least one.
    pub fn at(&mut self, address: u64) -> Vec<Frame> {
        self.frames(address, 0)
    }

    /// As [`Symbols::at`], for the call that returns to `address`.
    pub fn returning_to(&mut self, address: u64) -> Vec<Frame> {
        self.frames(address, 1)
    }

    /// A thread's stack, innermost first. The first frame is that of the instruction at rip.
    pub fn stack(&mut self, registers: &Registers, memory: Memory) -> Vec<Frame> {
        let (mut unwinder, mut stack) = (Unwinder::new(registers, memory), Vec::new());
        for _ in 0..MOST_CALLS {
            let (address, back) = (unwinder.address(), u64::from(unwinder.is_after_call()));
            stack.extend(self.frames(address, back));
            let is_mapped = self.mapping(address).is_some();
            let table = self.locate(address.wrapping_sub(back)).map(|(module, inside)| (module.calls(), inside));
            if unwinder.leave(table, is_mapped).is_none() || self.mapping(unwinder.address()).is_none() {
                break;
            }
        }
        stack
    }

    /// Names the instruction that has a byte `back` bytes before `address`.
    fn frames(&mut self, address: u64, back: u64) -> Vec<Frame> {
        let probe = address.wrapping_sub(back);
        let bare = match self.mapping(probe).filter(|it| it.has_file()) {
            Some(it) => Frame::bare(&it.path.to_string_lossy(), it.offset.wrapping_add(address - it.range.start)),
            None => Frame::bare(Frame::NO_MODULE, address),
        };
        match self.locate(probe) {
            Some((module, inside)) => module.frames(inside, Frame { offset: inside.wrapping_add(back), ..bare }),
            None => vec![bare],
        }
    }

    fn mapping(&self, address: u64) -> Option<&Mapping> {
        self.mappings.iter().find(|it| it.range.contains(&address))
    }

    /// The module at an address, and the address in its own terms.
    fn locate(&mut self, address: u64) -> Option<(&Module, u64)> {
        let mapping = self.mappings.iter().find(|it| it.range.contains(&address) && it.has_file())?;
        let read = || (self.open)(mapping).and_then(Module::read);
        let module = self.modules.entry(mapping.path.clone()).or_insert_with(read).as_ref()?;
        Some((module, module.address_of(mapping.offset.checked_add(address - mapping.range.start)?)?))
    }
}

/// The instruction at the start of `code`, which is at `address`, as gdb and objdump write it.
pub fn instruction_text(code: &[u8], address: u64) -> Option<String> {
    let instruction = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
    let (mut formatter, mut text) = (GasFormatter::new(), String::new());
    formatter.options_mut().set_uppercase_hex(false);
    formatter.options_mut().set_branch_leading_zeros(false);
    formatter.format(&instruction, &mut text);
    (!instruction.is_invalid()).then_some(text)
}
