//! The floating-point and vector registers, in a layout that is the same on every CPU.

use std::ops::Range;
use std::sync::OnceLock;

use cordon_sys::trace::cpu::cpuid;

/// The x87 and SSE registers at the start of an XSAVE area.
const LEGACY: usize = 416;
/// Where an XSAVE area says which components are in use.
pub const XSAVE_IN_USE: usize = 512;
const MXCSR_MASK: Range<usize> = 28..32;
/// The last x87 opcode and its addresses, which CPUs keep or drop as they please.
const X87_HISTORY: Range<usize> = 6..24;
/// The number and size of each later component that a program may use: AVX, then the three of AVX-512.
const COMPONENTS: [(usize, usize); 4] = [(2, 256), (5, 64), (6, 512), (7, 1024)];
const SIZE: usize = 1 + LEGACY + 256 + 64 + 512 + 1024;

/// Where this CPU's XSAVE puts each component that a program may use, or 0 if it lacks it.
pub fn xsave_offsets() -> [u32; 4] {
    static OFFSETS: OnceLock<[u32; 4]> = OnceLock::new();
    *OFFSETS.get_or_init(|| COMPONENTS.map(|(number, _)| cpuid(0xd, number as u32)[1]))
}

/// A byte of in-use bits, the legacy area and the [`COMPONENTS`], without the zeros at the end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extended(pub Vec<u8>);

/// One word of a vector register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane {
    pub register: u8,
    /// From 0 for the lowest word, to 7.
    pub index: u8,
    pub value: u64,
}

impl Extended {
    /// From an area in this CPU's standard layout, which must reach past [`XSAVE_IN_USE`].
    pub fn from_xsave(area: &[u8]) -> Self {
        let in_use = area[XSAVE_IN_USE];
        let mut bytes = [&[in_use], &area[..LEGACY]].concat();
        bytes[1..][MXCSR_MASK].fill(0);
        for ((number, size), offset) in COMPONENTS.into_iter().zip(xsave_offsets()) {
            let stored = area.get(offset as usize..offset as usize + size).filter(|_| in_use >> number & 1 == 1);
            let start = bytes.len();
            bytes.extend(stored.unwrap_or_default());
            bytes.resize(start + size, 0);
        }
        bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0) + 1);
        Self(bytes)
    }

    /// The reverse of [`Self::from_xsave`].
    pub fn store_in(&self, area: &mut [u8]) {
        let bytes = self.padded();
        let (mut in_use, (legacy, mut rest)) = (bytes[0] & 3, bytes[1..].split_at(LEGACY));
        area[..MXCSR_MASK.start].copy_from_slice(&legacy[..MXCSR_MASK.start]);
        area[MXCSR_MASK.end..LEGACY].copy_from_slice(&legacy[MXCSR_MASK.end..]);
        for ((number, size), offset) in COMPONENTS.into_iter().zip(xsave_offsets()) {
            if let Some(place) = area.get_mut(offset as usize..offset as usize + size).filter(|_| offset != 0) {
                place.copy_from_slice(&rest[..size]);
                in_use |= bytes[0] & 1 << number;
            }
            rest = &rest[size..];
        }
        area[XSAVE_IN_USE] = in_use;
    }

    /// What `fxsave` stores.
    pub fn fxsave(&self) -> [u8; 512] {
        let bytes = self.padded();
        std::array::from_fn(|index| if index < LEGACY { bytes[1 + index] } else { 0 })
    }

    /// What `xsave` stores for these components, each part with its offset.
    pub fn xsave_parts(&self, components: u8) -> Vec<(usize, Vec<u8>)> {
        let mut area = vec![0; xsave_offsets().into_iter().max().unwrap_or(0) as usize + SIZE];
        area[MXCSR_MASK].copy_from_slice(&0xffff_u32.to_le_bytes());
        self.store_in(&mut area);
        let legacy = [(0b001, 0..24), (0b110, 24..32), (0b001, 32..160), (0b010, 160..LEGACY)];
        let later = COMPONENTS.into_iter().zip(xsave_offsets().map(|offset| offset as usize));
        let parts =
            legacy.into_iter().chain(later.map(|((number, size), offset)| (1 << number, offset..offset + size)));
        parts.filter(|(bits, _)| components & bits != 0).map(|(_, part)| (part.start, area[part].to_vec())).collect()
    }

    /// Whether the registers hold the same values, whatever the CPU thinks is in use.
    pub fn same_values(&self, other: &Self) -> bool {
        let [mine, theirs] = [self, other].map(|it| {
            let mut bytes = it.padded();
            bytes[1..][X87_HISTORY].fill(0);
            bytes
        });
        mine[1..] == theirs[1..]
    }

    /// The words of the x87 mantissas and the SSE registers, each with its offset in what `fxsave` stores.
    pub fn fxsave_words(&self) -> Vec<(u64, u64)> {
        let bytes = self.padded();
        let word = |offset: usize| u64::from_le_bytes(std::array::from_fn(|index| bytes[1 + offset + index]));
        (160..LEGACY).step_by(8).chain((32..160).step_by(16)).map(|offset| (offset as u64, word(offset))).collect()
    }

    /// The words of the vector registers that `fxsave` does not store.
    pub fn wide_lanes(&self) -> Vec<Lane> {
        let bytes = self.padded();
        let (mut words, mut lanes) = (bytes[1 + LEGACY..].as_chunks().0.iter(), Vec::new());
        // The mask registers lie between the first two.
        for (skipped, registers, indices) in [(0, 0..16, 2..4), (8, 0..16, 4..8), (0, 16..32, 0..8)] {
            let places = registers.flat_map(|register| indices.clone().map(move |index| (register, index)));
            let lane =
                |((register, index), word): (_, &[u8; 8])| Lane { register, index, value: u64::from_le_bytes(*word) };
            lanes.extend(places.zip(words.by_ref().skip(skipped)).map(lane));
        }
        lanes
    }

    fn padded(&self) -> [u8; SIZE] {
        std::array::from_fn(|index| self.0.get(index).copied().unwrap_or(0))
    }
}
