//! The kernel's symbols as an ELF file.

use std::ops::Range;

use super::{HEADER, SECTION, bytes, elf_header};
use crate::{Result, Symbol, View};

const EXECUTABLE: u64 = 2;
const SYMBOL: u64 = 24;
/// Kinds of section: `SHT_SYMTAB`, `SHT_STRTAB` and `SHT_NOBITS`.
const SYMBOLS: u64 = 2;
const STRINGS: u64 = 3;
const EMPTY: u64 = 8;
/// `SHF_ALLOC`, with `SHF_EXECINSTR` or `SHF_WRITE`.
const CODE: u64 = 6;
const DATA: u64 = 3;
/// The strings begin with the sections' names.
const NAMES: &[u8] = b"\0.text\0.data\0.modules\0.symtab\0.strtab\0";
/// Kinds of symbol, both global.
const FUNCTION: u64 = 0x12;
const OBJECT: u64 = 0x11;
const MODULES: Range<u64> = 0xffff_ffff_c000_0000..0xffff_ffff_ff00_0000;

impl View<'_> {
    /// For gdb's `symbol-file`: the kernel and its present modules, at the addresses where they run.
    pub fn symbol_file(&self) -> Result<Vec<u8>> {
        let text = self.kernel.text()?;
        let modules = Vec::from_iter(self.modules()?.into_iter().filter_map(|module| module.symbols().ok()));
        let all = modules.iter().chain([&self.kernel.symbols]).flat_map(|symbols| symbols.iter());
        let (mut table, mut names) = (vec![0; 3], NAMES.to_vec());
        // gdb wants each symbol in a section. Modules have their data among their code, and share one.
        let starts = [text.start, text.end, MODULES.start, MODULES.end];
        for symbol @ Symbol { address, name, .. } in all.filter(|it| (text.start..MODULES.end).contains(&it.address)) {
            let section = starts.partition_point(|start| start <= address) as u64;
            let kind = if symbol.is_code() { FUNCTION } else { OBJECT };
            table.extend([section << 48 | kind << 32 | names.len() as u64, *address, 0]);
            names.extend(name.bytes().chain([0]));
        }
        let (table_at, table_size) = (HEADER + 6 * SECTION, 8 * table.len() as u64);
        let span = |name: u64, flags, index: usize| {
            [EMPTY << 32 | name, flags, starts[index], 0, starts[index + 1].saturating_sub(starts[index]), 0, 1, 0]
        };
        let sections = [
            [0; 8],
            span(1, CODE, 0),
            span(7, DATA, 1),
            span(13, CODE, 2),
            [SYMBOLS << 32 | 22, 0, 0, table_at, table_size, 1 << 32 | 5, 8, SYMBOL],
            [STRINGS << 32 | 30, 0, 0, table_at + table_size, names.len() as u64, 0, 1, 0],
        ];
        Ok([bytes(&elf_header(EXECUTABLE, 0, 6)), bytes(sections.as_flattened()), bytes(&table), names].concat())
    }
}
