//! What ELF says of x86-64.

use cordon_abi::PAGE;
use cordon_abi::agent::{DATA, ZONE, ZONE_END};

/// The `e_machine` of the programs that the monitor runs.
pub const ELF_MACHINE: u16 = object::elf::EM_X86_64;

/// An executable that maps cordon's zone and traps at once.
pub fn empty_program() -> Vec<u8> {
    const HEADER: u64 = 64;
    const SEGMENT: u64 = 56;
    const CODE: u64 = HEADER + 3 * SEGMENT;
    let segment = |kind: u32, rights: u32, address: u64, in_file: u64, in_memory: u64| {
        [u64::from(kind) | u64::from(rights) << 32, 0, address, address, in_file, in_memory, PAGE]
    };
    // A 64-bit, little-endian executable for x86-64, with three segments.
    let header =
        [0x0001_0102_464c_457f, 0, 0x0000_0001_003e_0002, ZONE + CODE, HEADER, 0, SEGMENT << 48 | HEADER << 32, 3];
    let segments = [
        segment(libc::PT_LOAD, libc::PF_R | libc::PF_X, ZONE, DATA - ZONE, DATA - ZONE),
        segment(libc::PT_LOAD, libc::PF_R | libc::PF_W, DATA, 0, ZONE_END - DATA),
        // Without this, all that is readable would be executable.
        segment(libc::PT_GNU_STACK, libc::PF_R | libc::PF_W, 0, 0, 0),
    ];
    let mut bytes: Vec<u8> = header.iter().chain(segments.as_flattened()).flat_map(|word| word.to_le_bytes()).collect();
    bytes.resize((DATA - ZONE) as usize, 0xcc);
    bytes
}
