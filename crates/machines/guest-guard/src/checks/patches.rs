//! What the kernel itself writes into its code.

use std::ops::Range;

use cordon_introspect::{Site, SiteKind};

/// Every patch passes through a state in which this is its first byte, and the rest is never run.
const TRAP: u8 = 0xcc;
const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const SHORT_JUMP: u8 = 0xeb;
const NOP: [u8; 5] = [0x0f, 0x1f, 0x44, 0, 0];
const SHORT_NOP: [u8; 2] = [0x66, 0x90];
const RETURN: [u8; 5] = [0xc3, TRAP, TRAP, TRAP, TRAP];
const RETURN_ZERO: [u8; 5] = [0x2e, 0x2e, 0x2e, 0x31, 0xc0];

pub const LONGEST: usize = 5;

/// Where patches may lead at present.
pub struct Targets {
    /// The code of the kernel and of its listed modules.
    pub code: Vec<Range<u64>>,
    pub tracers: Vec<u64>,
    pub probes: Vec<u64>,
}

/// Returns the length of the instruction at a site, which begins with `first`. Patches never change it.
pub fn length(site: &Site, first: u8) -> usize {
    let is_short = matches!(site.kind, SiteKind::Branch(_)) && [SHORT_JUMP, SHORT_NOP[0]].contains(&first);
    if is_short { SHORT_NOP.len() } else { LONGEST }
}

impl Targets {
    /// Whether the kernel could have put `instruction` at `site`.
    pub fn allow(&self, site: &Site, instruction: &[u8]) -> bool {
        let next = site.address.wrapping_add(instruction.len() as u64);
        let (opcode, target) = match *instruction {
            [TRAP, ..] => return true,
            [opcode, distance] => (opcode, next.wrapping_add_signed((distance as i8).into())),
            [opcode, a, b, c, d] => (opcode, next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())),
            _ => return false,
        };
        let is_tracer = || self.tracers.contains(&target);
        match site.kind {
            _ if instruction == NOP || instruction == SHORT_NOP => true,
            SiteKind::Branch(own) => {
                target == own && opcode == if instruction.len() == LONGEST { JUMP } else { SHORT_JUMP }
            }
            SiteKind::Call if instruction == RETURN || instruction == RETURN_ZERO => true,
            SiteKind::Call => {
                [CALL, JUMP].contains(&opcode) && (self.code.iter().any(|code| code.contains(&target)) || is_tracer())
            }
            SiteKind::Trace => opcode == CALL && is_tracer(),
        }
    }

    /// The kprobe that accounts for a changed byte. `byte_at` gives the code as it is.
    pub fn probe_over(&self, address: u64, byte_at: impl Fn(u64) -> Option<u8>) -> Option<u64> {
        let covers = |probe: &u64| address.wrapping_sub(*probe) < LONGEST as u64;
        self.probes.iter().copied().filter(covers).find(|probe| matches!(byte_at(*probe), Some(TRAP | JUMP)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(kind: SiteKind, instruction: &[u8]) -> bool {
        let targets = Targets { code: vec![0x1000..0x2000, 0x4000..0x5000], tracers: vec![0x9005], probes: Vec::new() };
        targets.allow(&Site { address: 0x1000, kind }, instruction)
    }

    #[test]
    fn a_branch_goes_only_to_its_own_target() {
        let branch = SiteKind::Branch(0x1015);
        assert!(allows(branch, &[JUMP, 0x10, 0, 0, 0]) && allows(branch, &[SHORT_JUMP, 0x13]) && allows(branch, &NOP));
        assert!(!allows(branch, &[JUMP, 0x11, 0, 0, 0]) && !allows(branch, &[CALL, 0x10, 0, 0, 0]));
        assert!(!allows(branch, &RETURN));
    }

    #[test]
    fn a_call_goes_only_to_known_code_and_a_traced_function_only_to_a_tracer() {
        let [to_code, to_tracer, elsewhere] = [0x30, 0x80, 0x70].map(|page| [CALL, 0, page, 0, 0]);
        assert_eq!([to_code, to_tracer, elsewhere].map(|it| allows(SiteKind::Call, &it)), [true, true, false]);
        assert_eq!([to_code, to_tracer, elsewhere].map(|it| allows(SiteKind::Trace, &it)), [false, true, false]);
        assert!(!allows(SiteKind::Trace, &[JUMP, 0, 0x80, 0, 0]));
    }
}
