//! The allocator's operations, each of which goes to a slab or a cell by the object's size or address.

use cordon_abi::heap::{CLASS, CLASSES, Class, Place};

use crate::arena::Arena;
use crate::heap::{Heap, STARTING, Unusable};
use crate::lock::Lock;
use crate::slab::Slot;
use crate::{cells, raw, stock};

#[inline(always)]
pub fn allocate(heap: Heap, size: u64, caller: u64) -> Option<u64> {
    match Class::holding(size) {
        class @ ..CLASSES => Arena::allocate(heap, class, size, heap.site(caller)),
        _ => cells::allocate(heap, size, 1, heap.site(caller), false),
    }
}

pub fn allocate_aligned(heap: Heap, size: u64, alignment: u64, caller: u64) -> Option<u64> {
    match (Class::holding(size)..CLASSES).find(|class| u64::from(CLASS[*class].first) >= alignment) {
        Some(class) => Arena::allocate(heap, class, size, heap.site(caller)),
        None => cells::allocate(heap, size, alignment, heap.site(caller), false),
    }
}

pub fn allocate_zeroed(heap: Heap, size: u64, caller: u64) -> Option<u64> {
    if Class::holding(size) >= CLASSES {
        return cells::allocate(heap, size, 1, heap.site(caller), true);
    }
    let object = allocate(heap, size, caller)?;
    raw::zero(object, size);
    Some(object)
}

#[inline(always)]
pub fn free(heap: Heap, object: u64) -> Result<(), Unusable> {
    match heap.layout.place(object).ok_or(Unusable::Foreign)? {
        Place::Slab(tier, index) => Arena::free(heap, Slot::of(heap, tier, index, object)?),
        Place::Cell(order, index) => cells::free(heap, order, index, object),
    }
}

pub fn usable_size(heap: Heap, object: u64) -> Result<u64, Unusable> {
    match heap.layout.place(object).ok_or(Unusable::Foreign)? {
        Place::Slab(tier, index) => Slot::of(heap, tier, index, object)?.size(heap),
        Place::Cell(order, index) => cells::live(heap, order, index, object).map(|cell| cell.size),
    }
}

/// Returns `None` if memory has run out.
pub fn resize(heap: Heap, object: u64, size: u64, caller: u64) -> Result<Option<u64>, Unusable> {
    let resized = match heap.layout.place(object).ok_or(Unusable::Foreign)? {
        Place::Slab(tier, index) => Slot::of(heap, tier, index, object)?.resize(heap, size, heap.site(caller)),
        Place::Cell(order, index) => cells::resize(heap, order, index, object, size, heap.site(caller)),
    };
    if resized.is_some() {
        return Ok(resized);
    }
    let old_size = usable_size(heap, object)?;
    let Some(moved) = allocate(heap, size, caller) else { return Ok(None) };
    raw::copy(moved, object, size.min(old_size));
    // An old object that is damaged stays as it is, for the guard to find.
    let _ = free(heap, object);
    Ok(Some(moved))
}

/// Every lock, in the order in which they nest.
pub fn locks() -> impl Iterator<Item = &'static Lock> {
    [&STARTING].into_iter().chain(Arena::locks()).chain(stock::locks()).chain([cells::lock()])
}
