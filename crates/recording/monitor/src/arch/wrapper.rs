//! Wrapping a function that fills a buffer, so that it makes a syscall on that buffer before it returns.

use iced_x86::{FlowControl, Instruction};

use super::Assembly;
use super::call_site::Patch;

/// `push` of each register that holds one of a function's first four arguments: rdi, rsi, rdx and rcx.
const PUSH_ARGUMENT: [u8; 4] = [0x57, 0x56, 0x52, 0x51];

/// A wrapper makes the syscall `number(buffer, length, tag)` if its function has returned a positive `int`.
#[derive(Clone, Copy, Debug)]
pub struct Wrapper {
    /// The index of the function's argument that is the buffer, at most 2. The next is its length, which counts as 32
    /// bits. The function may have up to seven arguments.
    pub buffer: usize,
    pub number: u32,
    pub tag: u32,
}

impl Wrapper {
    /// For the function whose [`jump_window`](super::jump_window) is `window`, with the wrapper at `stub`. Returns
    /// `None` if that is out of reach of something that the window refers to, or the function may end in the window.
    pub fn at(self, window: &[Instruction], stub: u64) -> Option<Patch> {
        let (last, others) = window.split_last()?;
        let goes_on =
            |it: &Instruction| matches!(it.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
        let replaced = others.iter().all(goes_on).then(|| window[0].ip()..last.next_ip())?;
        let mut after = Assembly::at(0);
        // pop rdx; pop rdi; pop rsi; test eax, eax; jg +1; ret
        after.emit(&[0x5a, 0x5f, 0x5e, 0x85, 0xc0, 0x7f, 0x01, 0xc3]);
        // push rax; mov esi, esi; mov edx, tag; mov eax, number; syscall; pop rax; ret
        after.emit(&[0x50, 0x89, 0xf6, 0xba]).emit(&self.tag.to_le_bytes());
        after.emit(&[0xb8]).emit(&self.number.to_le_bytes()).emit(&[0x0f, 0x05, 0x58, 0xc3]);

        let mut code = Assembly::at(stub);
        // push length; push buffer; push qword [rsp + 24], the seventh argument, which also aligns the stack
        code.emit(&[PUSH_ARGUMENT[self.buffer + 1], PUSH_ARGUMENT[self.buffer], 0xff, 0x74, 0x24, 0x18]);
        // call the function, whose start follows what comes after it
        code.emit(&[0xe8]).emit(&(after.bytes.len() as u32).to_le_bytes()).emit(&after.bytes);
        for instruction in window {
            code.moved(*instruction)?;
        }
        code.jump(replaced.end);
        Some(Patch::new(replaced, code, None))
    }
}
