//! The parts of an ELF file that are needed here. Only those are read, and none beyond a size that is believable.

use std::cell::Cell;
use std::fs::File;
use std::ops::Range;
use std::rc::Rc;

use object::read::elf::ElfFile64;
use object::{
    CompressionFormat, LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, ReadRef, SymbolKind,
};

/// The most that is read or decompressed of one file. Its length is no bound, since it may be sparse.
const MOST_BYTES: u64 = 2 << 30;
/// Where distributions keep the debug information that they strip from a file.
const DEBUG_FILES: &str = "/usr/lib/debug/.build-id";

pub type Bytes = gimli::EndianRcSlice<gimli::LittleEndian>;

/// A part of the file that is loaded.
pub struct Segment {
    pub offsets: Range<u64>,
    pub address: u64,
}

pub struct Function {
    pub addresses: Range<u64>,
    pub name: Box<str>,
}

/// A file, and how much more may be taken from it.
pub struct Source {
    cache: ReadCache<File>,
    allowance: Cell<u64>,
}

impl Source {
    pub fn new(file: File) -> Self {
        Self { cache: ReadCache::new(file), allowance: Cell::new(MOST_BYTES) }
    }

    pub fn parse(&self) -> Option<Elf<'_>> {
        Some(Elf { file: ElfFile64::parse(self).ok()?, source: self })
    }

    fn spend(&self, bytes: u64) -> Result<(), ()> {
        self.allowance.get().checked_sub(bytes).map(|left| self.allowance.set(left)).ok_or(())
    }
}

impl<'a> ReadRef<'a> for &'a Source {
    fn len(self) -> Result<u64, ()> {
        (&self.cache).len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.spend(size).and_then(|()| self.cache.read_bytes_at(offset, size))
    }

    /// Names lie in tables, and one read of the whole table serves them all.
    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        const BLOCK: u64 = 1 << 16;
        const LONGEST: u64 = 1 << 12;
        let start = range.start - range.start % BLOCK;
        let end = start.saturating_add(BLOCK + LONGEST).min(self.len()?);
        let block = self.cache.read_bytes_at(start, end.checked_sub(start).ok_or(())?)?;
        let rest = block.get((range.start - start) as usize..).ok_or(())?;
        let length = rest.iter().take(LONGEST as usize).position(|byte| *byte == delimiter).ok_or(())?;
        self.spend(length as u64).map(|()| &rest[..length])
    }
}

pub struct Elf<'a> {
    file: ElfFile64<'a, LittleEndian, &'a Source>,
    source: &'a Source,
}

impl Elf<'_> {
    pub fn segments(&self) -> Vec<Segment> {
        let segment =
            |(start, length): (u64, u64), address| Segment { offsets: start..start.saturating_add(length), address };
        self.file.segments().map(|it| segment(it.file_range(), it.address())).collect()
    }

    /// From both symbol tables. Of several names for one address, the public one with the fewest underscores is last.
    pub fn functions(&self) -> Vec<Function> {
        let symbols = self.file.symbols().chain(self.file.dynamic_symbols());
        let defined = symbols.filter(|it| it.kind() == SymbolKind::Text && !it.is_undefined());
        let mut named = Vec::from_iter(defined.filter_map(|it| Some((it.name().ok()?, it))));
        named.sort_by_key(|(name, it)| (it.address(), it.is_global(), std::cmp::Reverse(name.find(|it| it != '_'))));
        let span = |start: u64, size: u64| start..start.saturating_add(size.max(1));
        named
            .iter()
            .map(|(name, it)| Function { addresses: span(it.address(), it.size()), name: (*name).into() })
            .collect()
    }

    pub fn address_of(&self, section: &str) -> Option<u64> {
        self.file.section_by_name(section).map(|it| it.address())
    }

    /// Empty if the section is missing or unreadable.
    pub fn section(&self, name: &str) -> Bytes {
        Bytes::new(self.decompressed(name).unwrap_or_default(), gimli::LittleEndian)
    }

    fn decompressed(&self, name: &str) -> Option<Rc<[u8]>> {
        let stored = self.file.section_by_name(name)?.compressed_data().ok()?;
        let size = stored.uncompressed_size as usize;
        if stored.format != CompressionFormat::None {
            self.source.spend(stored.uncompressed_size).ok()?;
        }
        Some(match stored.format {
            CompressionFormat::None => stored.data.into(),
            CompressionFormat::Zlib => {
                miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(stored.data, size).ok()?.into()
            }
            CompressionFormat::Zstandard => zstd::bulk::decompress(stored.data, size).ok()?.into(),
            _ => return None,
        })
    }

    /// This machine's separate debug file for the same build, if it has one.
    pub fn debug_file(&self) -> Option<File> {
        let (first, rest) = self.file.build_id().ok()??.split_first().filter(|(_, rest)| rest.len() < 64)?;
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        File::open(format!("{DEBUG_FILES}/{first:02x}/{rest}.debug")).ok()
    }
}
