//! What all parts of the allocator share: where the heap is, its canary, and the tables that the guard reads.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, Ordering};

use cordon_abi::heap::{AT_BASE, AT_CANARY, Canary, Complaint, Layout, SITES, word};

use crate::lock::Lock;
use crate::raw::{self, at};

static BASE: AtomicU64 = AtomicU64::new(0);
static CANARY: AtomicU64 = AtomicU64::new(0);
pub static STARTING: Lock = Lock::new();

#[derive(Clone, Copy)]
pub struct Heap {
    pub layout: Layout,
    pub canary: Canary,
}

/// Why a pointer is no object that can be used.
pub enum Unusable {
    /// Another allocator's.
    Foreign,
    Damaged,
    Misused(Complaint),
}

impl Heap {
    /// Sets the heap up on first use, since the loader allocates before any constructor has run.
    #[inline]
    pub fn get() -> Option<Self> {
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
            let (base, canary) = raw::auxiliary(AT_BASE).zip(raw::auxiliary(AT_CANARY))?;
            #[cfg(guest)]
            let (base, canary) = guest_secrets()?;
            raw::map(base, Layout::TABLES, raw::UNCOUNTED).ok()?;
            #[cfg(guest)]
            Self { layout: Layout { base }, canary: Canary(canary) }.announce();
            CANARY.store(canary, Relaxed);
            BASE.store(base, Release);
        }
        Some(BASE.load(Relaxed))
    }

    /// Leaves a machine's secrets where its guard will look.
    #[cfg(guest)]
    fn announce(self) {
        self.word(word::CANARY).store(self.canary.0, Relaxed);
        self.word(word::SIGNATURE).store(self.layout.signature(), Release);
    }

    pub fn word(self, index: usize) -> &'static AtomicU64 {
        at(self.layout.base + 8 * index as u64)
    }

    /// The number of a call site. Most programs have few, and touch only the start of the table.
    #[inline(always)]
    pub fn site(self, caller: u64) -> u16 {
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
    pub fn complain(self, complaint: Complaint, object: u64, caller: u64) {
        if self.word(word::ADDRESS).compare_exchange(0, object, Ordering::SeqCst, Relaxed).is_ok() {
            self.word(word::CALLER).store(caller, Relaxed);
            self.word(word::COMPLAINT).store(complaint as u64, Release);
        }
    }
}

/// Chooses the base and the canary, since in a machine no guard hands them over.
#[cfg(guest)]
fn guest_secrets() -> Option<(u64, u64)> {
    const EVEN_IF_UNSEEDED: u64 = 4;
    let mut bits = [0u64; 2];
    raw::call(cordon_abi::nr::getrandom, [bits.as_mut_ptr() as u64, 16, EVEN_IF_UNSEEDED, 0, 0, 0]).ok()?;
    Some((Layout::random(bits[0]).base, Canary::random(bits[1]).0))
}
