//! Slabs and their slots.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, compiler_fence};

use cordon_abi::PAGE;
use cordon_abi::heap::{CLASS, Class, Complaint, HEADER, Header, Shape, Tier, word};

use crate::heap::{Heap, Unusable};
use crate::raw::{at, words};

pub type Link = Cell<Option<&'static Slab>>;

/// What the allocator knows of a slab, kept where no overflow reaches. Whoever has the slab in a list may change it.
#[repr(C, align(64))]
pub struct Slab {
    // All that allocating and freeing need of it is in one line of the cache, but for `free`.
    address: Cell<u64>,
    class: Cell<Class>,
    /// A bit for each word of `free` that is not zero.
    any_free: Cell<u64>,
    shape: Cell<Shape>,
    /// How many slots are live, in quarantine or damaged.
    pub used: Cell<u32>,
    pub arena: Cell<u8>,
    pub is_listed: Cell<bool>,
    pub next: Link,
    pub previous: Link,
    free: [Cell<u64>; 64],
    /// The copy of `shape` that the guard reads.
    published: Cell<Option<&'static AtomicU32>>,
}

impl Slab {
    /// Where the tier's descriptions of slabs are, one after another.
    pub fn address_of(heap: Heap, tier: Tier, index: u64) -> u64 {
        heap.layout.private().start + ((tier as u64) << 30) + index * size_of::<Self>() as u64
    }

    /// Describes memory that is newly mapped.
    pub fn new(heap: Heap, tier: Tier, index: u64) -> &'static Self {
        let slab: &Self = at(Self::address_of(heap, tier, index));
        slab.address.set(heap.layout.slab(tier, index));
        slab.published.set(Some(at(heap.layout.shapes(tier) + 4 * index)));
        slab
    }

    #[inline]
    pub fn class_number(&self) -> usize {
        usize::from(self.shape.get().class) % CLASS.len()
    }

    #[inline]
    fn class(&self) -> Class {
        self.class.get()
    }

    fn reshape(&self, shape: Shape) {
        self.shape.set(shape);
        if let Some(published) = self.published.get() {
            published.store(shape.pack(), Release);
        }
        compiler_fence(core::sync::atomic::Ordering::SeqCst);
    }

    /// How many of its first bytes have been written.
    pub fn extent(&self) -> u64 {
        match self.shape.get().ready {
            0 => 0,
            ready => self.class().header(ready.into()) + HEADER,
        }
    }

    #[inline]
    fn slot(&'static self, index: u64) -> Slot {
        Slot { slab: self, index, header: self.address.get() + self.class().header(index), room: self.class().room() }
    }

    /// Takes a free slot, if there is one.
    #[inline]
    pub fn take(&'static self, heap: Heap) -> Option<Slot> {
        if self.any_free.get() == 0 {
            self.carve(heap)?;
        }
        let word = self.any_free.get().trailing_zeros() as usize % 64;
        let bits = self.free[word].get();
        self.free[word].set(bits & (bits - 1));
        self.any_free.set(self.any_free.get() ^ u64::from(bits & (bits - 1) == 0) << word);
        self.used.set(self.used.get() + 1);
        Some(self.slot(64 * word as u64 + u64::from(bits.trailing_zeros())))
    }

    #[inline]
    pub fn mark_free(&self, index: u64) {
        let word = index as usize / 64 % 64;
        self.free[word].set(self.free[word].get() | 1 << (index % 64));
        self.any_free.set(self.any_free.get() | 1 << word);
    }

    /// Makes about another page of slots ready.
    #[cold]
    fn carve(&'static self, heap: Heap) -> Option<()> {
        let (shape, class) = (self.shape.get(), self.class());
        let first = u64::from(shape.ready);
        let end = (first + PAGE.div_ceil(class.slot.into())).min(class.slots.into());
        let start = self.slot(first).header + if first == 0 { 0 } else { HEADER };
        let fresh = words(start, self.slot(end).header + HEADER);
        // A write that changes nothing, or each page would fault once to be read and again to be written.
        let pages = (start..self.slot(end).header).step_by(PAGE as usize);
        pages.for_each(|page| {
            _ = core::hint::black_box(at::<AtomicU64>(page).fetch_add(core::hint::black_box(0), Relaxed))
        });
        if first == end || fresh.iter().fold(0, |any, word| any | word) != 0 {
            return None;
        }
        self.reshape(Shape { busy: true, ..shape });
        fresh.fill(heap.canary.0);
        (first + u64::from(first > 0)..=end).for_each(|index| self.slot(index).write(heap, Header::default()));
        (first..end).for_each(|index| self.mark_free(index));
        self.reshape(Shape { ready: end as u16, ..shape });
        Some(())
    }

    /// Has `wipe` turn an unused slab to zeros, unless it is damaged.
    pub fn blank(&'static self, heap: Heap, wipe: fn(u64, u64)) -> Option<()> {
        let (shape, extent) = (self.shape.get(), self.extent());
        let ready = u64::from(shape.ready);
        let is_whole = |slot: Slot| slot.read(heap).is_some() && slot.is_canary(heap, 0, slot.room);
        if ready > 0 && (0..ready).all(|index| is_whole(self.slot(index))) && self.slot(ready).read(heap).is_some() {
            self.reshape(Shape { ready: 0, busy: true, ..shape });
            wipe(self.address.get(), extent);
            self.reshape(Shape { ready: 0, ..shape });
            self.any_free.set(0);
            self.free.iter().for_each(|bits| bits.set(0));
        }
        (self.extent() == 0).then_some(())
    }

    /// Gives a blank slab its class.
    pub fn divide(&self, class: usize) {
        self.class.set(CLASS[class]);
        self.reshape(Shape { class: class as u8, ..self.shape.get() });
    }
}

#[derive(Clone, Copy)]
pub struct Slot {
    pub slab: &'static Slab,
    pub index: u64,
    header: u64,
    pub room: u64,
}

impl Slot {
    /// The slot that a program says `object` has.
    #[inline]
    pub fn of(heap: Heap, tier: Tier, index: u64, object: u64) -> Result<Self, Unusable> {
        if index >= heap.word(word::SLABS + tier as usize).load(Relaxed) {
            return Err(Unusable::Misused(Complaint::WildFree));
        }
        let slab: &Slab = at(Slab::address_of(heap, tier, index));
        let slot = slab.slot(slab.class().index(object % tier.slab_size()));
        match slab.shape.get().ready {
            // All of its objects were freed long ago.
            0 => Err(Unusable::Misused(Complaint::DoubleFree)),
            ready if slot.index < ready.into() && slot.object() == object => Ok(slot),
            _ => Err(Unusable::Misused(Complaint::WildFree)),
        }
    }

    #[inline]
    fn object(self) -> u64 {
        self.header + HEADER
    }

    #[inline]
    fn read(self, heap: Heap) -> Option<Header> {
        heap.canary.open(self.header, at::<AtomicU64>(self.header).load(Relaxed))
    }

    #[inline]
    fn write(self, heap: Heap, header: Header) {
        at::<AtomicU64>(self.header).store(heap.canary.seal(self.header, header), Release);
    }

    #[inline]
    fn is_canary(self, heap: Heap, from: u64, to: u64) -> bool {
        heap.canary.fills(words(self.object() + from, self.object() + to), from % 8)
    }

    /// Puts an object in a free slot. `None` if it was written since it was freed.
    #[inline]
    pub fn occupy(self, heap: Heap, size: u64, site: u16) -> Option<u64> {
        self.read(heap).filter(|_| self.is_canary(heap, 0, size))?;
        self.write(heap, Header { is_live: true, slack: (self.room - size) as u16, site });
        Some(self.object())
    }

    #[inline]
    fn live(self, heap: Heap) -> Result<(Header, u64), Unusable> {
        let header = self.read(heap).ok_or(Unusable::Damaged)?;
        let size = self.room.checked_sub(header.slack.into()).ok_or(Unusable::Damaged)?;
        if header.is_live { Ok((header, size)) } else { Err(Unusable::Misused(Complaint::DoubleFree)) }
    }

    pub fn size(self, heap: Heap) -> Result<u64, Unusable> {
        self.live(heap).map(|(_, size)| size)
    }

    /// Whether the bytes that follow an object of this size are as they should be.
    #[inline]
    fn has_not_overflowed(self, heap: Heap, size: u64) -> bool {
        if size < self.room {
            return self.is_canary(heap, size, self.room);
        }
        at::<AtomicU64>(self.object() + size).load(Relaxed) as u16 == heap.canary.0 as u16
    }

    #[inline]
    pub fn vacate(self, heap: Heap) -> Result<(), Unusable> {
        let (header, size) = self.live(heap)?;
        if !self.has_not_overflowed(heap, size) {
            return Err(Unusable::Damaged);
        }
        words(self.object(), self.object() + size).fill(heap.canary.0);
        self.write(heap, Header { is_live: false, ..header });
        Ok(())
    }

    /// `None` if the object must move.
    pub fn resize(self, heap: Heap, size: u64, site: u16) -> Option<u64> {
        let slack = self.room.checked_sub(size).filter(|slack| *slack <= (self.room / 2).clamp(16, i16::MAX as u64))?;
        let old = self.size(heap).ok().filter(|old| self.has_not_overflowed(heap, *old))?;
        crate::raw::paint(heap.canary, self.object() + size.min(old), self.object() + old);
        self.write(heap, Header { is_live: true, slack: slack as u16, site });
        Some(self.object())
    }
}
