//! Programs whose heap is not malloc's, or would break under another.

use std::fs::File;
use std::path::Path;

use object::elf::{DT_NEEDED, FileHeader64, SHT_DYNSYM};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, ReadCache, ReadRef};

const OWN_ALLOCATOR: &str = "it has an allocator of its own";

/// Calls that go straight to jemalloc, tcmalloc or mimalloc, perhaps with what `malloc` gave.
const PRIVATE_CALLS: [&[u8]; 6] = [b"dallocx", b"sdallocx", b"rallocx", b"tc_free", b"tc_realloc", b"mi_free"];
/// No table of a real program is larger.
const LARGEST_TABLE: u64 = 64 << 20;

/// Wine's own side has the allocator. But it loads a Windows program with no exec, and gives it Windows's heap.
pub fn note_if_wine(program: &Path) -> Option<String> {
    let is_loader = matches!(program.file_name()?.to_str()?.trim_end_matches("-preloader"), "wine" | "wine64");
    is_loader.then(|| "the heap of a Windows program is not checked, and forbid_programs sees only Wine".into())
}

/// Returns why the program in `file` must keep its own allocator. One that cannot be parsed is given cordon's.
pub fn obstacle(file: &File) -> Option<&'static str> {
    let data = &ReadCache::new(file);
    let header = FileHeader64::<LE>::parse(data).ok()?;
    let segments = header.program_headers(LE, data).ok()?;
    let notes =
        segments.iter().filter(|it| it.p_filesz(LE) < LARGEST_TABLE).filter_map(|it| it.notes(LE, data).ok()?);
    if notes.flat_map(|notes| notes.map_while(Result::ok)).any(|note| note.name() == b"Go") {
        return Some("it is a Go program, with an allocator of its own");
    }
    let sections = header.sections(LE, data).ok()?;
    let table = sections.iter().find(|it| it.sh_type(LE) == SHT_DYNSYM).filter(|it| it.sh_size(LE) < LARGEST_TABLE)?;
    let names = sections.section(table.link(LE)).ok().filter(|it| it.sh_size(LE) < LARGEST_TABLE)?;
    let names = names.data(LE, data).ok()?;
    let name = |offset: u64| names.read_bytes_at_until(offset..names.len() as u64, 0).unwrap_or_default();

    let entries = segments.iter().filter_map(|segment| segment.dynamic(LE, data).ok()?).flatten();
    let mut needed = entries.filter(|it| it.d_tag.get(LE) == u64::from(DT_NEEDED)).map(|it| name(it.d_val.get(LE)));
    let is_sanitizer = |library: &[u8]| [b"libasan", b"libtsan", b"liblsan"].iter().any(|it| library.starts_with(*it));
    let symbols = table.data_as_array::<object::elf::Sym64<LE>, _>(LE, data).ok()?;
    let is_own = |symbol: &object::elf::Sym64<LE>| match name(symbol.st_name(LE).into()) {
        b"malloc" | b"free" => !symbol.is_undefined(LE),
        other => symbol.is_undefined(LE) && !symbol.is_weak() && PRIVATE_CALLS.contains(&other),
    };
    (needed.any(is_sanitizer) || symbols.iter().any(is_own)).then_some(OWN_ALLOCATOR)
}
