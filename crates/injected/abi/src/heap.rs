//! The layout of the canary heap, which the allocator keeps inside a program and the guard reads from outside.
//!
//! An address alone says what should be there. A small object has a *slot* in a *slab* of like slots; a large one has a
//! *cell*, mapped no further than its last page.
//!
//! ```text
//!  slot:  | header | object | canary | the next header, whose first bytes are canary too
//!  cell:  | object .......... | canary, to the page's end | nothing mapped
//! ```
//!
//! Whatever in a slot is no object holds the canary, so a freed object is all canary, and allocating is one store.

use core::ops::Range;

use crate::PAGE;

/// Where a box has the allocator.
pub const LIBRARY: &str = "/run/cordon/heap.so";

/// Entries of the auxiliary vector, by which the guard gives a program its [`Layout`] and its [`Canary`].
pub const AT_BASE: u64 = 0xc0d0_0001;
pub const AT_CANARY: u64 = 0xc0d0_0002;

/// Above the addresses at which V8 and Go ask for memory, and below those that the kernel gives to programs.
pub const WINDOW: Range<u64> = 0x4000_0000_0000..0x5500_0000_0000;
/// The address space set aside for the tables, for each [`Tier`], and for each order of cells.
const ZONE: u64 = 1 << 39;
const ZONES: u64 = 1 + Tier::ALL.len() as u64 + ORDERS as u64;

pub const HEADER: u64 = 8;
pub const CLASSES: usize = 96;
pub const SITES: usize = 1 << 16;

/// Cells are powers of two, from twice the largest slot.
pub const ORDERS: usize = 19;
pub const SMALLEST_CELL: u64 = 512 << 10;
/// No object can be aligned more strictly.
pub const MOST_ALIGNMENT: u64 = 1 << 30;
const MOST_CELLS: u64 = 1 << 15;

/// Where the parts of one heap are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub base: u64,
}

/// The first words of the tables.
pub mod word {
    /// A [`super::Complaint`], which is written after the two words that follow.
    pub const COMPLAINT: usize = 0;
    pub const ADDRESS: usize = 1;
    pub const CALLER: usize = 2;
    /// How many slabs each tier has.
    pub const SLABS: usize = 3;
    /// How many cells of each order have ever been used.
    pub const CELLS: usize = SLABS + super::Tier::ALL.len();
    /// In a machine only: the [`super::Canary`], and then the layout's signature.
    pub const CANARY: usize = CELLS + super::ORDERS;
    pub const SIGNATURE: usize = CANARY + 1;
    pub const COUNT: usize = SIGNATURE + 1;
}

/// An error that leaves no damage to find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Complaint {
    DoubleFree = 1,
    /// The pointer is in the heap, and is no object's.
    WildFree = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Slab(Tier, u64),
    /// An order, and which of its cells.
    Cell(usize, u64),
}

impl Layout {
    pub const TABLES: u64 = 10 << 20;

    pub const fn random(bits: u64) -> Self {
        let room = WINDOW.end - WINDOW.start - ZONES * ZONE;
        Self { base: (WINDOW.start + bits % room) & !(Tier::Medium.slab_size() - 1) }
    }

    /// Tells the start of a heap from whatever else a program has in the [`WINDOW`].
    pub const fn signature(self) -> u64 {
        self.base ^ u64::from_le_bytes(*b"canaries")
    }

    /// A [`Shape`] for each slab.
    pub const fn shapes(self, tier: Tier) -> u64 {
        self.base + [256, 4608 << 10][tier as usize]
    }

    /// The return addresses of the calls that have allocated. The first entry stands for an unknown one.
    pub const fn sites(self) -> u64 {
        self.base + (4736 << 10)
    }

    /// A [`Cell`] for each cell.
    pub const fn cells(self, order: usize) -> u64 {
        self.sites() + 8 * (SITES as u64 + order as u64 * MOST_CELLS)
    }

    /// Space for the allocator's own use.
    pub const fn private(self) -> Range<u64> {
        self.base + (1 << 30)..self.base + ZONE
    }

    pub const fn objects(self) -> Range<u64> {
        self.base + ZONE..self.base + ZONES * ZONE
    }

    pub const fn slab(self, tier: Tier, index: u64) -> u64 {
        self.objects().start + tier as u64 * ZONE + index * tier.slab_size()
    }

    pub const fn cell(self, order: usize, index: u64) -> u64 {
        let (zone, size) = (self.objects().start + (Tier::ALL.len() + order) as u64 * ZONE, SMALLEST_CELL << order);
        zone.next_multiple_of(if size < MOST_ALIGNMENT { size } else { MOST_ALIGNMENT }) + index * size
    }

    pub const fn most_cells(order: usize) -> u64 {
        let fit = (ZONE - MOST_ALIGNMENT) / (SMALLEST_CELL << order);
        if fit < MOST_CELLS { fit } else { MOST_CELLS }
    }

    /// The slab or cell that `address` would be in. It may not exist.
    #[inline]
    pub fn place(self, address: u64) -> Option<Place> {
        let offset = address.wrapping_sub(self.objects().start);
        match (offset / ZONE) as usize {
            0 => Some(Place::Slab(Tier::Small, offset / Tier::Small.slab_size())),
            1 => Some(Place::Slab(Tier::Medium, offset % ZONE / Tier::Medium.slab_size())),
            zone => {
                let order = Some(zone - Tier::ALL.len()).filter(|order| *order < ORDERS)?;
                Some(Place::Cell(order, address.checked_sub(self.cell(order, 0))? / (SMALLEST_CELL << order)))
            }
        }
    }
}

const _: () = {
    let layout = Layout { base: 0 };
    assert!(8 * word::COUNT as u64 <= layout.shapes(Tier::Small));
    assert!(layout.shapes(Tier::Small) + 4 * Tier::Small.most_slabs() <= layout.shapes(Tier::Medium));
    assert!(layout.shapes(Tier::Medium) + 4 * Tier::Medium.most_slabs() <= layout.sites());
    assert!(layout.cells(ORDERS) <= Layout::TABLES);
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Small,
    Medium,
}

impl Tier {
    pub const ALL: [Self; 2] = [Self::Small, Self::Medium];

    pub const fn slab_size(self) -> u64 {
        [64 << 10, 2 << 20][self as usize]
    }

    pub const fn most_slabs(self) -> u64 {
        (64 << 30) / self.slab_size()
    }
}

/// How the slabs of one size class are divided.
#[derive(Clone, Copy, Debug)]
pub struct Class {
    /// The size of a slot.
    pub slot: u32,
    pub slots: u16,
    /// Where the first object is, which gives all of them the alignment of their size, up to a page.
    pub first: u16,
    reciprocal: u64,
}

/// Steps of 16 bytes, and then eight steps to each doubling.
pub static CLASS: [Class; CLASSES] = {
    let mut classes = [Class { slot: 0, slots: 0, first: 0, reciprocal: 0 }; CLASSES];
    let mut index = 0;
    while index < CLASSES {
        let slot: u64 = if index < 8 { 16 * (index as u64 + 1) } else { (9 + index as u64 % 8) << (3 + index / 8) };
        let first = 1 << (slot | PAGE).trailing_zeros();
        let slots = (Class::tier_of(slot).slab_size() - first) / slot;
        classes[index] =
            Class { slot: slot as u32, slots: slots as u16, first: first as u16, reciprocal: (1 << 40) / slot + 1 };
        index += 1;
    }
    classes
};

impl Class {
    /// The number of the smallest class that holds `size` bytes. It may be beyond the last.
    #[inline]
    pub const fn holding(size: u64) -> usize {
        let last = size.saturating_add(HEADER - 1);
        let shift = (last | 128).ilog2() - 3;
        (8 * (shift as u64 - 4) + (last >> shift)) as usize
    }

    const fn tier_of(slot: u64) -> Tier {
        if slot <= 8 << 10 { Tier::Small } else { Tier::Medium }
    }

    pub const fn tier(&self) -> Tier {
        Self::tier_of(self.slot as u64)
    }

    /// The largest object.
    pub const fn room(&self) -> u64 {
        self.slot as u64 - HEADER
    }

    /// Where in the slab a slot's header is.
    pub const fn header(&self, index: u64) -> u64 {
        self.first as u64 - HEADER + index * self.slot as u64
    }

    /// The slot at this offset of the slab. What comes before the first counts as the first's.
    #[inline]
    pub const fn index(&self, offset: u64) -> u64 {
        (offset.saturating_sub(self.header(0)) * self.reciprocal) >> 40
    }
}

/// What a slab holds: `ready` slots, one more header, and then zeros. With none ready it is all zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub class: u8,
    pub ready: u16,
    /// What should be zeros is being changed.
    pub busy: bool,
}

impl Shape {
    pub const fn pack(self) -> u32 {
        (self.ready as u32) << 16 | (self.busy as u32) << 8 | self.class as u32
    }

    pub const fn unpack(bits: u32) -> Self {
        Self { class: bits as u8, ready: (bits >> 16) as u16, busy: bits >> 8 & 1 == 1 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub is_live: bool,
    /// How many bytes of the slot's room the object leaves, or left. Less than 2^15.
    pub slack: u16,
    pub site: u16,
}

/// Eight secret bytes, repeated by address. None is zero or ASCII, so no text can be written over it unseen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Canary(pub u64);

impl Canary {
    /// How many of a header's first bytes are canary. The next two are a checksum.
    pub const IN_HEADER: u64 = 2;

    pub const fn random(bits: u64) -> Self {
        // 0xff is left out too, being what -1 is made of.
        Self((bits | 0x8080_8080_8080_8080) & !0x0101_0101_0101_0101)
    }

    pub const fn byte(self, address: u64) -> u8 {
        (self.0 >> (address % 8 * 8)) as u8
    }

    /// The word that stands for `header` at `address`.
    #[inline]
    pub const fn seal(self, address: u64, header: Header) -> u64 {
        self.seal_fields(address, (header.site as u64) << 16 | (header.slack as u64) << 1 | header.is_live as u64)
    }

    /// `None` if the word is damaged.
    #[inline]
    pub const fn open(self, address: u64, word: u64) -> Option<Header> {
        let fields = word >> 32;
        if word as u32 != self.seal_fields(address, fields) as u32 {
            return None;
        }
        Some(Header { is_live: fields & 1 == 1, slack: fields as u16 >> 1, site: (fields >> 16) as u16 })
    }

    #[inline]
    const fn seal_fields(self, address: u64, fields: u64) -> u64 {
        let checksum = ((address ^ self.0).wrapping_add(fields)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
        fields << 32 | checksum << 16 | self.0 & 0xffff
    }

    /// Whether `words` are canary from their byte `skip` on, which is in the first of them.
    #[inline]
    pub fn fills(self, words: &[u64], skip: u64) -> bool {
        let Some((first, rest)) = words.split_first() else { return true };
        rest.iter().fold((first ^ self.0) >> (8 * skip), |wrong, word| wrong | (word ^ self.0)) == 0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cell {
    /// A cell that is neither live nor freed is new, or being changed.
    pub is_live: bool,
    pub is_freed: bool,
    pub size: u64,
    pub site: u16,
}

impl Cell {
    pub const fn pack(self) -> u64 {
        self.size << 24 | (self.site as u64) << 8 | (self.is_freed as u64) << 1 | self.is_live as u64
    }

    pub const fn unpack(bits: u64) -> Self {
        Self { is_live: bits & 1 == 1, is_freed: bits & 2 == 2, size: bits >> 24, site: (bits >> 8) as u16 }
    }

    /// How much is mapped for an object of this size: at least one byte more.
    pub const fn mapped(size: u64) -> u64 {
        (size | (PAGE - 1)).saturating_add(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_gets_the_smallest_class_that_holds_it() {
        for size in 0..=CLASS[CLASSES - 1].room() + 1 {
            assert_eq!(Class::holding(size), CLASS.iter().position(|it| it.room() >= size).unwrap_or(CLASSES));
        }
        assert!(Class::holding(u64::MAX) >= CLASSES);
    }

    #[test]
    fn slots_fit_their_slab_and_are_found_from_either_end() {
        for class in &CLASS {
            assert!(class.header(class.slots.into()) + HEADER <= class.tier().slab_size());
            for index in 0..class.slots.into() {
                assert_eq!([class.index(class.header(index)), class.index(class.header(index + 1) - 1)], [index; 2]);
            }
        }
    }

    #[test]
    fn any_change_to_one_byte_of_a_header_shows() {
        let (canary, header) = (Canary::random(0x1234_5678_9abc_def0), Header { is_live: true, slack: 999, site: 7 });
        let word = canary.seal(0x4000_0000_0008, header);
        assert_eq!(canary.open(0x4000_0000_0008, word), Some(header));
        for change in (0..8).flat_map(|byte| (1..256).map(move |bits: u64| bits << (8 * byte))) {
            assert_eq!(canary.open(0x4000_0000_0008, word ^ change), None, "{change:#x}");
        }
    }
}
