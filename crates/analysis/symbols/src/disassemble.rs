//! Instructions as text.

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter};

/// The instruction at the start of `code`, which is at `address`, as gdb and objdump write it.
pub fn instruction_text(code: &[u8], address: u64) -> Option<String> {
    let instruction = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
    let (mut formatter, mut text) = (GasFormatter::new(), String::new());
    formatter.options_mut().set_uppercase_hex(false);
    formatter.options_mut().set_branch_leading_zeros(false);
    formatter.format(&instruction, &mut text);
    (!instruction.is_invalid()).then_some(text)
}
