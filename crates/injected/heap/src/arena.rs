//! Arenas, which keep threads out of each other's way. Each has its own slabs, and a quarantine for what was just
//! freed.

use core::cell::Cell;

use cordon_abi::heap::CLASSES;

use crate::heap::{Heap, Unusable};
use crate::lock::{Lock, Locked};
use crate::slab::{Link, Slab, Slot};
use crate::{raw, stock};

const ARENAS: usize = 16;

/// A write after free shows only until the slot is used again, so that is put off for this many frees or bytes.
const QUARANTINE: usize = 128;
const QUARANTINE_BYTES: u64 = 256 << 10;

static ALL: [Locked<Arena>; ARENAS] = [const { Locked::new(Arena::new()) }; ARENAS];

#[repr(align(64))]
pub struct Arena {
    /// How many slots have entered and left the quarantine, and the size of those in it.
    entered: Cell<usize>,
    left: Cell<usize>,
    bytes: Cell<u64>,
    /// For each class, the slabs that may have room.
    slabs: [Link; CLASSES],
    quarantine: [Cell<(Option<&'static Slab>, u32, u32)>; QUARANTINE],
}

impl Arena {
    const fn new() -> Self {
        Self {
            entered: Cell::new(0),
            left: Cell::new(0),
            bytes: Cell::new(0),
            slabs: [const { Cell::new(None) }; CLASSES],
            quarantine: [const { Cell::new((None, 0, 0)) }; QUARANTINE],
        }
    }

    pub fn locks() -> impl Iterator<Item = &'static Lock> {
        ALL.iter().map(|arena| &arena.lock)
    }

    #[inline(always)]
    pub fn allocate(heap: Heap, class: usize, size: u64, site: u16) -> Option<u64> {
        let own = (raw::thread().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % ARENAS;
        match ALL[own].try_with(|arena| arena.take(heap, own, class, size, site)) {
            Some(taken) => taken,
            None => Self::allocate_next_door(heap, (own + 1) % ARENAS, class, size, site),
        }
    }

    #[cold]
    fn allocate_next_door(heap: Heap, number: usize, class: usize, size: u64, site: u16) -> Option<u64> {
        ALL[number].with(|arena| arena.take(heap, number, class, size, site))
    }

    #[inline(always)]
    fn take(&self, heap: Heap, number: usize, class: usize, size: u64, site: u16) -> Option<u64> {
        loop {
            let Some(slab) = self.slabs[class].get() else {
                let slab = stock::take(heap, class)?;
                slab.arena.set(number as u8);
                self.list(slab);
                continue;
            };
            match slab.take(heap).map(|slot| slot.occupy(heap, size, site)) {
                Some(None) => {}
                Some(object) => return object,
                None => self.unlist(slab),
            }
        }
    }

    #[inline]
    pub fn free(heap: Heap, slot: Slot) -> Result<(), Unusable> {
        ALL[usize::from(slot.slab.arena.get()) % ARENAS].with(|arena| {
            slot.vacate(heap)?;
            while arena.entered.get() - arena.left.get() == QUARANTINE || arena.bytes.get() > QUARANTINE_BYTES {
                arena.release_oldest(heap);
            }
            let place = arena.entered.replace(arena.entered.get() + 1) % QUARANTINE;
            arena.quarantine[place].set((Some(slot.slab), slot.index as u32, slot.room as u32));
            arena.bytes.set(arena.bytes.get() + slot.room);
            Ok(())
        })
    }

    #[inline]
    fn release_oldest(&self, heap: Heap) {
        let (slab, index, room) = self.quarantine[self.left.replace(self.left.get() + 1) % QUARANTINE].get();
        self.bytes.set(self.bytes.get() - u64::from(room));
        let Some(slab) = slab else { return };
        slab.mark_free(index.into());
        slab.used.set(slab.used.get() - 1);
        if !slab.is_listed.get() {
            self.list(slab);
        }
        if slab.used.get() == 0 && slab.next.get().or(slab.previous.get()).is_some() {
            self.unlist(slab);
            stock::give_back(heap, slab);
        }
    }

    #[inline]
    fn list(&self, slab: &'static Slab) {
        let next = self.slabs[slab.class_number()].replace(Some(slab));
        if let Some(next) = next {
            next.previous.set(Some(slab));
        }
        slab.next.set(next);
        slab.previous.set(None);
        slab.is_listed.set(true);
    }

    #[inline]
    fn unlist(&self, slab: &'static Slab) {
        let (previous, next) = (slab.previous.get(), slab.next.get());
        previous.map_or(&self.slabs[slab.class_number()], |previous| &previous.next).set(next);
        if let Some(next) = next {
            next.previous.set(previous);
        }
        slab.is_listed.set(false);
    }
}
