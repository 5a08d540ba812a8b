//! The general registers.

use std::ops::{Index, IndexMut};

use cordon_abi::errno::{self, ERESTART_RESTARTBLOCK};
use cordon_abi::{Args, nr, register_checksum};
use cordon_sys::trace::ptrace::General;

/// The words of `struct user_regs_struct`, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Register {
    R15, R14, R13, R12, Rbp, Rbx, R11, R10, R9, R8, Rax, Rcx, Rdx, Rsi, Rdi,
    /// The number of the call by which the task entered the kernel, or -1.
    OrigRax,
    Rip, Cs, Flags, Rsp, Ss, FsBase, GsBase, Ds, Es, Fs, Gs,
}
use Register::*;

impl Register {
    /// In the order of their numbers in instructions.
    pub const INTEGER: [Self; 16] = [Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11, R12, R13, R14, R15];
    const ARGUMENTS: [Self; 6] = [Rdi, Rsi, Rdx, R10, R8, R9];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers(pub General);

impl Registers {
    /// The flag that keeps a hardware breakpoint from firing at the next instruction.
    pub const RESUME_FLAG: u64 = 1 << 16;
    /// The code segment of 64-bit programs.
    pub const LONG_MODE: u64 = 0x33;

    pub fn args(&self) -> Args {
        Register::ARGUMENTS.map(|register| self[register])
    }

    pub fn set_args(&mut self, args: &[u64]) {
        for (register, arg) in Register::ARGUMENTS.into_iter().zip(args) {
            self[register] = *arg;
        }
    }

    /// Returns the number of the task's syscall. The kernel looks only at the low half of the register.
    pub fn syscall_number(&self) -> u32 {
        self[OrigRax] as u32
    }

    pub fn result(&self) -> i64 {
        self[Rax] as i64
    }

    /// Whether the task is on its way out of a call that the kernel is to make again, unless a handler runs.
    pub fn is_restarting(&self) -> bool {
        self.syscall_number() as i32 >= 0 && errno::restarts(self.result())
    }

    /// Ends a call as the kernel does when no handler runs: one that was interrupted is made again.
    pub fn return_from(&mut self, number: u32, result: i64) {
        self[Rax] = result as u64;
        if errno::restarts(result) {
            self[Rip] = self[Rip].wrapping_sub(2);
            self[Rax] =
                if result == errno::result(ERESTART_RESTARTBLOCK) { nr::restart_syscall } else { number }.into();
        }
    }

    pub fn checksum(&self) -> u32 {
        register_checksum(&self.args(), &[Rip, Rsp, Rbx, Rbp, R12, R13, R14, R15].map(|register| self[register]))
    }

    /// A bit for each register that differs from `other`'s, as far as a program can tell.
    pub fn differences(&self, other: &Self) -> u32 {
        let differ = |index: &usize| self.0[*index] != other.0[*index] && *index != OrigRax as usize;
        (0..self.0.len()).filter(differ).map(|index| 1 << index).sum()
    }

    /// The values of the registers that have a bit in `which`.
    pub fn select(&self, which: u32) -> Vec<u64> {
        (0..self.0.len()).filter(|index| which >> index & 1 == 1).map(|index| self.0[index]).collect()
    }

    /// The reverse of [`Registers::select`].
    pub fn update(&mut self, which: u32, values: &[u64]) {
        let chosen = self.0.iter_mut().enumerate().filter(|(index, _)| which >> index & 1 == 1);
        for ((_, register), value) in chosen.zip(values) {
            *register = *value;
        }
    }
}

impl Index<Register> for Registers {
    type Output = u64;

    fn index(&self, register: Register) -> &u64 {
        &self.0[register as usize]
    }
}

impl IndexMut<Register> for Registers {
    fn index_mut(&mut self, register: Register) -> &mut u64 {
        &mut self.0[register as usize]
    }
}
