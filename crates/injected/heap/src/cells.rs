//! Large objects. A freed one is unmapped, so that any use of it faults; its pages may move on to another cell.

use core::cell::Cell as Local;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, compiler_fence};

use cordon_abi::heap::{CLASSES, Cell, Class, Complaint, Layout, MOST_ALIGNMENT, ORDERS, SMALLEST_CELL, word};

use crate::heap::{Heap, Unusable};
use crate::lock::{Lock, Locked};
use crate::raw::{self, at, words};

/// No cell is used again until this many of its order lie freed.
const QUARANTINE: u64 = 32;

/// Faulting pages in costs far more than moving them, so those of a few freed objects are kept, up to this size in all.
const SPARES: usize = 8;
const SPARE_BYTES: u64 = 32 << 20;

static CELLS: Locked<Cells> = Locked::new(Cells {
    freed: [const { Local::new(0) }; ORDERS],
    cursors: [const { Local::new(0) }; ORDERS],
    spares: [const { Local::new(0) }; SPARES],
});

struct Cells {
    freed: [Local<u64>; ORDERS],
    /// Where the search for a freed cell goes on.
    cursors: [Local<u64>; ORDERS],
    /// The length of each spare mapping, or 0.
    spares: [Local<u64>; SPARES],
}

pub fn lock() -> &'static Lock {
    &CELLS.lock
}

fn entry(heap: Heap, order: usize, index: u64) -> &'static AtomicU64 {
    at(heap.layout.cells(order) + 8 * index)
}

fn set(heap: Heap, order: usize, index: u64, cell: Cell) {
    entry(heap, order, index).store(cell.pack(), Release);
    compiler_fence(SeqCst);
}

fn spare(heap: Heap, index: usize) -> u64 {
    heap.layout.private().end - (index as u64 + 1) * 2 * SPARE_BYTES
}

pub fn live(heap: Heap, order: usize, index: u64, object: u64) -> Result<Cell, Unusable> {
    let exists = index < heap.word(word::CELLS + order).load(Relaxed) && heap.layout.cell(order, index) == object;
    match exists.then(|| Cell::unpack(entry(heap, order, index).load(Relaxed))) {
        Some(cell) if cell.is_live => Ok(cell),
        Some(_) => Err(Unusable::Misused(Complaint::DoubleFree)),
        None => Err(Unusable::Misused(Complaint::WildFree)),
    }
}

fn undamaged(heap: Heap, order: usize, index: u64, object: u64) -> Result<Cell, Unusable> {
    let cell = live(heap, order, index, object)?;
    let is_whole = heap.canary.fills(words(object + cell.size, object + Cell::mapped(cell.size)), cell.size % 8);
    if is_whole { Ok(cell) } else { Err(Unusable::Damaged) }
}

/// False, too, while another thread might unmap it.
#[cfg(guest)]
pub fn is_damaged(heap: Heap, order: usize, index: u64) -> bool {
    let check = |_: &Cells| undamaged(heap, order, index, heap.layout.cell(order, index));
    matches!(CELLS.try_with(check), Some(Err(Unusable::Damaged)))
}

/// The smallest order whose cells leave something unmapped after an object.
fn order_for(size: u64, alignment: u64) -> Option<usize> {
    let needed = Cell::mapped(size).checked_add(1)?.max(alignment).div_ceil(SMALLEST_CELL);
    Some(needed.next_power_of_two().ilog2() as usize).filter(|_| alignment <= MOST_ALIGNMENT)
}

fn occupy(heap: Heap, order: usize, index: u64, size: u64, site: u16) -> u64 {
    let object = heap.layout.cell(order, index);
    raw::paint(heap.canary, object + size, object + Cell::mapped(size));
    set(heap, order, index, Cell { is_live: true, is_freed: false, size, site });
    object
}

pub fn allocate(heap: Heap, size: u64, alignment: u64, site: u16, zeroed: bool) -> Option<u64> {
    let length = Cell::mapped(size);
    let (order, index, used) = CELLS.with(|cells| {
        let (order, index) = cells.claim(heap, order_for(size, alignment)?, length)?;
        Some((order, index, cells.use_spare(heap, heap.layout.cell(order, index), length)))
    })?;
    if zeroed {
        raw::zero(heap.layout.cell(order, index), used);
    }
    Some(occupy(heap, order, index, size, site))
}

pub fn free(heap: Heap, order: usize, index: u64, object: u64) -> Result<(), Unusable> {
    CELLS.with(|cells| {
        let cell = undamaged(heap, order, index, object)?;
        cells.vacate(heap, order, index, cell);
        cells.keep_or_unmap(heap, object, Cell::mapped(cell.size));
        Ok(())
    })
}

/// `None` if the object must be copied.
pub fn resize(heap: Heap, order: usize, index: u64, object: u64, size: u64, site: u16) -> Option<u64> {
    let needed = order_for(size, 1).filter(|_| Class::holding(size) >= CLASSES)?;
    CELLS.with(|cells| {
        let old = undamaged(heap, order, index, object).ok()?;
        let (old_length, length) = (Cell::mapped(old.size), Cell::mapped(size));
        let new = if needed <= order { (order, index) } else { cells.claim(heap, needed, length)? };
        let moved = heap.layout.cell(new.0, new.1);
        set(heap, order, index, Cell::default());
        if length != old_length && raw::remap(object, old_length, moved, length).is_err() {
            set(heap, order, index, old);
            if moved != object {
                raw::unmap(moved, length);
                cells.vacate(heap, new.0, new.1, Cell::default());
            }
            return None;
        }
        if moved != object {
            cells.vacate(heap, order, index, old);
        }
        Some(occupy(heap, new.0, new.1, size, site))
    })
}

impl Cells {
    /// Maps `length` bytes in a cell of at least this order. Returns its order and index.
    fn claim(&self, heap: Heap, mut order: usize, length: u64) -> Option<(usize, u64)> {
        while order < ORDERS {
            let Some(index) = self.next_unused(heap, order) else {
                order += 1;
                continue;
            };
            set(heap, order, index, Cell::default());
            match raw::map(heap.layout.cell(order, index), length, 0) {
                Ok(()) => return Some((order, index)),
                // The program has the address, and may keep it.
                Err(raw::EEXIST) => {}
                Err(_) => {
                    self.vacate(heap, order, index, Cell::default());
                    break;
                }
            }
        }
        None
    }

    fn next_unused(&self, heap: Heap, order: usize) -> Option<u64> {
        let (counter, freed, cursor) = (heap.word(word::CELLS + order), &self.freed[order], &self.cursors[order]);
        let count = counter.load(Relaxed);
        if count < Layout::most_cells(order) && freed.get() < QUARANTINE.max(count / 8) {
            counter.store(count + 1, Release);
            return Some(count);
        }
        let is_freed = |index: &u64| Cell::unpack(entry(heap, order, *index).load(Relaxed)).is_freed;
        let index = (cursor.get()..count).chain(0..cursor.get()).find(is_freed)?;
        cursor.set(index + 1);
        freed.set(freed.get() - 1);
        Some(index)
    }

    fn vacate(&self, heap: Heap, order: usize, index: u64, cell: Cell) {
        set(heap, order, index, Cell { is_live: false, is_freed: true, ..cell });
        self.freed[order].set(self.freed[order].get() + 1);
    }

    fn keep_or_unmap(&self, heap: Heap, address: u64, length: u64) {
        let has_room = self.spares.iter().map(Local::get).sum::<u64>() + length <= SPARE_BYTES;
        match self.spares.iter().position(|it| it.get() == 0).filter(|_| has_room) {
            Some(index) if raw::remap(address, length, spare(heap, index), length).is_ok() => {
                self.spares[index].set(length);
            }
            _ => raw::unmap(address, length),
        }
    }

    /// Moves the nearest spare in size over a new mapping. Returns how many bytes are then not zeros.
    fn use_spare(&self, heap: Heap, address: u64, length: u64) -> u64 {
        let kept = self.spares.iter().enumerate().filter(|(_, it)| it.get() > 0);
        let Some((index, nearest)) = kept.min_by_key(|(_, it)| it.get().abs_diff(length)) else { return 0 };
        let spare_length = nearest.replace(0);
        if raw::remap(spare(heap, index), spare_length, address, length).is_ok() {
            return spare_length.min(length);
        }
        // The kernel may have unmapped the destination before it failed.
        raw::unmap(spare(heap, index), spare_length);
        let _ = raw::map(address, length, 0);
        0
    }
}
