//! Registers as gdb lays them out for Linux on x86-64, when it is told no more than that.

use cordon_tracee::Register::*;
use cordon_tracee::{Extended, Registers};
use gdbstub::arch::Arch;

pub enum Linux {}

impl Arch for Linux {
    type Usize = u64;
    type Registers = Packed;
    type BreakpointKind = usize;
    type RegId = ();

    fn target_description_xml() -> Option<&'static str> {
        Some(r#"<target version="1.0"><architecture>i386:x86-64</architecture><osabi>GNU/Linux</osabi></target>"#)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Packed {
    rip: u64,
    bytes: Vec<u8>,
}

impl Packed {
    pub fn new(general: &Registers, extended: &Extended) -> Self {
        let area = extended.fxsave();
        let field =
            |at: usize, size: usize| area[at..at + size].iter().rev().fold(0, |n, byte| n << 8 | u32::from(*byte));
        let integers = [Rax, Rbx, Rcx, Rdx, Rsi, Rdi, Rbp, Rsp, R8, R9, R10, R11, R12, R13, R14, R15, Rip];
        let mut bytes = Vec::from_iter(integers.iter().flat_map(|it| general[*it].to_le_bytes()));
        bytes.extend([Flags, Cs, Ss, Ds, Es, Fs, Gs].iter().flat_map(|it| (general[*it] as u32).to_le_bytes()));
        bytes.extend(area[32..160].chunks(16).flat_map(|slot| &slot[..10]));
        // `fxsave` has one bit for each x87 register where gdb has two, of which 3 means empty.
        let tags = (0..8).filter(|index| area[4] >> index & 1 == 0).map(|index| 3 << (2 * index)).sum();
        let control =
            [field(0, 2), field(2, 2), tags, field(12, 4), field(8, 4), field(20, 4), field(16, 4), field(6, 2)];
        bytes.extend(control.iter().flat_map(|word| word.to_le_bytes()));
        bytes.extend(area[160..416].iter().chain(&area[24..28]));
        bytes.extend([!0, general[FsBase], general[GsBase]].iter().flat_map(|word| word.to_le_bytes()));
        Self { rip: general[Rip], bytes }
    }
}

impl gdbstub::arch::Registers for Packed {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        self.rip
    }

    fn gdb_serialize(&self, write_byte: impl FnMut(Option<u8>)) {
        self.bytes.iter().copied().map(Some).for_each(write_byte);
    }

    /// They are never written, so they need not be understood.
    fn gdb_deserialize(&mut self, _: &[u8]) -> Result<(), ()> {
        Ok(())
    }
}
