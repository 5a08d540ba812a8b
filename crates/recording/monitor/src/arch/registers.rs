//! A task's general registers, by the parts that they play.

use cordon_abi::command::arch_prctl::{ARCH_GET_FS, ARCH_GET_GS, ARCH_SET_FS, ARCH_SET_GS};
use cordon_abi::errno;
use cordon_tracee::Register::{Cs, Flags, FsBase, GsBase, OrigRax, Rax, Rcx, Rip, Rsp};
use cordon_tracee::{Register, Registers};

/// The length of the `syscall` instruction.
pub const SYSCALL_BYTES: u64 = 2;

/// Sets of registers, as [`Registers::select`] takes them. orig_rax is in none, since a program cannot see it.
pub const ALL_REGISTERS: u32 = (1 << (size_of::<Registers>() / 8)) - 1 - (1 << OrigRax as u32);
pub const IP_REGISTER: u32 = 1 << Rip as u32;
pub const SEGMENT_BASES: u32 = 1 << FsBase as u32 | 1 << GsBase as u32;

/// What [`RegistersExt::mark`] leaves in orig_rax. To the kernel, which reads only the low half, it says "in no
/// syscall".
const MARK: u64 = 0xc0d0_ffff_ffff;

/// Whether `arch_prctl` with this command changes the [`SEGMENT_BASES`].
pub fn sets_segment_base(command: u32) -> bool {
    matches!(command, ARCH_SET_FS | ARCH_SET_GS)
}

/// Operations on the registers of a stopped task. Changes reach the task when it is resumed.
pub trait RegistersExt {
    fn is_64_bit(&self) -> bool;
    fn ip(&self) -> u64;
    fn set_ip(&mut self, address: u64);
    fn sp(&self) -> u64;
    fn set_sp(&mut self, address: u64);
    fn set_thread_pointer(&mut self, address: u64);
    /// Sets what a syscall returns.
    fn set_result(&mut self, result: i64);

    /// Whether the task entered the kernel by a syscall, and has run no instruction since.
    fn is_in_syscall(&self) -> bool;
    /// Makes the kernel neither start nor restart the syscall that the task is in.
    fn cancel_syscall(&mut self);
    /// At a syscall's entry, takes the task back to before its instruction. This does not cancel the syscall.
    fn rewind_syscall(&mut self);
    /// Has the task make a syscall next, by the instruction at `address`.
    fn aim_at_syscall(&mut self, address: u64, number: u32);
    /// At a syscall's entry, has the kernel make this one instead.
    fn replace_syscall(&mut self, number: u32, args: &[u64]);
    /// The number of the syscall that the task is about to make, if it stands before the instruction.
    fn next_syscall_number(&self) -> u32;
    /// Takes a task that stands before a syscall's instruction past it, as if that had returned `result`.
    fn skip_syscall(&mut self, result: i64);
    /// Takes a task that stands at the agent's entry to the `syscall` instruction that the agent would decline to.
    fn skip_agent(&mut self);

    /// Cancels any syscall, and leaves a mark that is lost when the task next enters the kernel. So a task that still
    /// has the mark at a later stop has run no instruction.
    fn mark(&mut self);
    fn is_marked(&self) -> bool;

    /// Whether a hardware breakpoint at the next instruction is suppressed. A fault sets this too, and the CPU clears
    /// it once the instruction has run.
    fn has_resume_flag(&self) -> bool;
    fn set_resume_flag(&mut self, is_set: bool);

    /// Does the work of `arch_prctl` on the segment bases. Returns the word to store at `address`, if there is one.
    fn arch_prctl(&mut self, command: u32, address: u64) -> Option<u64>;
    /// Whether a program would go on in the same way from both.
    fn is_equivalent(&self, other: &Self) -> bool;
}

impl RegistersExt for Registers {
    fn is_64_bit(&self) -> bool {
        self[Cs] == Self::LONG_MODE
    }

    fn ip(&self) -> u64 {
        self[Rip]
    }

    fn set_ip(&mut self, address: u64) {
        self[Rip] = address;
    }

    fn sp(&self) -> u64 {
        self[Rsp]
    }

    fn set_sp(&mut self, address: u64) {
        self[Rsp] = address;
    }

    fn set_thread_pointer(&mut self, address: u64) {
        self[FsBase] = address;
    }

    fn set_result(&mut self, result: i64) {
        self[Rax] = result as u64;
    }

    fn is_in_syscall(&self) -> bool {
        self.syscall_number() as i32 >= 0
    }

    fn cancel_syscall(&mut self) {
        self[OrigRax] = !0;
    }

    fn rewind_syscall(&mut self) {
        self[Rax] = self[OrigRax];
        self[Rip] = self[Rip].wrapping_sub(SYSCALL_BYTES);
    }

    fn aim_at_syscall(&mut self, address: u64, number: u32) {
        (self[Rip], self[Rax]) = (address, number.into());
        self.cancel_syscall();
    }

    fn replace_syscall(&mut self, number: u32, args: &[u64]) {
        (self[OrigRax], self[Rax]) = (number.into(), errno::result(errno::ENOSYS) as u64);
        self.set_args(args);
    }

    fn next_syscall_number(&self) -> u32 {
        self[Rax] as u32
    }

    fn skip_syscall(&mut self, result: i64) {
        self[Rax] = result as u64;
        self[Rip] = self[Rip].wrapping_add(SYSCALL_BYTES);
    }

    fn skip_agent(&mut self) {
        self[Rcx] = self[Rcx].wrapping_sub(SYSCALL_BYTES);
        self[Rip] = self[Rcx];
    }

    fn mark(&mut self) {
        self[OrigRax] = MARK;
    }

    fn is_marked(&self) -> bool {
        self[OrigRax] == MARK
    }

    fn has_resume_flag(&self) -> bool {
        self[Flags] & Self::RESUME_FLAG != 0
    }

    fn set_resume_flag(&mut self, is_set: bool) {
        self[Flags] = if is_set { self[Flags] | Self::RESUME_FLAG } else { self[Flags] & !Self::RESUME_FLAG };
    }

    fn arch_prctl(&mut self, command: u32, address: u64) -> Option<u64> {
        match command {
            ARCH_SET_FS => self[FsBase] = address,
            ARCH_SET_GS => self[GsBase] = address,
            ARCH_GET_FS => return Some(self[FsBase]),
            ARCH_GET_GS => return Some(self[GsBase]),
            _ => {}
        }
        None
    }

    fn is_equivalent(&self, other: &Self) -> bool {
        /// Carry, zero, sign, direction and overflow. The others are the tracer's, or often undefined.
        const FLAGS: u64 = 0xcc1;
        let mut compared = Register::INTEGER.into_iter().chain([Rip, FsBase, GsBase]);
        compared.all(|it| self[it] == other[it]) && (self[Flags] ^ other[Flags]) & FLAGS == 0
    }
}
