//! The code that replay puts in the way of a landmark's instruction.
//!
//! It compares state with the landmark, the most telling first, and traps if all of that matches. Otherwise it runs the
//! overwritten instructions and goes back. It touches neither the flags nor the stack: a comparison is a subtraction by
//! `lea`, and then `jrcxz`.

use cordon_abi::PAGE;
use cordon_log::schema::Landmark;
use cordon_tracee::{Extended, Lane, Register, Registers};
use iced_x86::{Code, Instruction, MemoryOperand};

use crate::arch::Assembly;

/// The code, then a page of data: a store near running code would flush the pipeline.
pub const CODE_BYTES: u64 = 2 * PAGE;
pub const BYTES: u64 = CODE_BYTES + PAGE;
pub const MOST_PAGES: usize = 16;
pub const MOST_LANES: usize = 4;
const MOST_WORDS: usize = 64;

const RAX: u8 = 0;
const RCX: u8 = 1;
const RDX: u8 = 2;
const LOAD: u8 = 0x8b;
const STORE: u8 = 0x89;

#[derive(Debug)]
pub struct Trampoline {
    pub code: Assembly,
    pub entry: u64,
    /// The address after the `int3` that a match reaches, with the registers as they were at the entry.
    pub matched: u64,
    /// The old and the new address of each overwritten instruction.
    pub moved: Vec<(u64, u64)>,
}

/// What a trampoline compares besides the registers.
#[derive(Debug, Default)]
pub struct Probes {
    /// Addresses and values.
    pub words: Vec<(u64, u64)>,
    /// Addresses and checksums.
    pub pages: Vec<(u64, u32)>,
    pub lanes: Vec<Lane>,
}

impl Trampoline {
    /// At `base`. `None` if an instruction's target is out of reach from there.
    pub fn new(base: u64, landmark: &Landmark, window: &[Instruction], probes: &Probes) -> Option<Self> {
        let mut moved = Vec::new();
        let trampoline = Self::leaving_by(base, landmark, probes, |code| {
            for instruction in window {
                moved.push((instruction.ip(), code.here()));
                code.moved(*instruction)?;
            }
            Some(code.jump(window.last()?.next_ip()))
        });
        Some(Self { moved, ..trampoline? })
    }

    /// One that overwrites nothing. `way_out` adds the code that runs when something differs.
    pub fn leaving_by(
        base: u64,
        landmark: &Landmark,
        probes: &Probes,
        way_out: impl FnOnce(&mut Assembly) -> Option<&mut Assembly>,
    ) -> Option<Self> {
        let mut builder = Builder { code: Assembly::at(base), data: base + CODE_BYTES, miss: base };

        // The way out comes first, so that every jump to it is backward. Only the later comparisons need rax and rdx.
        builder.transfer(LOAD, RAX).transfer(LOAD, RDX);
        let quick_miss = builder.code.here();
        builder.transfer(LOAD, RCX);
        way_out(&mut builder.code)?;

        let entry = builder.code.here();
        let mut registers = Registers::default();
        registers.update(!0, &landmark.general);
        let numbered = (0..).zip(Register::INTEGER);
        let (changing, steady): (Vec<_>, Vec<_>) =
            numbered.partition(|(_, it)| landmark.changing >> *it as u32 & 1 == 1);
        builder.miss = quick_miss;
        builder.transfer(STORE, RCX);
        for (number, register) in changing {
            builder.expect_register(number, registers[register]);
        }
        for lane in probes.lanes.iter().take(MOST_LANES) {
            builder.expect_lane(lane)?;
        }
        for &(address, value) in probes.words.iter().take(MOST_WORDS) {
            builder.constant(RCX, address).code.emit(&[0x48, 0x8b, 0x09]); // mov rcx, [rcx]
            builder.expect_rcx(value);
        }
        for (number, register) in steady {
            builder.expect_register(number, registers[register]);
        }

        builder.miss = base;
        builder.transfer(STORE, RAX).transfer(STORE, RDX);
        let area = builder.data + 64;
        builder.code.relative(&[0x0f, 0xae, 0x05], area); // fxsave [area]
        for (offset, value) in Extended(landmark.extended.clone()).fxsave_words() {
            builder.code.relative(&[0x48, LOAD, 0x0d], area + offset); // mov rcx, [area + offset]
            builder.expect_rcx(value);
        }
        for (address, checksum) in probes.pages.iter().take(MOST_PAGES) {
            builder.expect_page(*address, *checksum);
        }
        builder.transfer(LOAD, RAX).transfer(LOAD, RCX).transfer(LOAD, RDX).code.emit(&[0xcc]);
        Some(Self { entry, matched: builder.code.here(), moved: Vec::new(), code: builder.code })
    }
}

struct Builder {
    code: Assembly,
    /// Where rax, rcx and rdx are kept.
    data: u64,
    miss: u64,
}

impl Builder {
    /// Loads or stores a register's saved value.
    fn transfer(&mut self, opcode: u8, register: u8) -> &mut Self {
        self.code.relative(&[0x48, opcode, register << 3 | 5], self.data + 8 * u64::from(register));
        self
    }

    fn constant(&mut self, register: u8, value: u64) -> &mut Self {
        self.code.emit(&[0x48, 0xb8 + register]).emit(&value.to_le_bytes());
        self
    }

    fn miss_unless_rcx_is_zero(&mut self) {
        self.code.emit(&[0xe3, 5]).jump(self.miss);
    }

    fn expect_register(&mut self, number: u8, value: u64) {
        if number == RCX {
            self.transfer(LOAD, RCX).expect_rcx(value);
        } else {
            // lea rcx, [register + rcx + 0]
            self.constant(RCX, value.wrapping_neg()).code.emit(&[0x48 | number >> 3, 0x8d, 0x4c, 0x08 | number & 7, 0]);
            self.miss_unless_rcx_is_zero();
        }
    }

    /// Subtracts the value a half at a time, with no other register.
    fn expect_rcx(&mut self, value: u64) {
        let subtract = |code: &mut Assembly, half: u32| {
            code.emit(&[0x8d, 0x89]).emit(&half.wrapping_neg().to_le_bytes()); // lea ecx, [rcx - half]
        };
        let spill = self.data + 32;
        self.code.relative(&[0x48, STORE, 0x0d], spill);
        subtract(&mut self.code, value as u32);
        self.miss_unless_rcx_is_zero();
        self.code.relative(&[LOAD, 0x0d], spill + 4);
        subtract(&mut self.code, (value >> 32) as u32);
        self.miss_unless_rcx_is_zero();
    }

    fn expect_lane(&mut self, &Lane { register, index, value }: &Lane) -> Option<()> {
        let (store, first) = match (register, index) {
            (..16, ..4) => (Code::VEX_Vmovdqu_ymmm256_ymm, iced_x86::Register::YMM0),
            _ => (Code::EVEX_Vmovdqu64_zmmm512_k1z_zmm, iced_x86::Register::ZMM0),
        };
        let area = self.data + 64;
        let place = MemoryOperand::with_base_displ(iced_x86::Register::RIP, area as i64);
        self.code.moved(Instruction::with2(store, place, first + u32::from(register)).ok()?)?;
        self.code.relative(&[0x48, LOAD, 0x0d], area + 8 * u64::from(index)); // mov rcx, [area + 8 * index]
        self.expect_rcx(value);
        Some(())
    }

    fn expect_page(&mut self, address: u64, checksum: u32) {
        self.constant(RDX, address.wrapping_add(PAGE)).constant(RCX, PAGE.wrapping_neg()).constant(RAX, 0xffff_ffff);
        self.code
            .emit(&[0xf2, 0x48, 0x0f, 0x38, 0xf1, 0x04, 0x0a]) // again: crc32 rax, qword [rdx + rcx]
            .emit(&[0x48, 0x8d, 0x49, 0x08]) // lea rcx, [rcx + 8]
            .emit(&[0xe3, 0x02, 0xeb, 0xf1]) // jrcxz done; jmp again
            .emit(&[0x89, 0xc1]); // done: mov ecx, eax
        self.expect_rcx((!checksum).into());
    }
}
