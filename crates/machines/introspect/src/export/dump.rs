//! All of the RAM, as an ELF core by physical address.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::{bytes, elf_header};
use crate::{PAGE, Ram};

const CORE: u64 = 4;
/// `PT_LOAD`, with every permission.
const LOADED: u64 = 7 << 32 | 1;
const PIECE: u64 = 16 * PAGE;

/// Writes to an empty file. Zeros become holes.
pub fn write_dump(ram: &dyn Ram, file: &File) -> io::Result<()> {
    let (banks, used) = (ram.banks(), ram.used());
    let (mut words, mut offset) = (elf_header(CORE, banks.len() as u64, 0).to_vec(), PAGE);
    let mut buffer = vec![0; PIECE as usize];
    for bank in banks {
        let size = bank.end - bank.start;
        words.extend([LOADED, offset, 0, bank.start, size, size, PAGE]);
        for run in used.iter().filter(|run| bank.contains(&run.start)) {
            for address in run.clone().step_by(PIECE as usize) {
                let piece = &mut buffer[..PIECE.min(run.end - address) as usize];
                if ram.read(address, piece).is_some() && piece.iter().any(|byte| *byte != 0) {
                    file.write_all_at(piece, offset + (address - bank.start))?;
                }
            }
        }
        offset += size;
    }
    file.write_all_at(&bytes(&words), 0)?;
    file.set_len(offset)
}
