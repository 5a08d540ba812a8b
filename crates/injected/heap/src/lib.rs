//! The canary allocator, which the guard loads into each program in place of malloc. See [`cordon_abi::heap`].
//!
//! It reports nothing that the guard can see for itself. Its duty is never to destroy evidence: it checks memory before
//! it changes it, and leaves what is damaged exactly as it is, for good. The guard may stop it after any instruction, so
//! each step leaves the heap in a state that passes an audit.
//!
//! The guard's `build.rs` links this crate into a shared library, with `--cfg image`, and into another for machines,
//! with `--cfg guest` too.

#![no_std]
#![allow(unsafe_code)]

mod arena;
mod cells;
mod exports;
#[cfg(guest)]
mod guest;
mod lock;
mod machine;
mod slab;
mod stock;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, Ordering};

use cordon_abi::heap::{AT_BASE, AT_CANARY, CLASS, CLASSES, Canary, Class, Complaint, Layout, Place, SITES, word};

use crate::arena::Arena;
use crate::lock::Lock;
use crate::machine::at;
use crate::slab::Slot;

static BASE: AtomicU64 = AtomicU64::new(0);
static CANARY: AtomicU64 = AtomicU64::new(0);
static STARTING: Lock = Lock::new();

#[derive(Clone, Copy)]
struct Heap {
    layout: Layout,
    canary: Canary,
}

/// Why a pointer is no object that can be used.
enum Unusable {
    /// Another allocator's.
    Foreign,
    Damaged,
    Misused(Complaint),
}

impl Heap {
    /// The loader allocates before any constructor has run.
    #[inline]
    fn get() -> Option<Self> {
        let base = match BASE.load(Acquire) {
            0 => Self::start()?,
            base => base,
        };
        Some(Self { layout: Layout { base }, canary: Canary(CANARY.load(Relaxed)) })
    }

    #[cold]
    fn start() -> Option<u64> {
        let _alone = STARTING.hold();
        if BASE.load(Relaxed) == 0 {
            #[cfg(not(guest))]
            let (base, canary) = machine::auxiliary(AT_BASE).zip(machine::auxiliary(AT_CANARY))?;
            #[cfg(guest)]
            let (base, canary) = guest::secrets()?;
            machine::map(base, Layout::TABLES, machine::UNCOUNTED).ok()?;
            #[cfg(guest)]
            guest::announce(Self { layout: Layout { base }, canary: Canary(canary) });
            CANARY.store(canary, Relaxed);
            BASE.store(base, Release);
        }
        Some(BASE.load(Relaxed))
    }

    fn word(self, index: usize) -> &'static AtomicU64 {
        at(self.layout.base + 8 * index as u64)
    }

    #[inline(always)]
    fn allocate(self, size: u64, caller: u64) -> Option<u64> {
        match Class::holding(size) {
            class @ ..CLASSES => Arena::allocate(self, class, size, self.site(caller)),
            _ => cells::allocate(self, size, 1, self.site(caller), false),
        }
    }

    fn allocate_aligned(self, size: u64, alignment: u64, caller: u64) -> Option<u64> {
        match (Class::holding(size)..CLASSES).find(|class| u64::from(CLASS[*class].first) >= alignment) {
            Some(class) => Arena::allocate(self, class, size, self.site(caller)),
            None => cells::allocate(self, size, alignment, self.site(caller), false),
        }
    }

    fn allocate_zeroed(self, size: u64, caller: u64) -> Option<u64> {
        if Class::holding(size) >= CLASSES {
            return cells::allocate(self, size, 1, self.site(caller), true);
        }
        self.allocate(size, caller).inspect(|object| machine::zero(*object, size))
    }

    #[inline(always)]
    fn free(self, object: u64) -> Result<(), Unusable> {
        match self.layout.place(object).ok_or(Unusable::Foreign)? {
            Place::Slab(tier, index) => Arena::free(self, Slot::of(self, tier, index, object)?),
            Place::Cell(order, index) => cells::free(self, order, index, object),
        }
    }

    fn size_of(self, object: u64) -> Result<u64, Unusable> {
        match self.layout.place(object).ok_or(Unusable::Foreign)? {
            Place::Slab(tier, index) => Slot::of(self, tier, index, object)?.size(self),
            Place::Cell(order, index) => cells::live(self, order, index, object).map(|cell| cell.size),
        }
    }

    /// `None` if memory has run out.
    fn resize(self, object: u64, size: u64, caller: u64) -> Result<Option<u64>, Unusable> {
        let resized = match self.layout.place(object).ok_or(Unusable::Foreign)? {
            Place::Slab(tier, index) => Slot::of(self, tier, index, object)?.resize(self, size, self.site(caller)),
            Place::Cell(order, index) => cells::resize(self, order, index, object, size, self.site(caller)),
        };
        if resized.is_some() {
            return Ok(resized);
        }
        let old_size = self.size_of(object)?;
        Ok(self.allocate(size, caller).inspect(|moved| {
            machine::copy(*moved, object, size.min(old_size));
            let _ = self.free(object);
        }))
    }

    /// The number of a call site. Most programs have few, and touch only the start of the table.
    #[inline(always)]
    fn site(self, caller: u64) -> u16 {
        const SIZES: [usize; 3] = [1 << 10, 1 << 13, SITES];

        #[cold]
        fn search(table: &[AtomicU64; SITES], hash: usize, caller: u64) -> usize {
            let mut places = SIZES.into_iter().flat_map(|size| (hash..hash + 4).map(move |it| it % size));
            let is_its = |place: &usize| match table[*place].load(Relaxed) {
                0 => *place != 0 && table[*place].compare_exchange(0, caller, Relaxed, Relaxed).is_ok(),
                other => other == caller,
            };
            places.find(is_its).unwrap_or(0)
        }

        let table: &[AtomicU64; SITES] = at(self.layout.sites());
        let hash = (caller.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize;
        let first = hash % SIZES[0];
        (if table[first].load(Relaxed) == caller { first } else { search(table, hash, caller) }) as u16
    }

    /// Only the first complaint is kept.
    #[cold]
    fn complain(self, complaint: Complaint, object: u64, caller: u64) {
        if self.word(word::ADDRESS).compare_exchange(0, object, Ordering::SeqCst, Relaxed).is_ok() {
            self.word(word::CALLER).store(caller, Relaxed);
            self.word(word::COMPLAINT).store(complaint as u64, Release);
        }
    }
}

/// Every lock, in the order in which they nest.
fn locks() -> impl Iterator<Item = &'static Lock> {
    [&STARTING].into_iter().chain(Arena::locks()).chain(stock::locks()).chain([cells::lock()])
}

#[cfg(image)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: raises SIGILL, and touches nothing.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}
