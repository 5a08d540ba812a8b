//! What an address space has mapped, as the log's actions tell it. The recorder, replay and each follower keep one.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use cordon_abi::agent::{ZONE, ZONE_END};
use cordon_abi::{Args, PAGE, nr};
use cordon_log::Hash;
use cordon_log::schema::{Act, Map, Remap, Span};
use libc::*;

use crate::gaps::Gaps;

/// cordon's own part of every address space, which is never in a layout.
pub const OWN: Range<u64> = ZONE..ZONE_END;
/// Where the recorder keeps the buffers of syscalls that block.
pub const SCRATCH: Range<u64> = 0x6800_0000_0000..0x6900_0000_0000;

pub fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

/// The whole pages from `address` that hold `length` bytes.
pub fn pages(address: u64, length: u64) -> Range<u64> {
    address..address.saturating_add(length.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX))
}

pub fn span(range: &Range<u64>, value: u64) -> Span {
    Span { address: range.start, length: range.end - range.start, value: value as u32 }
}

/// What a syscall that succeeded did to an address space, but for what a new mapping holds.
pub fn effect_of(number: u32, args: &Args, result: u64) -> Option<Act> {
    let [address, length, third, flags, ..] = *args;
    let (range, has) = (pages(address, length), |flag: i32| flags as i32 & flag != 0);
    Some(match number {
        nr::mmap => Act::Map(Map {
            address: result,
            length: pages(0, length).end,
            protection: (third as i32 & (PROT_READ | PROT_WRITE | PROT_EXEC)) as u32,
            shared: has(MAP_SHARED),
            grows_down: has(MAP_GROWSDOWN),
            ..Map::default()
        }),
        nr::munmap => Act::Unmap(span(&range, 0)),
        nr::mprotect => Act::Protect(span(&range, third)),
        nr::mremap => {
            let keeps_old = has(MREMAP_DONTUNMAP);
            Act::Remap(Remap { address, length, new_address: result, new_length: third, keeps_old })
        }
        nr::madvise => Act::Advise(match third as i32 {
            MADV_DONTNEED | MADV_FREE | MADV_DONTNEED_LOCKED => span(&range, MADV_DONTNEED as u64),
            MADV_REMOVE | MADV_DONTFORK | MADV_DOFORK | MADV_WIPEONFORK | MADV_KEEPONFORK => span(&range, third),
            _ => return None,
        }),
        _ => return None,
    })
}

/// The addresses whose mappings a syscall would replace or change.
pub fn replaced_by(number: u32, args: &Args) -> [Range<u64>; 2] {
    let [address, length, third, flags, fifth, _] = *args;
    match number {
        nr::mmap if flags as i32 & MAP_FIXED == 0 => [0..0, 0..0],
        nr::mmap | nr::munmap | nr::mprotect | nr::madvise => [pages(address, length), 0..0],
        nr::mremap => [pages(address, length), pages(fifth, if flags as i32 & MREMAP_FIXED == 0 { 0 } else { third })],
        _ => [0..0, 0..0],
    }
}

/// Tells files apart, even one that reuses the inode of another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    /// Nanoseconds since 1970, or 0 where the file system does not say.
    pub born: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Backing {
    Zeros,
    /// A file that does not change while it is mapped.
    Content(Hash),
    /// Memory that others may change.
    Object(u32),
}

impl Backing {
    pub fn of(map: &Map) -> Self {
        match Hash::from_field(&map.content) {
            Ok(hash) => Self::Content(hash),
            Err(_) if map.object != 0 => Self::Object(map.object),
            Err(_) => Self::Zeros,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub protection: i32,
    pub grows_down: bool,
    pub shared: bool,
    pub backing: Backing,
    pub offset: u64,
    /// Which file the content came from. Only the recorder knows.
    pub file: Option<FileId>,
    /// That file's name in the box.
    pub path: Option<Arc<[u8]>>,
    /// What `madvise` has said that a fork is to do with it.
    pub is_not_forked: bool,
    pub is_wiped_on_fork: bool,
    /// It is a page of the recorder's stubs. A program has no use for a page of zeros that it can only run.
    pub has_stubs: bool,
}

impl Mapping {
    fn part(&self, wanted: &Range<u64>) -> Self {
        let range = self.range.start.max(wanted.start)..self.range.end.min(wanted.end);
        Self { offset: self.offset.wrapping_add(range.start - self.range.start), range, ..self.clone() }
    }

    /// Where it has the byte at this offset of its file, if it has that.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        offset.checked_sub(self.offset)?.checked_add(self.range.start).filter(|address| self.range.contains(address))
    }

    pub fn allows(&self, right: i32) -> bool {
        self.protection & right != 0
    }

    /// Whether it holds a file's code that nothing but the monitor will change.
    pub fn is_fixed(&self) -> bool {
        matches!(self.backing, Backing::Content(_)) && !self.shared && !self.allows(PROT_WRITE)
    }

    /// The advice on forks that it has had, each with the advice that undoes it.
    pub fn fork_advice(&self) -> impl Iterator<Item = (i32, i32)> + use<> {
        let absent = self.is_not_forked.then_some((MADV_DONTFORK, MADV_DOFORK));
        absent.into_iter().chain(self.is_wiped_on_fork.then_some((MADV_WIPEONFORK, MADV_KEEPONFORK)))
    }

    pub fn object(&self) -> Option<u32> {
        match self.backing {
            Backing::Object(object) => Some(object),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Layout {
    mappings: BTreeMap<u64, Mapping>,
    gaps: Gaps,
    /// How many bytes it maps of each object.
    object_bytes: BTreeMap<u32, u64>,
}

impl Layout {
    /// Follows an action, and returns the addresses whose mappings it changed.
    pub fn apply(&mut self, act: &Act) -> Option<Range<u64>> {
        match act {
            Act::Map(map) => {
                let range = pages(map.address, map.length);
                self.insert(Mapping {
                    range: range.clone(),
                    protection: map.protection as i32,
                    grows_down: map.grows_down,
                    shared: map.shared,
                    backing: Backing::of(map),
                    offset: map.offset,
                    file: None,
                    path: (!map.path.is_empty()).then(|| map.path[..].into()),
                    is_not_forked: false,
                    is_wiped_on_fork: false,
                    has_stubs: (Backing::of(map), map.length, map.protection as i32)
                        == (Backing::Zeros, PAGE, PROT_READ | PROT_EXEC),
                });
                Some(range)
            }
            Act::Unmap(span) => {
                let range = pages(span.address, span.length);
                self.cut(&range);
                Some(range)
            }
            Act::Protect(span) => {
                let range = pages(span.address, span.length);
                for mapping in self.cut(&range) {
                    self.insert(Mapping { protection: span.value as i32, has_stubs: false, ..mapping });
                }
                Some(range)
            }
            Act::Remap(remap) => self.remap(remap),
            Act::Advise(span) => {
                self.advise(&pages(span.address, span.length), span.value as i32);
                None
            }
            _ => None,
        }
    }

    fn advise(&mut self, range: &Range<u64>, advice: i32) {
        for mapping in self.within(range) {
            self.insert(match advice {
                MADV_DONTFORK | MADV_DOFORK => Mapping { is_not_forked: advice == MADV_DONTFORK, ..mapping },
                MADV_WIPEONFORK | MADV_KEEPONFORK => Mapping { is_wiped_on_fork: advice == MADV_WIPEONFORK, ..mapping },
                _ => return,
            });
        }
    }

    fn remap(&mut self, remap: &Remap) -> Option<Range<u64>> {
        let (old, new) = (pages(remap.address, remap.length), pages(remap.new_address, remap.new_length));
        // One call can move several mappings. If it grows the range, it grows the last of them.
        let kept = old.start..old.start.saturating_add((old.end - old.start).min(new.end - new.start).max(1));
        let moved = self.within(&kept);
        if !remap.keeps_old {
            self.cut(&old);
        }
        let place = |address: u64| new.start.saturating_add(address - old.start);
        for mapping in moved {
            let end = if mapping.range.end == kept.end { new.end } else { place(mapping.range.end) };
            self.insert(Mapping { range: place(mapping.range.start)..end, ..mapping });
        }
        Some(old)
    }

    pub fn name_file(&mut self, address: u64, file: FileId) {
        self.mappings.entry(address).and_modify(|mapping| mapping.file = Some(file));
    }

    pub fn at(&self, address: u64) -> Option<&Mapping> {
        self.mappings.range(..=address).next_back().map(|(_, mapping)| mapping).filter(|it| it.range.contains(&address))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.mappings.values()
    }

    pub fn maps_object(&self, object: u32) -> bool {
        self.object_bytes.contains_key(&object)
    }

    /// The mappings of objects that are mapped in more than one place.
    pub fn aliased(&self) -> impl Iterator<Item = Range<u64>> {
        let mut places: BTreeMap<u32, Vec<Range<u64>>> = BTreeMap::new();
        for mapping in self.iter() {
            if let Some(object) = mapping.object() {
                places.entry(object).or_default().push(mapping.range.clone());
            }
        }
        places.into_values().filter(|ranges| ranges.len() > 1).flatten()
    }

    /// The parts of mappings that lie in a range.
    pub fn within(&self, range: &Range<u64>) -> Vec<Mapping> {
        let before_end = self.mappings.range(..range.end).rev().map(|(_, mapping)| mapping);
        let touched = before_end.take_while(|mapping| !range.is_empty() && mapping.range.end > range.start);
        touched.map(|mapping| mapping.part(range)).collect()
    }

    /// How many of the `length` bytes from `address` can be written, up to the first that cannot. All the room below a
    /// stack counts, since a layout does not know how far that has grown.
    pub fn writable(&self, address: u64, length: u64) -> u64 {
        let stack_above = |at: u64| self.mappings.range(at..).map(|(_, it)| it).next().filter(|it| it.grows_down);
        let mut end = address;
        while end - address < length
            && let Some(mapping) = self.at(end).or_else(|| stack_above(end)).filter(|it| it.allows(PROT_WRITE))
        {
            end = mapping.range.end;
        }
        length.min(end - address)
    }

    /// The parts of the System V segment that was attached at `address`.
    pub fn attachment(&self, address: u64) -> Vec<Range<u64>> {
        let object = self.at(address).and_then(Mapping::object);
        let attached = |it: &&Mapping| it.object() == object && it.range.start.wrapping_sub(it.offset) == address;
        self.iter().filter(attached).map(|it| it.range.clone()).collect()
    }

    /// A free place for `length` bytes in `range`, which depends on no mapping outside it.
    pub fn gap(&self, range: &Range<u64>, length: u64, alignment: u64) -> Option<u64> {
        self.gaps.find(range, length, alignment)
    }

    /// Free places for `length` bytes that a 32-bit jump reaches from `address`, those that a program is least likely
    /// to want first.
    pub fn room_near(&self, address: u64, length: u64) -> impl Iterator<Item = u64> {
        const FAR: u64 = 1 << 30;
        let base = address - address % PAGE;
        let distant = [base.wrapping_sub(FAR), base.wrapping_sub(FAR / 2), base.wrapping_add(FAR)];
        let below = self.mappings.range(..=address).rev().map(|(_, it)| it).take_while(|it| !it.grows_down);
        let below = below.map(move |mapping| mapping.range.start.wrapping_sub(length + PAGE));
        let above = self.mappings.range(address..).map(|(_, mapping)| mapping.range.end.wrapping_add(PAGE));
        let near = move |place: &u64| place.abs_diff(base) <= FAR + FAR / 2;
        let places = distant.into_iter().filter(near).chain(below.take_while(near)).chain(above.take_while(near));
        places.filter(move |place| {
            let range = pages(*place, length);
            range.start >= 1 << 16 && range.end < 1 << 47 && !overlap(&range, &OWN) && self.within(&range).is_empty()
        })
    }

    fn insert(&mut self, mapping: Mapping) {
        if !mapping.range.is_empty() {
            self.cut(&mapping.range);
            self.gaps.take(&mapping.range);
            if let Some(object) = mapping.object() {
                *self.object_bytes.entry(object).or_default() += mapping.range.end - mapping.range.start;
            }
            self.mappings.insert(mapping.range.start, mapping);
        }
    }

    /// Removes a range, and returns what was in it.
    fn cut(&mut self, range: &Range<u64>) -> Vec<Mapping> {
        let parts = self.within(range);
        for part in &parts {
            let Some(whole) = self.at(part.range.start).cloned() else { continue };
            self.mappings.remove(&whole.range.start);
            self.gaps.free(&part.range);
            if let Some(Entry::Occupied(mut bytes)) = part.object().map(|object| self.object_bytes.entry(object)) {
                *bytes.get_mut() -= part.range.end - part.range.start;
                if *bytes.get() == 0 {
                    bytes.remove();
                }
            }
            for rest in [whole.range.start..part.range.start, part.range.end..whole.range.end] {
                if !rest.is_empty() {
                    self.mappings.insert(rest.start, whole.part(&rest));
                }
            }
        }
        parts
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_agrees_with_a_table_of_pages(steps in prop::collection::vec((0..3, 0..40u64, 1..12u64, 1..8u32), 0..30)) {
            let (mut layout, mut table) = (Layout::default(), [None; 64]);
            for (kind, first, count, value) in steps {
                let span = Span { address: first * PAGE, length: count * PAGE, value };
                let Span { address, length, .. } = span;
                layout.apply(&match kind {
                    0 => Act::Map(Map { address, length, protection: value, object: value, ..Map::default() }),
                    1 => Act::Unmap(span),
                    _ => Act::Protect(span),
                });
                for (index, page) in table[first as usize..][..count as usize].iter_mut().enumerate() {
                    *page = match kind {
                        0 => Some((value, index as u64 * PAGE, value)),
                        1 => None,
                        _ => page.map(|(object, offset, _)| (object, offset, value)),
                    };
                }
            }
            for object in 1..8 {
                prop_assert_eq!(layout.maps_object(object), table.iter().flatten().any(|page| page.0 == object));
            }
            for (address, page) in (0..).step_by(PAGE as usize).zip(table) {
                let found = layout.within(&pages(address, 1)).pop();
                prop_assert_eq!(found.map(|it| (it.object().unwrap(), it.offset, it.protection as u32)), page);
            }
        }
    }
}
