//! Finding the instructions to disarm in an executable file.
//!
//! Their bytes also turn up inside other instructions, and in tables between functions, where a patch would corrupt the
//! program. So a candidate counts only if decoding from a known start reaches it.

use std::collections::BTreeSet;
use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use iced_x86::{Mnemonic, OpKind};
use object::read::elf::{ElfFile64, ProgramHeader, SectionHeader};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind, elf};

use super::{disarm, instructions};

type Elf<'a> = ElfFile64<'a, object::LittleEndian>;

/// A loaded part of the file.
struct Segment<'a> {
    address: u64,
    offset: u64,
    bytes: &'a [u8],
}

impl<'a> Segment<'a> {
    fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes.len() as u64)
    }

    fn slice(&self, range: &Range<u64>) -> Option<&'a [u8]> {
        self.bytes.get(range.start.checked_sub(self.address)? as usize..range.end.checked_sub(self.address)? as usize)
    }
}

/// How much of a file's start [`is_loadable`] needs.
pub const HEADER: u64 = size_of::<elf::FileHeader64<object::LittleEndian>>() as u64;

/// Whether a file that starts so has segments, without which it has no [`sites`].
pub fn is_loadable(start: &[u8]) -> bool {
    let header = object::from_bytes::<elf::FileHeader64<object::LittleEndian>>(start);
    start.starts_with(&elf::ELFMAG) && header.is_ok_and(|(it, _)| it.e_phnum.get(object::LittleEndian) > 0)
}

/// How much of a file's start [`sites`] needs: all that its headers name. `read` gives what there is of so many bytes
/// at an offset.
pub fn extent<E>(read: impl Fn(u64, u64) -> Result<Vec<u8>, E>) -> Result<u64, E> {
    use object::LittleEndian as Little;
    let start = read(0, HEADER)?;
    let (Ok((header, _)), true) = (object::from_bytes::<elf::FileHeader64<Little>>(&start), is_loadable(&start)) else {
        return Ok(0);
    };
    let segments = (header.e_phoff.get(Little), header.e_phnum.get(Little), size_of::<elf::ProgramHeader64<Little>>());
    let sections = (header.e_shoff.get(Little), header.e_shnum.get(Little), size_of::<elf::SectionHeader64<Little>>());
    // A file with too many sections to count in its header could have them anywhere.
    if sections.0 != 0 && sections.1 == 0 {
        return Ok(u64::MAX);
    }
    let tables = [segments, sections].map(|(offset, count, each)| (offset, u64::from(count) * each as u64));
    let (segments, sections) = (read(tables[0].0, tables[0].1)?, read(tables[1].0, tables[1].1)?);
    let segments = object::slice_from_all_bytes::<elf::ProgramHeader64<Little>>(&segments).unwrap_or_default();
    let sections = object::slice_from_all_bytes::<elf::SectionHeader64<Little>>(&sections).unwrap_or_default();
    let named =
        segments.iter().map(|it| it.file_range(Little)).chain(sections.iter().filter_map(|it| it.file_range(Little)));
    Ok(named.chain(tables).map(|(offset, size)| offset.saturating_add(size)).fold(HEADER, u64::max))
}

/// What to call the result of [`sites`] in a cache. It changes whenever that could.
pub fn sites_kind() -> &'static str {
    if disarm::has_umip() { "sites4" } else { "sites4-sgdt" }
}

/// The file offset of each byte to replace. A file that is not ELF has none that can be found.
pub fn sites(file: &[u8]) -> Vec<u64> {
    let Ok(elf) = Elf::parse(file) else { return Vec::new() };
    let mut functions = None;
    let mut sites = Vec::new();
    for text in segments(&elf, elf::PT_LOAD, elf::PF_X).take(16) {
        let candidates: Vec<u64> = disarm::candidates(text.bytes).map(|at| text.address + at as u64).collect();
        if !candidates.is_empty() {
            let found = confirm(&elf, &text, functions.get_or_insert_with(|| known_functions(&elf)), &candidates);
            sites.extend(found.into_iter().map(|address| address - text.address + text.offset));
        }
    }
    sites
}

fn confirm(elf: &Elf, text: &Segment, functions: &[Range<u64>], candidates: &[u64]) -> BTreeSet<u64> {
    let function_at = |address: u64| {
        let before = functions.partition_point(|function| function.start <= address);
        functions[..before].last().filter(|function| function.contains(&address))
    };
    let body = |function: &Range<u64>| instructions(text.slice(function).unwrap_or_default(), function.start);
    let mut holders: Vec<_> = candidates.iter().filter_map(|candidate| function_at(*candidate)).collect();
    let strays = holders.len() < candidates.len();
    holders.dedup();
    let inside = holders.into_iter().flat_map(body);
    let mut found: BTreeSet<u64> = inside.filter_map(|it| disarm::to_disarm(&it, text.bytes, text.address)).collect();
    if strays {
        // Code without unwind tables is entered from symbols, from known functions, or through a pointer.
        let symbols = elf.symbols().chain(elf.dynamic_symbols()).filter(|symbol| symbol.kind() == SymbolKind::Text);
        let named = symbols.map(|symbol| symbol.address()).chain([elf.entry()]);
        let called = functions.iter().flat_map(body).map(|instruction| instruction.near_branch_target());
        let mut entries: Vec<u64> = named.chain(called).filter(|entry| function_at(*entry).is_none()).collect();
        entries.extend(handed_over(text, elf.entry()));
        found.extend(disarm::reachable(text.bytes, text.address, entries));
    }
    found
}

/// The code addresses that the start-up code passes on, such as that of `main`.
fn handed_over(text: &Segment, entry: u64) -> Vec<u64> {
    let start = instructions(text.slice(&(entry..text.range().end)).unwrap_or_default(), entry).take(32);
    let pointers =
        start.take_while(|it| !matches!(it.mnemonic(), Mnemonic::Ret | Mnemonic::Hlt)).filter_map(|it| {
            match (it.mnemonic(), it.op1_kind()) {
                (Mnemonic::Lea, _) if it.is_ip_rel_memory_operand() => Some(it.ip_rel_memory_address()),
                (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64) => Some(it.immediate(1)),
                _ => None,
            }
        });
    pointers.collect()
}

fn segments<'a>(elf: &Elf<'a>, kind: u32, flags: u32) -> impl Iterator<Item = Segment<'a>> {
    let (endian, file) = (elf.endian(), elf.data());
    let wanted = elf.elf_program_headers().iter().filter(move |it| it.p_type(endian) == kind);
    wanted.filter(move |it| it.p_flags(endian) & flags == flags && it.p_vaddr(endian) < 1 << 47).filter_map(move |it| {
        Some(Segment { address: it.p_vaddr(endian), offset: it.p_offset(endian), bytes: it.data(endian, file).ok()? })
    })
}

/// In order, and without overlaps.
fn known_functions(elf: &Elf) -> Vec<Range<u64>> {
    let mut functions = unwindable_functions(elf).unwrap_or_default();
    functions.extend(go_functions(elf).unwrap_or_default());
    functions.sort_by_key(|function| function.start);
    functions.dedup_by(|later, earlier| later.start < earlier.end);
    functions
}

fn unwindable_functions(elf: &Elf) -> Option<Vec<Range<u64>>> {
    let by_header = || {
        let header = segments(elf, elf::PT_GNU_EH_FRAME, 0).next()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
        let start = EhFrameHdr::new(header.bytes, LittleEndian).parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()?;
        segments(elf, elf::PT_LOAD, 0).find_map(|it| Some((start, it.slice(&(start..it.range().end))?)))
    };
    let by_section = elf.section_by_name(".eh_frame").and_then(|it| Some((it.address(), it.data().ok()?)));
    let (address, bytes) = by_section.or_else(by_header)?;
    let (table, bases) = (EhFrame::new(bytes, LittleEndian), BaseAddresses::default().set_eh_frame(address));
    let (mut entries, mut functions) = (table.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(EhFrame::cie_from_offset)
        {
            functions.push(function.initial_address()..function.end_address());
        }
    }
    Some(functions)
}

/// From the runtime's own table, in the form that it has had since Go 1.18.
fn go_functions(elf: &Elf) -> Option<Vec<Range<u64>>> {
    let section = [".gopclntab", ".data.rel.ro.gopclntab"].into_iter().find_map(|name| elf.section_by_name(name))?;
    let table = section.data().ok().filter(|table| matches!(table, [0xf0 | 0xf1, 0xff, 0xff, 0xff, ..]))?;
    let word = |index: usize| table.get(8 * index..)?.first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
    // Newer linkers leave the start of the text out of the table.
    let text = word(3).filter(|start| *start != 0).or_else(|| elf.section_by_name(".text").map(|it| it.address()))?;
    let entries = table.get(word(8)? as usize..)?.as_chunks::<8>().0.iter().take(word(1)?.checked_add(1)? as usize);
    let starts: Vec<u64> = entries.map(|entry| text.wrapping_add(u64::from_le_bytes(*entry) & 0xffff_ffff)).collect();
    Some(starts.windows(2).map(|pair| pair[0]..pair[1]).collect())
}
