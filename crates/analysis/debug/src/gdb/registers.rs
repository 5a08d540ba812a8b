//! Registers as gdb lays them out for Linux on x86-64, when it is told no more than that.

use cordon_tracee::Register::*;
use cordon_tracee::{Extended, Registers};
use gdbstub::arch::Arch;
use zerocopy::FromBytes;

/// What `fxsave` stores.
#[derive(FromBytes)]
#[repr(C)]
struct Fxsave {
    control: u16,
    status: u16,
    /// A bit for each x87 register that is in use.
    tags: u8,
    _reserved: u8,
    opcode: u16,
    /// The low and the high half of each address.
    instruction: [u32; 2],
    operand: [u32; 2],
    mxcsr: u32,
    _mxcsr_mask: u32,
    /// Each takes the first ten bytes of its slot.
    x87: [[u8; 16]; 8],
    xmm: [[u8; 16]; 16],
    _unused: [u8; 96],
}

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
        let area: Fxsave = zerocopy::transmute!(extended.fxsave());
        let integers = [Rax, Rbx, Rcx, Rdx, Rsi, Rdi, Rbp, Rsp, R8, R9, R10, R11, R12, R13, R14, R15, Rip];
        let mut bytes = Vec::from_iter(integers.iter().flat_map(|it| general[*it].to_le_bytes()));
        bytes.extend([Flags, Cs, Ss, Ds, Es, Fs, Gs].iter().flat_map(|it| (general[*it] as u32).to_le_bytes()));
        bytes.extend(area.x87.iter().flat_map(|slot| &slot[..10]));
        // `fxsave` has one bit for each x87 register where gdb has two, of which 3 means empty.
        let tags = (0..8).filter(|index| area.tags >> index & 1 == 0).map(|index| 3 << (2 * index)).sum();
        let Fxsave { instruction, operand, .. } = area;
        let control: [u32; 8] = [
            area.control.into(),
            area.status.into(),
            tags,
            instruction[1],
            instruction[0],
            operand[1],
            operand[0],
            area.opcode.into(),
        ];
        bytes.extend(control.iter().flat_map(|word| word.to_le_bytes()));
        bytes.extend(area.xmm.as_flattened());
        bytes.extend(area.mxcsr.to_le_bytes());
        bytes.extend([!0, general[FsBase], general[GsBase]].iter().flat_map(|word| word.to_le_bytes()));
        Self { rip: general[Rip], bytes }
    }
}

impl gdbstub::arch::Registers for Packed {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        self.rip
    }

    fn gdb_serialize(&self, mut write_byte: impl FnMut(Option<u8>)) {
        for byte in &self.bytes {
            write_byte(Some(*byte));
        }
    }

    /// They are never written, so they need not be understood.
    fn gdb_deserialize(&mut self, _: &[u8]) -> Result<(), ()> {
        Ok(())
    }
}
