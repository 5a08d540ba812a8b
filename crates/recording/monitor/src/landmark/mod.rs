//! Landmarks: finding an instruction again without counting the instructions before it.
//!
//! When the recorder must stop a task that makes no system call, it logs the task's state: all registers, and a
//! checksum of each page that the task may have written since its last event. Two moments with the same whole state
//! have the same future, so in replay the first moment that matches is the right one, or as good.
//!
//! Replay finds it by replacing the instruction with a jump to a [trampoline](crate::arch::trampoline), which compares
//! a few telling words at full speed. Only [`difference`] accepts a match.

pub mod survey;

use cordon_abi::PAGE;
use cordon_log::schema::Landmark;
use cordon_tracee::{Extended, Lane, Memory, Registers, Stopped};

use crate::Result;
use crate::arch::RegistersExt;

/// The address and checksum of each page in a landmark.
pub fn pages(landmark: &Landmark) -> impl Iterator<Item = (u64, u32)> {
    let addresses = landmark.pages.iter().scan(0u64, |page, distance| {
        *page = page.wrapping_add(*distance);
        Some(page.wrapping_mul(PAGE))
    });
    addresses.zip(landmark.checksums.iter().copied())
}

pub fn registers(landmark: &Landmark) -> Registers {
    let mut registers = Registers::default();
    registers.update(!0, &landmark.general);
    registers
}

/// Shows `visit` each of the pages, or `None` for one that cannot be read, until it returns false.
pub fn read_pages(memory: &Memory, pages: &[u64], mut visit: impl FnMut(u64, Option<&[u8]>) -> bool) {
    const AT_ONCE: usize = 64;
    let mut buffer = vec![0; pages.len().min(AT_ONCE) * PAGE as usize];
    for mut run in pages.chunk_by(|one, next| one.wrapping_add(PAGE) == *next) {
        while let Some(&first) = run.first() {
            let count = memory.read_into(first, &mut buffer[..run.len().min(AT_ONCE) * PAGE as usize]);
            let mut contents = buffer[..count].chunks_exact(PAGE as usize);
            let done = run.split_off(..contents.len().max(1)).unwrap_or_default();
            if !done.iter().all(|page| visit(*page, contents.next())) {
                return;
            }
        }
    }
}

/// Why a task is not at a landmark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difference {
    Registers,
    /// With the landmark's own value of a word that differs, if that is one which a trampoline must be told to compare.
    VectorRegisters(Option<Lane>),
    Page {
        address: u64,
        checksum: u32,
    },
}

pub fn difference(landmark: &Landmark, task: &Stopped, memory: &Memory) -> Result<Option<Difference>> {
    if !registers(landmark).is_equivalent(&task.registers) {
        return Ok(Some(Difference::Registers));
    }
    let (wanted, found) = (Extended(landmark.extended.clone()), task.extended()?);
    if !found.same_values(&wanted) {
        let lanes = wanted.wide_lanes().into_iter().zip(found.wide_lanes()).find(|(wanted, found)| wanted != found);
        return Ok(Some(Difference::VectorRegisters(lanes.map(|(wanted, _)| wanted))));
    }
    let (addresses, checksums): (Vec<u64>, Vec<u32>) = pages(landmark).unzip();
    let (mut checksums, mut difference) = (checksums.into_iter(), None);
    read_pages(memory, &addresses, |address, content| {
        // A page that is not there is one that the stack has yet to grow into.
        let found = crc32c::crc32c(content.unwrap_or(&[0; PAGE as usize]));
        difference = checksums.next().filter(|it| *it != found).map(|checksum| Difference::Page { address, checksum });
        difference.is_none()
    });
    Ok(difference)
}
