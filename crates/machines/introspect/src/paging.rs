//! Memory by virtual address, through x86-64's page tables.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use crate::{Error, PAGE, Ram, Result};

const PRESENT: u64 = 1;
const HUGE: u64 = 1 << 7;
const FRAME: u64 = 0x000f_ffff_ffff_f000;

/// What a read costs besides its bytes.
const FEE: u64 = 64;
/// What may be read besides the RAM twice over.
const LEAST_ALLOWANCE: u64 = 256 << 20;

#[derive(Clone)]
pub struct AddressSpace<'a> {
    ram: &'a dyn Ram,
    root: u64,
    levels: u32,
    /// How many more bytes may be read, here and in the spaces that were reached from here.
    allowance: Rc<Cell<u64>>,
}

/// How much one entry of a table at this level maps. The lowest level is 0.
const fn reach(level: u32) -> u64 {
    PAGE << (9 * level)
}

fn is_leaf(entry: u64, level: u32) -> bool {
    level == 0 || level <= 2 && entry & HUGE != 0
}

impl<'a> AddressSpace<'a> {
    /// `root` is the physical address of the top table.
    pub(crate) fn new(ram: &'a dyn Ram, root: u64, has_five_levels: bool) -> Self {
        let allowance = Rc::new(Cell::new(2 * ram.size() + LEAST_ALLOWANCE));
        Self { ram, root: root & FRAME, levels: 4 + u32::from(has_five_levels), allowance }
    }

    pub(crate) fn rooted_at(&self, root: u64) -> Self {
        Self { root: root & FRAME, ..self.clone() }
    }

    /// The same space, with a whole allowance of its own.
    pub fn afresh(&self) -> Self {
        Self::new(self.ram, self.root, self.levels == 5)
    }

    fn spend(&self, bytes: usize) -> Result<()> {
        let left = self.allowance.get().checked_sub(FEE.saturating_add(bytes as u64));
        self.allowance.set(left.unwrap_or(0));
        left.map(drop).ok_or(Error::Endless("the reading of the guest's memory"))
    }

    pub fn translate(&self, address: u64) -> Result<u64> {
        let mut table = self.root;
        for level in (0..self.levels).rev() {
            let mut entry = [0; 8];
            self.ram.read(table + address / reach(level) % 512 * 8, &mut entry);
            match u64::from_le_bytes(entry) {
                entry if entry & PRESENT == 0 => break,
                entry if is_leaf(entry, level) => {
                    return Ok(entry & FRAME & !(reach(level) - 1) | (address % reach(level)));
                }
                entry => table = entry & FRAME,
            }
        }
        Err(Error::Unmapped(address))
    }

    pub fn read(&self, mut address: u64, mut into: &mut [u8]) -> Result<()> {
        self.spend(into.len())?;
        while !into.is_empty() {
            let part;
            (part, into) = into.split_at_mut(into.len().min((PAGE - address % PAGE) as usize));
            self.ram.read(self.translate(address)?, part).ok_or(Error::Unmapped(address))?;
            address = address.wrapping_add(part.len() as u64);
        }
        Ok(())
    }

    /// Fills the start of `into` with as much as can be read, and returns how much that is.
    pub fn read_some(&self, address: u64, into: &mut [u8]) -> usize {
        let (first, rest) = into.split_at_mut(into.len().min((PAGE - address % PAGE) as usize));
        let mut done = 0;
        for part in [first].into_iter().chain(rest.chunks_mut(PAGE as usize)) {
            if self.read(address.wrapping_add(done as u64), part).is_err() {
                break;
            }
            done += part.len();
        }
        done
    }

    pub fn bytes(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let length = range.end.checked_sub(range.start).filter(|length| *length <= self.ram.size());
        let mut bytes = vec![0; length.ok_or(Error::Malformed("a range of memory"))? as usize];
        self.read(range.start, &mut bytes).map(|()| bytes)
    }

    pub fn array<const N: usize>(&self, address: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    pub fn word(&self, address: u64) -> Result<u64> {
        self.array(address).map(u64::from_le_bytes)
    }

    /// The text at `address`, cut at `longest` bytes.
    pub fn text(&self, mut address: u64, longest: usize) -> Result<String> {
        const STEP: u64 = 64;
        let mut bytes = Vec::new();
        while bytes.len() < longest {
            let part = &mut [0; STEP as usize][(address % STEP) as usize..];
            self.read(address, part)?;
            bytes.extend_from_slice(part);
            address = address.wrapping_add(part.len() as u64);
            if part.contains(&0) {
                break;
            }
        }
        Ok(crate::text(&bytes[..bytes.len().min(longest)]))
    }

    /// Whether `bytes`, which end in the page where they begin, are at `address`. It copies nothing.
    pub fn holds(&self, address: u64, bytes: &[u8]) -> Result<bool> {
        self.spend(bytes.len())?;
        Ok(self.ram.holds(self.translate(address)?, bytes))
    }

    /// The runs of pages that are present in `range`, which is in the lower half. They are in order.
    pub fn present(&self, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        let mut runs = Vec::new();
        self.descend(self.root, self.levels - 1, 0, &range, &mut runs).map(|()| runs)
    }

    fn descend(&self, table: u64, level: u32, base: u64, range: &Range<u64>, runs: &mut Vec<Range<u64>>) -> Result<()> {
        let mut entries = [[0; 8]; 512];
        self.spend(PAGE as usize)?;
        self.ram.read(table, entries.as_flattened_mut());
        let entries = (base..).step_by(reach(level) as usize).zip(entries.map(u64::from_le_bytes));
        for (start, entry) in entries.filter(|(_, entry)| entry & PRESENT != 0) {
            let part = start.max(range.start)..(start + reach(level)).min(range.end);
            match runs.last_mut() {
                _ if part.is_empty() => {}
                _ if !is_leaf(entry, level) => self.descend(entry & FRAME, level - 1, start, range, runs)?,
                Some(last) if last.end == part.start => last.end = part.end,
                _ => self.spend(0).map(|()| runs.push(part))?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ram(entries: &[(u64, u64)]) -> Vec<u8> {
        let mut ram = vec![0; 8 * PAGE as usize];
        entries.iter().for_each(|(at, entry)| ram[*at as usize..][..8].copy_from_slice(&entry.to_le_bytes()));
        ram
    }

    #[test]
    fn small_and_huge_pages_translate() {
        let ram = ram(&[(0, 0x1001), (0x1000, 0x2001), (0x2000, 0x3001), (0x3ff8, 0x5001), (0x2008, 0x40_1081)]);
        let space = AddressSpace::new(&ram, 0, false);
        assert_eq!([0x1f_f123, 0x21_2345].map(|it| space.translate(it)), [Ok(0x5123), Ok(0x41_2345)]);
        assert_eq!(space.word(0x1000), Err(Error::Unmapped(0x1000)));
        assert_eq!(space.word(0x20_0000), Err(Error::Unmapped(0x20_0000)), "it is beyond the RAM");
        assert_eq!(space.present(0..0x30_0000).unwrap().pop(), Some(0x1f_f000..0x30_0000));
    }

    #[test]
    fn a_table_that_maps_itself_everywhere_uses_up_the_allowance() {
        let ram = ram(&Vec::from_iter((0..512).map(|index| (8 * index, PRESENT))));
        assert!(matches!(AddressSpace::new(&ram, 0, true).present(0..1 << 56), Err(Error::Endless(_))));
    }
}
