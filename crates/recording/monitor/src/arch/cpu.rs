//! The CPU that a recorded program is shown.

use std::cell::RefCell;
use std::collections::HashMap;

use cordon_log::schema::Header;
use cordon_sys::trace::cpu::cpuid;
use cordon_tracee::xsave_offsets;

use crate::{Error, Result};

const EAX: usize = 0;
const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;

/// One word of feature bits. A bit that is not listed is hidden: it may stand for a new source of nondeterminism, as
/// RDRAND, RDPID and RTM do, or for state that replay does not restore. The compacting forms of XSAVE are hidden
/// because what they write depends on what the CPU thinks is in use.
struct Word {
    leaf: u32,
    subleaf: u32,
    register: usize,
    /// Bits that change no instruction's result.
    hints: u32,
    /// Instructions that a CPU needs in order to replay a program that was shown them.
    features: &'static [(u32, &'static str)],
}

#[rustfmt::skip]
const WORDS: &[Word] = &[
    Word { leaf: 1, subleaf: 0, register: ECX, hints: 1 << 31, features: &[
        (0, "sse3"), (1, "pclmulqdq"), (9, "ssse3"), (12, "fma"), (13, "cx16"), (19, "sse4_1"), (20, "sse4_2"),
        (22, "movbe"), (23, "popcnt"), (25, "aes"), (26, "xsave"), (27, "osxsave"), (28, "avx"), (29, "f16c"),
    ] },
    Word { leaf: 7, subleaf: 0, register: EBX, hints: 1 << 9, features: &[
        (0, "fsgsbase"), (3, "bmi1"), (5, "avx2"), (8, "bmi2"), (16, "avx512f"), (17, "avx512dq"), (19, "adx"),
        (21, "avx512ifma"), (23, "clflushopt"), (24, "clwb"), (28, "avx512cd"), (29, "sha_ni"), (30, "avx512bw"),
        (31, "avx512vl"),
    ] },
    Word { leaf: 7, subleaf: 0, register: ECX, hints: 0, features: &[
        (1, "avx512vbmi"), (6, "avx512_vbmi2"), (8, "gfni"), (9, "vaes"), (10, "vpclmulqdq"), (11, "avx512_vnni"),
        (12, "avx512_bitalg"), (14, "avx512_vpopcntdq"),
    ] },
    Word { leaf: 7, subleaf: 0, register: EDX, hints: 1 << 4, features: &[(14, "serialize"), (23, "avx512_fp16")] },
    Word { leaf: 7, subleaf: 1, register: EAX, hints: 0, features: &[(4, "avx_vnni"), (5, "avx512_bf16")] },
    Word { leaf: 7, subleaf: 1, register: EDX, hints: 0, features: &[] },
    Word { leaf: 0xd, subleaf: 1, register: EAX, hints: 0, features: &[] },
    Word { leaf: 0x8000_0001, subleaf: 0, register: ECX, hints: 1 << 1 | 1 << 22, features: &[
        (0, "lahf_lm"), (5, "abm"), (6, "sse4a"), (8, "3dnowprefetch"),
    ] },
    Word { leaf: 0x8000_0008, subleaf: 0, register: EBX, hints: 0, features: &[] },
];

#[derive(Debug)]
pub struct CpuModel {
    baseline: bool,
    /// Results of `cpuid`, which is slow in a virtual machine, by leaf and subleaf.
    cache: RefCell<HashMap<(u32, u32), [u32; 4]>>,
}

impl CpuModel {
    /// This machine's CPU, less what cannot be recorded.
    pub fn native() -> Self {
        Self { baseline: false, cache: RefCell::default() }
    }

    /// A CPU with only the instructions that every x86-64 CPU has.
    pub fn baseline() -> Self {
        Self { baseline: true, ..Self::native() }
    }

    pub fn is_baseline(&self) -> bool {
        self.baseline
    }

    pub(super) fn cpuid(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let has_subleaves = matches!(leaf, 4 | 7 | 0xb | 0xd | 0xf..=0x24 | 0x8000_001d | 0x8000_0020 | 0x8000_0026);
        let subleaf = if has_subleaves { subleaf } else { 0 };
        let mut cache = self.cache.borrow_mut();
        if cache.len() > 4096 {
            cache.clear();
        }
        *cache.entry((leaf, subleaf)).or_insert_with(|| {
            let mut words = cpuid(leaf, subleaf);
            for word in WORDS.iter().filter(|word| (word.leaf, word.subleaf) == (leaf, subleaf)) {
                let features: u32 = word.features.iter().map(|(bit, _)| 1 << bit).sum();
                words[word.register] &= word.hints | if self.baseline { 0 } else { features };
            }
            // These fields say which core ran the instruction.
            match leaf {
                1 => words[EBX] &= 0x00ff_ffff,
                0xb | 0x1f => words[EDX] = 0,
                0x8000_001e => words = [0, words[EBX] & !0xff, words[ECX] & !0xff, 0],
                _ => {}
            }
            words
        })
    }

    /// XCR0: the XSAVE components that a program may use.
    pub(super) fn enabled_state(&self) -> u64 {
        let avx = if is_x86_feature_detected!("avx") { 0x04 } else { 0 };
        let avx512 = if is_x86_feature_detected!("avx512f") { 0xe0 } else { 0 };
        if self.baseline { 3 } else { 3 | avx | avx512 }
    }

    fn features(&self) -> Vec<String> {
        let mut names = Vec::new();
        for word in WORDS.iter().filter(|word| !word.features.is_empty()) {
            if word.leaf <= self.cpuid(word.leaf & 0x8000_0000, 0)[EAX] {
                let bits = self.cpuid(word.leaf, word.subleaf)[word.register];
                names
                    .extend(word.features.iter().filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, it)| it.to_string()));
            }
        }
        names
    }

    /// Notes in a header what replay will need.
    pub fn describe(&self, header: &mut Header) {
        header.features = self.features();
        if header.features.iter().any(|feature| feature == "xsave") {
            header.xsave_offsets = xsave_offsets().to_vec();
        }
    }

    /// Refuses a recording that this machine's CPU cannot replay.
    pub fn check(header: &Header) -> Result<()> {
        let here = if header.features.is_empty() { Vec::new() } else { Self::native().features() };
        let missing = header.features.iter().filter(|feature| !here.contains(feature));
        let mut missing: Vec<String> =
            missing.take(64).map(|it| format!("{:.32}", it.escape_default().to_string())).collect();
        let moved = |(theirs, ours): (&u32, u32)| *theirs != 0 && *theirs != ours;
        if missing.is_empty() && header.xsave_offsets.iter().zip(xsave_offsets()).any(moved) {
            missing.push("the same layout of XSAVE".into());
        }
        if missing.is_empty() { Ok(()) } else { Err(Error::CpuLacks(missing.join(", "))) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_feature_is_named() {
        let mut header = Header::default();
        CpuModel::native().describe(&mut header);
        CpuModel::check(&header).unwrap();
        header.features.push("avx2048".into());
        assert!(CpuModel::check(&header).unwrap_err().to_string().contains(": avx2048\n"));
    }

    #[test]
    fn the_baseline_needs_nothing() {
        let mut header = Header::default();
        CpuModel::baseline().describe(&mut header);
        assert_eq!(header, Header::default());
    }
}
