//! Where each variant has its memory.
//!
//! Addresses are cut into slots of 1 TiB, and a follower has a band of eight that no other variant uses. Within its
//! slot, each part lies where it does in the leader's. So no address is valid in two variants, while tables that hash
//! addresses, and allocators that align them, behave alike in all.

use std::ops::Range;

use cordon_abi::PAGE;
use cordon_monitor::layout::Layout;

const SLOT: u64 = 1 << 40;
const SLOTS_IN_BAND: u64 = 8;
/// Every address from here up has twelve hexadecimal digits, as the leader's do.
const FIRST_BAND: u64 = 0x10 * SLOT;
/// The kernel places the leader's program, heap, loader and stack. Only its arena is in this band, where an
/// address has as many decimal digits as a follower's.
const LEADERS_BAND: u64 = FIRST_BAND + (MOST_VARIANTS as u64 - 1) * SLOTS_IN_BAND * SLOT;
/// The bands end below the guard's heap.
pub const MOST_VARIANTS: usize = 6;
/// The guard's heap is too large for a band. Its zones are so sparse that this much sets variants apart.
const GUARDED_HEAP_SHIFT: u64 = 1 << 36;
/// A stack may have grown this far beyond what a layout knows.
const STACK_GROWTH: u64 = 1 << 30;

/// The slot of each part of a band. The arena, for all that `mmap` places, is between the heap and the segments.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    Program = 0,
    Heap = 1,
    /// System V shared memory.
    Segments = 5,
    Loader = 6,
    Stack = 7,
}

#[derive(Clone, Debug)]
pub struct Band {
    start: u64,
    pub arena: Range<u64>,
    /// Some addresses of the leader's, each with this variant's.
    anchors: Vec<(u64, u64)>,
    /// How far its guarded heap is from the leader's, if it has one.
    guarded_heap_shift: u64,
}

impl Band {
    /// The leader is variant 0. All variants of a program are given the same `random`.
    pub fn new(variant: usize, random: u64) -> Self {
        let start = if variant == 0 { LEADERS_BAND } else { FIRST_BAND + (variant as u64 - 1) * SLOTS_IN_BAND * SLOT };
        let arena = |band: u64| {
            let bottom = band + (Part::Heap as u64 + 1) * SLOT;
            bottom..bottom + 2 * SLOT + random % (SLOT / 2) / PAGE * PAGE
        };
        let anchors = vec![(arena(LEADERS_BAND).end, arena(start).end)];
        Self { start, arena: arena(start), anchors, guarded_heap_shift: 0 }
    }

    /// Where the part goes that the leader has at `leaders`.
    pub fn place(&mut self, part: Part, leaders: u64) -> u64 {
        let own = self.start + part as u64 * SLOT + leaders % SLOT;
        if !matches!(part, Part::Segments) {
            self.anchors.push((leaders, own));
        }
        own
    }

    /// Where the guard's heap goes in this `variant`, given the leader's base, which is 0 if there is none.
    pub fn place_guarded_heap(&mut self, variant: usize, leaders: u64) -> u64 {
        self.guarded_heap_shift = if leaders == 0 { 0 } else { variant as u64 * GUARDED_HEAP_SHIFT };
        leaders + self.guarded_heap_shift
    }

    /// Whether two different bytes could be those in which an address of the leader's and this follower's differ.
    pub fn tells_apart(&self, leaders: u8, own: u8) -> bool {
        let slot = |byte: u8| u64::from(byte) * SLOT;
        let band = self.start..self.start + SLOTS_IN_BAND * SLOT;
        (LEADERS_BAND..1 << 47).contains(&slot(leaders)) && band.contains(&slot(own))
            || u64::from(own.wrapping_sub(leaders)) << 32 == self.guarded_heap_shift
    }

    /// This variant's address for one of the leader's, as far as they are laid out alike.
    pub fn translate(&self, leaders: u64) -> u64 {
        let nearest = self.anchors.iter().min_by_key(|(anchor, _)| anchor.abs_diff(leaders));
        nearest.map_or(leaders, |(anchor, own)| leaders.wrapping_sub(*anchor).wrapping_add(*own))
    }
}

/// Whether an address is in no band, so that a program which insists on it has it in every variant.
pub fn is_outside_bands(address: u64) -> bool {
    address < FIRST_BAND
}

/// Whether a number is an address of the variant that has this layout.
pub fn is_mapped(address: u64, layout: &Layout) -> bool {
    let above = || layout.within(&(address..address.saturating_add(STACK_GROWTH)));
    layout.at(address).is_some() || above().last().is_some_and(|next| next.grows_down)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn variants_share_low_bits_and_no_slot(random: u64, program in 0x55 * SLOT..0x57 * SLOT, stack in 0x7f * SLOT..0x80 * SLOT) {
            let mut slots = vec![program / SLOT, stack / SLOT];
            let leader = Band::new(0, random);
            slots.extend(leader.arena.start / SLOT..leader.arena.end.div_ceil(SLOT));
            for variant in 1..MOST_VARIANTS {
                let mut band = Band::new(variant, random);
                slots.extend(band.arena.start / SLOT..band.arena.end.div_ceil(SLOT));
                prop_assert_eq!(band.translate(leader.arena.end - PAGE), band.arena.end - PAGE);
                for (part, leaders) in [(Part::Program, program), (Part::Stack, stack)] {
                    let own = band.place(part, leaders);
                    prop_assert_eq!((own % SLOT, band.translate(leaders + 8)), (leaders % SLOT, own + 8));
                    slots.push(own / SLOT);
                }
            }
            prop_assert_eq!(slots.iter().collect::<std::collections::HashSet<_>>().len(), slots.len());
        }
    }
}
