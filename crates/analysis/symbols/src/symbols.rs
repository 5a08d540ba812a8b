//! Names for the addresses of one address space, and its stacks.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;

use crate::frame::Frame;
use crate::module::Module;
use crate::process::{Mapping, Memory, Registers};
use crate::unwind::Unwinder;

/// The most calls in a stack. Each may stand for several frames, if functions were inlined.
const MOST_CALLS: usize = 256;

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
