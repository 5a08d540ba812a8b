//! The slabs that no arena has: where new ones come from, and how memory goes back to the system.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Relaxed, Release};

use cordon_abi::PAGE;
use cordon_abi::heap::{CLASS, Tier, word};

use crate::heap::Heap;
use crate::lock::{Lock, Locked};
use crate::raw;
use crate::slab::{Link, Slab};

/// How many bytes of unused slabs a tier keeps: at first, and at most, once the program has wanted back what it gave
/// up.
const KEPT: [u64; 2] = [8 << 20, 64 << 20];
/// How many slabs are mapped at a time. Their descriptions then fill whole pages.
const STEP: u64 = 64;
const _: () = assert!((STEP * size_of::<Slab>() as u64).is_multiple_of(PAGE));

static STOCKS: [Locked<Stock>; 2] = [const { Locked::new(Stock::new()) }; 2];

struct Stock {
    /// Slabs that still have their pages and their canaries, and the size of those.
    warm: Link,
    warm_bytes: Cell<u64>,
    cold: Link,
    /// How many bytes have gone back to the system and been needed again.
    regretted: Cell<u64>,
}

pub fn locks() -> impl Iterator<Item = &'static Lock> {
    STOCKS.iter().map(|stock| &stock.lock)
}

/// An unused slab of this class.
#[cold]
pub fn take(heap: Heap, class: usize) -> Option<&'static Slab> {
    let tier = CLASS[class].tier();
    let slab = STOCKS[tier as usize].with(|stock| {
        while let Some(slab) = pop(&stock.warm) {
            stock.warm_bytes.set(stock.warm_bytes.get() - slab.extent());
            if slab.class_number() == class || slab.blank(heap, raw::zero).is_some() {
                return Some(slab);
            }
        }
        let Some(slab) = pop(&stock.cold) else { return map_another(heap, tier) };
        stock.regretted.set(stock.regretted.get() + tier.slab_size());
        Some(slab)
    })?;
    slab.divide(class);
    Some(slab)
}

#[cold]
pub fn give_back(heap: Heap, slab: &'static Slab) {
    STOCKS[CLASS[slab.class_number()].tier() as usize].with(|stock| {
        if stock.warm_bytes.get() < KEPT[1].min(KEPT[0] + stock.regretted.get()) {
            stock.warm_bytes.set(stock.warm_bytes.get() + slab.extent());
            push(&stock.warm, slab);
        } else if slab.blank(heap, raw::discard).is_some() {
            push(&stock.cold, slab);
        }
    });
}

fn map_another(heap: Heap, tier: Tier) -> Option<&'static Slab> {
    let count = heap.word(word::SLABS + tier as usize);
    let index = Some(count.load(Relaxed)).filter(|index| *index < tier.most_slabs())?;
    // Under a limit on address space, one step of medium slabs would be too much.
    let step = if tier == Tier::Small { STEP } else { 4 };
    let (slabs, size) = (heap.layout.slab(tier, index), step * tier.slab_size());
    if index.is_multiple_of(step) {
        raw::map(slabs, size, 0).ok()?;
    }
    if index.is_multiple_of(STEP) {
        let described = raw::map(Slab::address_of(heap, tier, index), STEP * size_of::<Slab>() as u64, 0);
        described.inspect_err(|_| raw::unmap(slabs, size)).ok()?;
    }
    let slab = Slab::new(heap, tier, index);
    count.store(index + 1, Release);
    Some(slab)
}

fn push(stack: &Link, slab: &'static Slab) {
    slab.next.set(stack.replace(Some(slab)));
}

fn pop(stack: &Link) -> Option<&'static Slab> {
    let slab = stack.get()?;
    stack.set(slab.next.get());
    Some(slab)
}

impl Stock {
    const fn new() -> Self {
        Self { warm: Cell::new(None), warm_bytes: Cell::new(0), cold: Cell::new(None), regretted: Cell::new(0) }
    }
}
