//! Reading and rewriting machine code. Nothing here touches a process.

pub mod call_site;
pub mod chance;
pub mod functions;
pub mod xsave;

use iced_x86::{Decoder, DecoderOptions, Encoder, Instruction, Mnemonic};

/// The length of the longest instruction.
pub const LONGEST: usize = 15;
/// The length of `jmp rel32`.
pub const JUMP: usize = 5;

/// The instructions of `code`, which is at `address`, up to the first that is not valid.
pub fn instructions(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().take_while(|it| !it.is_invalid())
}

/// A step would show the trap flag to `pushf`, lose it to `popf`, and take `rep` only one round further.
pub fn can_step(instruction: &Instruction) -> bool {
    let repeats =
        instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix());
    !repeats && !matches!(instruction.mnemonic(), Mnemonic::Pushf | Mnemonic::Pushfq | Mnemonic::Popf | Mnemonic::Popfq)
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
