//! A program or library: which function and line each of its addresses belongs to.

use std::borrow::Cow;
use std::convert::Infallible;
use std::fs::File;

use addr2line::{Context, demangle_auto};
use gimli::{Dwarf, Reader};

use crate::Frame;
use crate::elf::{Bytes, Elf, Function, Segment, Source};
use crate::unwind::CallTable;

/// `addr2line` recurses into nested entries, so a unit with more levels than this could overflow the stack.
const MOST_NESTING: isize = 200;
/// Longer names are cut.
const LONGEST_NAME: usize = 4096;

pub struct Module {
    segments: Vec<Segment>,
    /// In order of address.
    functions: Vec<Function>,
    dwarf: Option<Context<Bytes>>,
    calls: CallTable,
}

impl Module {
    pub fn read(file: File) -> Option<Self> {
        let source = Source::new(file);
        let elf = source.parse()?;
        let is_stripped = elf.address_of(".debug_info").is_none();
        let separate = is_stripped.then(|| elf.debug_file()).flatten().map(Source::new);
        let separate = separate.as_ref().and_then(Source::parse);
        let named = separate.as_ref().unwrap_or(&elf);
        let calls = CallTable::new(&elf, named);
        Some(Self { segments: elf.segments(), functions: named.functions(), dwarf: dwarf(named), calls })
    }

    pub fn calls(&self) -> &CallTable {
        &self.calls
    }

    /// The address that the linker gave to an offset in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|it| it.offsets.contains(&offset))?;
        segment.address.checked_add(offset - segment.offsets.start)
    }

    /// Copies of `bare`, with names: innermost first, and at least one.
    pub fn frames(&self, address: u64, bare: Frame) -> Vec<Frame> {
        let mut frames = self.described(address, &bare).unwrap_or_default();
        let outermost = frames.pop().unwrap_or(bare);
        let function = outermost.function.or_else(|| self.symbol(address));
        frames.push(Frame { function, ..outermost });
        frames
    }

    fn described(&self, address: u64, bare: &Frame) -> Option<Vec<Frame>> {
        // `addr2line` looks from the address to the next.
        let dwarf = self.dwarf.as_ref().filter(|_| address < u64::MAX)?;
        let unit = dwarf.find_dwarf_and_unit(address).skip_all_loads()?;
        let mut entries = unit.entries_raw(None).ok()?;
        while !entries.is_empty() {
            let attributes = entries.read_abbreviation().ok()?.map_or(&[][..], |it| it.attributes());
            entries.skip_attributes(attributes).ok().filter(|()| entries.next_depth() <= MOST_NESTING)?;
        }

        let (mut found, mut frames) = (dwarf.find_frames(address).skip_all_loads().ok()?, Vec::new());
        while let Ok(Some(addr2line::Frame { function, location, .. })) = found.next() {
            frames.push(Frame {
                function: function.and_then(|it| Some(demangled(&it.name.to_string_lossy().ok()?))),
                file: location.as_ref().and_then(|it| it.file).map(cut),
                line: location.and_then(|it| it.line),
                ..bare.clone()
            });
        }
        Some(frames)
    }

    fn symbol(&self, address: u64) -> Option<String> {
        let before = &self.functions[..self.functions.partition_point(|it| it.addresses.start <= address)];
        // Labels inside a function have no size of their own.
        before.iter().rev().take(16).find(|it| it.addresses.contains(&address)).map(|it| demangled(&it.name))
    }
}

fn dwarf(elf: &Elf) -> Option<Context<Bytes>> {
    use gimli::SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro};
    let load = |id: gimli::SectionId| {
        let is_needed = !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro);
        Ok::<_, Infallible>(if is_needed { elf.section(id.name()) } else { Bytes::new([].into(), gimli::LittleEndian) })
    };
    let Ok(sections) = Dwarf::load(load);
    Context::from_dwarf(sections).ok()
}

fn demangled(name: &str) -> String {
    // A short C name, such as `f`, is also a mangled type.
    if name.starts_with('_') { cut(&demangle_auto(Cow::Owned(cut(name)), None)) } else { cut(name) }
}

fn cut(text: &str) -> String {
    text.chars().take(LONGEST_NAME).collect()
}
