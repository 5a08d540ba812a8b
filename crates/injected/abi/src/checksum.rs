//! The short checksums that replay compares at each event. They are part of the recording format.
//!
//! They find accidents, not forgeries, and use only instructions that every x86-64 processor has.

use crate::{Args, Memory, Shape, inputs};

#[derive(Clone, Copy, Debug, Default)]
pub struct Checksum(u64);

impl Checksum {
    pub fn word(&mut self, word: u64) {
        self.0 = (self.0.rotate_left(29) ^ word).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks::<8>();
        words.iter().for_each(|word| self.word(u64::from_le_bytes(*word)));
        if !rest.is_empty() {
            self.word(rest.iter().fold(1, |word, byte| word << 8 | u64::from(*byte)));
        }
    }

    /// Zero if nothing was added.
    pub fn finish(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// The checksum of what a finished call sent out of the program.
pub fn input_checksum(shape: &Shape, args: &Args, result: i64, memory: &impl Memory) -> u32 {
    let mut sum = Checksum::default();
    inputs(shape, args, result, memory, &mut |_, region| {
        memory.scan(region, &mut |piece| {
            sum.bytes(piece);
            true
        });
    });
    sum.finish()
}

/// The checksum of the registers at a call or a fault: the arguments, then rip, rsp, rbx, rbp and r12 to r15.
///
/// It is 14 bits, two bytes in the log. A divergence that one event misses, the next one finds.
pub fn register_checksum(args: &Args, others: &[u64; 8]) -> u32 {
    let mut sum = Checksum::default();
    args.iter().chain(others).for_each(|word| sum.word(*word));
    sum.finish() >> 18
}
