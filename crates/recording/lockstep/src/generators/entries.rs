//! Finding the entries of random generators in an ELF file, by the stable interfaces that they implement.

use std::collections::HashMap;
use std::fs::File;

use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, ReadCache, elf};

/// The public functions through which all of a generator's output passes, each with the index of its buffer. Only the
/// first group that a file has counts, since later ones lead to it.
const INTERFACES: &[&[(&str, usize)]] = &[
    // OpenSSL 3 and later.
    &[("EVP_RAND_generate", 1)],
    // Earlier versions, and their forks.
    &[("RAND_bytes", 0), ("RAND_priv_bytes", 0), ("RAND_pseudo_bytes", 0), ("RAND_DRBG_bytes", 1)],
];

/// A file with no symbols still has the `OSSL_DISPATCH` table of each generator that it provides to OpenSSL. That pairs
/// these numbers with functions, from `OSSL_FUNC_RAND_NEWCTX` on.
const DISPATCH_NUMBERS: [u64; 9] = [1, 2, 3, 4, 5, 6, 8, 9, 10];
/// The row of `OSSL_FUNC_RAND_GENERATE`, and the index of that function's buffer.
const GENERATE_ROW: usize = 4;
const GENERATE_BUFFER: usize = 1;

/// A function that fills a buffer with random bytes, and returns a positive number if it has.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Where it starts in its file.
    pub offset: u64,
    /// The index of the argument that is the buffer. The next is its length.
    pub buffer: usize,
}

/// A file that is not sound ELF has none.
pub fn entries(file: &File) -> Vec<Entry> {
    let data = &ReadCache::new(file);
    let Ok(sections) = elf::FileHeader64::<LE>::parse(data).and_then(|it| it.sections(LE, data)) else {
        return Vec::new();
    };
    let elf = Elf { sections, data };
    let functions = elf.named().or_else(|| elf.dispatched()).unwrap_or_default();
    functions
        .into_iter()
        .filter_map(|(address, buffer)| Some(Entry { offset: elf.offset_of(address)?, buffer }))
        .collect()
}

struct Elf<'a> {
    sections: SectionTable<'a, elf::FileHeader64<LE>, &'a ReadCache<&'a File>>,
    data: &'a ReadCache<&'a File>,
}

impl Elf<'_> {
    /// The address and the buffer of each function in the first of the [`INTERFACES`] that has symbols.
    fn named(&self) -> Option<Vec<(u64, usize)>> {
        let mut found = HashMap::new();
        for kind in [elf::SHT_DYNSYM, elf::SHT_SYMTAB] {
            let table = self.sections.symbols(LE, self.data, kind).ok()?;
            let names = self.sections.section(table.string_section()).and_then(|it| it.data(LE, self.data));
            for symbol in table.iter().filter(|it| it.st_type() == elf::STT_FUNC && it.is_definition(LE)) {
                let text = names.ok()?.get(symbol.st_name(LE) as usize..)?;
                let is_named = |name: &str| text.get(name.len()) == Some(&0) && text.starts_with(name.as_bytes());
                if let Some((name, buffer)) = INTERFACES.iter().copied().flatten().find(|(name, _)| is_named(name)) {
                    found.insert(name, (symbol.st_value(LE), *buffer));
                }
            }
        }
        let defined =
            |group: &&[(&str, usize)]| group.iter().filter_map(|(name, _)| found.get(name).copied()).collect();
        INTERFACES.iter().map(defined).find(|group: &Vec<_>| !group.is_empty())
    }

    /// The same, from dispatch tables.
    fn dispatched(&self) -> Option<Vec<(u64, usize)>> {
        let (_, section) = self.sections.section_by_name(LE, b".data.rel.ro")?;
        let words = section.data(LE, self.data).ok()?.as_chunks::<8>().0;
        let word = |index: usize| words.get(index).map(|it| u64::from_le_bytes(*it));
        let is_table = |start: &usize| (0..).zip(DISPATCH_NUMBERS).all(|(row, it)| word(start + 2 * row) == Some(it));
        let fields = (0..words.len()).filter(is_table).map(|start| start + 2 * GENERATE_ROW + 1);
        let function =
            |field: usize| self.relocated(section.sh_addr(LE).wrapping_add(8 * field as u64)).or(word(field));
        Some(fields.filter_map(function).map(|address| (address, GENERATE_BUFFER)).collect())
    }

    /// What the loader puts at `address`, if a relocation says.
    fn relocated(&self, address: u64) -> Option<u64> {
        let tables = self.sections.iter().filter_map(|it| it.rela(LE, self.data).ok()?);
        let found = tables.flat_map(|(table, _)| table).find(|it| it.r_offset.get(LE) == address)?;
        Some(found.r_addend.get(LE) as u64)
    }

    fn offset_of(&self, address: u64) -> Option<u64> {
        self.sections.iter().filter(|it| it.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0).find_map(|it| {
            let distance = address.checked_sub(it.sh_addr(LE)).filter(|distance| *distance < it.sh_size(LE))?;
            it.sh_offset(LE).checked_add(distance)
        })
    }
}
