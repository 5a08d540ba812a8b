//! The guest in the forms that other tools read.

mod dump;
mod gdb;
mod volatility;

pub use self::dump::write_dump;

const HEADER: u64 = 64;
const SEGMENT: u64 = 56;
const SECTION: u64 = 64;

/// Of a 64-bit, little-endian ELF file for x86-64, whose tables come next. The last section has the sections' names.
fn elf_header(kind: u64, segments: u64, sections: u64) -> [u64; 8] {
    let place = |count: u64, at: u64| if count == 0 { 0 } else { at };
    [
        0x0001_0102_464c_457f,
        0,
        0x0000_0001_003e_0000 | kind,
        0,
        place(segments, HEADER),
        place(sections, HEADER + segments * SEGMENT),
        SEGMENT << 48 | HEADER << 32,
        sections.saturating_sub(1) << 48 | sections << 32 | SECTION << 16 | segments,
    ]
}

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
