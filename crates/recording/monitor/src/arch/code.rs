//! Reading and rewriting machine code. Nothing here changes a process.

use cordon_tracee::Register::{FsBase, GsBase};
use cordon_tracee::{Memory, Register, Registers};
use iced_x86::{Code, Decoder, DecoderOptions, Encoder, FlowControl, Instruction, Mnemonic};

/// The length of the longest instruction.
pub const LONGEST: usize = 15;
/// The length of `jmp rel32`.
pub const JUMP: usize = 5;

/// The instructions of `code`, which is at `address`, up to the first that is not valid.
pub fn instructions(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().take_while(|it| !it.is_invalid())
}

/// Whether a single step leaves no trace and finishes the instruction. One would show the trap flag to `pushf`,
/// lose it to `popf`, and take `rep` only one round further.
pub fn can_step(instruction: &Instruction) -> bool {
    let repeats =
        instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix());
    !repeats && !matches!(instruction.mnemonic(), Mnemonic::Pushf | Mnemonic::Pushfq | Mnemonic::Popf | Mnemonic::Popfq)
}

/// Whether the instruction ends in a stop of its own.
pub(super) fn enters_kernel(instruction: &Instruction) -> bool {
    matches!(instruction.flow_control(), FlowControl::Interrupt | FlowControl::Exception)
        || matches!(instruction.code(), Code::Syscall | Code::Sysenter | Code::Rdtsc | Code::Rdtscp)
}

/// How a task can be taken past its next instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stepping {
    SingleStep,
    /// It must run to a breakpoint at this address.
    RunTo(u64),
    /// The instruction enters the kernel or is invalid, so the task will stop by itself.
    Stops,
}

/// For the first instruction of `code`, which is at `address`.
pub fn stepping(code: &[u8], address: u64) -> Stepping {
    match instructions(code, address).next() {
        Some(instruction) if enters_kernel(&instruction) => Stepping::Stops,
        Some(instruction) if can_step(&instruction) => Stepping::SingleStep,
        Some(instruction) => Stepping::RunTo(instruction.next_ip()),
        None => Stepping::Stops,
    }
}

/// Whether the bytes before `address` could be a call, so that it may be a return address.
pub fn follows_call(address: u64, memory: &Memory) -> bool {
    const LENGTHS_OF_CALLS: std::ops::RangeInclusive<usize> = 2..=7;
    // Each is read by itself, since the call may be at the very start of a mapping.
    LENGTHS_OF_CALLS.into_iter().any(|length| {
        let code = memory.code(address.wrapping_sub(length as u64), length);
        instructions(&code, 0)
            .next()
            .is_some_and(|it| it.len() == length && (it.is_call_near() || it.is_call_near_indirect()))
    })
}

/// Enough code for any [`jump_window`].
pub const JUMP_WINDOW_BYTES: usize = JUMP - 1 + LONGEST;

/// The instructions at the start of `code` that a jump would overwrite, if they can all be moved.
pub fn jump_window(code: &[u8], address: u64) -> Option<Vec<Instruction>> {
    let covered: Vec<_> = instructions(code, address).take_while(|it| it.ip() - address < JUMP as u64).collect();
    let movable = |it: &Instruction| {
        use FlowControl::{ConditionalBranch, IndirectBranch, Next, Return, UnconditionalBranch};
        // A moved call would push another address, and `loop` has no long form.
        matches!(it.flow_control(), Next | ConditionalBranch | UnconditionalBranch | IndirectBranch | Return)
            && !(it.is_loop() || it.is_loopcc() || it.is_jcx_short())
    };
    (covered.last()?.next_ip() - address >= JUMP as u64 && covered.iter().all(movable)).then_some(covered)
}

/// What a register adds to an address. `None` for a vector of indices.
pub(super) fn register_value(register: iced_x86::Register, registers: &Registers) -> Option<u64> {
    match register {
        iced_x86::Register::FS => Some(registers[FsBase]),
        iced_x86::Register::GS => Some(registers[GsBase]),
        _ if register.is_segment_register() => Some(0),
        _ => register.is_gpr().then(|| registers[Register::INTEGER[register.full_register().number()]]),
    }
}

/// Code that is being put together for a known address.
#[derive(Debug)]
pub struct Assembly {
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl Assembly {
    pub fn at(start: u64) -> Self {
        Self { start, bytes: Vec::new() }
    }

    pub fn here(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    pub fn emit(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend(bytes);
        self
    }

    /// An instruction that ends in a 32-bit distance to `target`, which must be within reach.
    pub fn relative(&mut self, opcode: &[u8], target: u64) -> &mut Self {
        let distance = target.wrapping_sub(self.here() + opcode.len() as u64 + 4);
        self.emit(opcode).emit(&(distance as u32).to_le_bytes())
    }

    pub fn jump(&mut self, target: u64) -> &mut Self {
        self.relative(&[0xe9], target)
    }

    /// An instruction from elsewhere, with the same targets. `None` if they are out of reach.
    pub fn moved(&mut self, mut instruction: Instruction) -> Option<&mut Self> {
        instruction.as_near_branch();
        let mut encoder = Encoder::new(64);
        encoder.encode(&instruction, self.here()).ok()?;
        Some(self.emit(&encoder.take_buffer()))
    }
}
