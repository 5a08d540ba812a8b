//! What the monitor and the agent agree on: where things are in the program's memory, and the ring's format.
//!
//! A recording stores the agent that it ran with, so replay must go on speaking every released [`VERSION`].

use crate::lockstep::{OPEN_FOR_CHANGE, open_flags};
use crate::{Args, PAGE, Shape, Traits, nr};

pub const VERSION: u32 = 1;

/// The start of cordon's own part of each address space. It is below 2 GiB, so that code can name it in 32 bits.
pub const ZONE: u64 = 0x7000_0000;
/// A `syscall` instruction for the calls that the monitor makes in the program's name.
pub const MONITOR_CALL: u64 = ZONE;
/// The agent's image.
pub const CODE: u64 = ZONE + PAGE;
/// The one `syscall` instruction from which seccomp lets fast calls through.
pub const UNTRACED_CALL: u64 = CODE;
/// Writes the byte at rdi without changing it, and adds one to eax. If that faults, the task goes on at [`PROBED`].
pub const PROBE: u64 = CODE + 8;
pub const PROBED: u64 = PROBE + 6;
/// Where the monitor sends a task to make it drop what the agent was doing and bring the call to the monitor.
pub const BAIL: u64 = CODE + 0x10;
/// Where a patched call site jumps to, with the address after its `syscall` instruction in rcx.
pub const ENTRY: u64 = CODE + 0x20;
/// Where a variant enters a signal's handler without the kernel. The frame is in place but for the vector registers,
/// whose area is at rcx; the handler is at r11.
pub const ENTER_HANDLER: u64 = CODE + 0x400;
/// Where that handler returns to.
pub const LEAVE_HANDLER: u64 = ENTER_HANDLER + 0x40;
/// Until here a task could as well go to the kernel's `rt_sigreturn`, and it faults if it must.
pub const LEFT_HANDLER: u64 = LEAVE_HANDLER + 0x40;
/// The end of the code for handlers.
pub const HANDLERS_END: u64 = LEFT_HANDLER + 0x80;
/// The end of the code, and the start of the writable part.
pub const DATA: u64 = ZONE + 0x1_0000;
/// A page for the arguments of the monitor's own calls.
pub const MONITOR_ARGS: u64 = DATA;
/// The agent's stack grows down from here. The [`Control`] block, the descriptors and the ring follow, so that a short
/// process touches few pages.
pub const CONTROL: u64 = DATA + 0x4800;
/// The number of the syscall that the agent is working on, and then its arguments.
pub const SAVED_CALL: u64 = CONTROL - 0x80;
/// A [`Descriptor`] for each of the first [`MOST_DESCRIPTORS`].
pub const DESCRIPTORS: u64 = CONTROL + 0x40;
pub const MOST_DESCRIPTORS: u64 = 0x4000;
/// The start and end of each of [`MOST_WRITABLE`] ranges that the monitor knows to be writable throughout.
pub const WRITABLE: u64 = DESCRIPTORS + 4 * MOST_DESCRIPTORS;
pub const MOST_WRITABLE: usize = 16;
pub const RING: u64 = DATA + 0x1_5000;
pub const RING_SIZE: u64 = 0x28_0000;
/// The agent starts no record beyond this, so that the usual working set stays in the cache.
pub const RING_SOFT_LIMIT: u64 = 0x10_0000;
pub const ZONE_END: u64 = RING + RING_SIZE;

/// The most that one in-kernel copy of the agent's moves. The calls may return a short count.
pub const MOST_COPIED: u64 = 1 << 20;

/// The flags by which an open can only make a new file: `O_CREAT` and `O_EXCL`.
pub const MAKES_NEW: u32 = 0o300;

/// Whether a fast call makes or changes a file in a way that the monitor must know of. An `utimensat` with no name sets
/// the times of a descriptor's file.
pub const fn changes_file(number: u32, args: &Args) -> bool {
    match open_flags(number) {
        Some(index) => args[index] as u32 & OPEN_FOR_CHANGE != 0,
        None => matches!(number, nr::fchmod | nr::fsetxattr) || number == nr::utimensat && args[1] != 0,
    }
}

/// The arguments with which the agent may try a call that [`changes_file`], if it may. The kernel then notifies the
/// monitor's listener, which lets the call go on or fails it with ENOSYS.
///
/// The call makes a file, or sets plain permissions. Either way the file stays readable, so that it can be compared.
pub fn notified(number: u32, args: &Args) -> Option<Args> {
    const O_ACCMODE: u32 = 0o3;
    const O_CREAT: u32 = 0o100;
    const O_EXCL_OR_TRUNC: u32 = 0o1200;
    /// With those, `O_NOCTTY`, `O_NONBLOCK`, `O_LARGEFILE`, `O_NOFOLLOW` and `O_CLOEXEC`.
    const PLAIN_FLAGS: u32 = O_ACCMODE | O_CREAT | O_EXCL_OR_TRUNC | 0o2504400;
    /// The size of an access control list that has only the owner, the group and others.
    const PLAIN_LIST: u64 = 28;

    let mut args = *args;
    let is_plain = match (open_flags(number), number) {
        (Some(index), _) => {
            let flags = args[index] as u32;
            args[index] |= u64::from(MAKES_NEW);
            let creates = flags & O_CREAT != 0 && flags & O_EXCL_OR_TRUNC != 0 && matches!(flags & O_ACCMODE, 1 | 2);
            creates && flags & !PLAIN_FLAGS == 0 && is_plain_mode(args[index + 1] as u32)
        }
        (None, nr::fchmod) => is_plain_mode(args[1] as u32),
        (None, nr::fsetxattr) => args[3] == PLAIN_LIST && args[4] as u32 == 0,
        _ => false,
    };
    is_plain.then_some(args)
}

/// Whether a mode lets its owner read, and has no set-ID or sticky bit.
pub const fn is_plain_mode(mode: u32) -> bool {
    mode & 0o7400 == 0o400
}

/// Whether a call that runs into bad memory may succeed, and have written more than it counts. A regular file's reads
/// are the exception.
pub const fn may_spill(number: u32, shape: &Shape) -> bool {
    shape.is(Traits::BLOCKS) || matches!(number, nr::getdents | nr::getdents64)
}

/// Offsets in the kernel's `struct rt_sigframe`, which begins with the handler's return address.
pub mod frame {
    pub const UCONTEXT: usize = 8;
    pub const STACK_START: usize = 24;
    pub const STACK_SIZE: usize = 40;
    /// r8 to r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip and the flags.
    pub const REGISTERS: usize = 48;
    pub const FAULT_ADDRESS: usize = 224;
    /// A pointer to the XSAVE area.
    pub const AREA: usize = 232;
    /// A word that the kernel does not use. For [`LEAVE_HANDLER`](super::LEAVE_HANDLER) it is a copy of the mask.
    pub const SPARE: usize = 240;
    pub const MASK: usize = 304;
    pub const INFO: usize = 312;
    pub const SIZE: usize = 440;
}

/// What the agent does with a call.
pub mod mode {
    /// Hands it to the monitor.
    pub const OFF: u32 = 0;
    /// Makes it and logs it. The task is alone in its group.
    pub const ALONE: u32 = 1;
    /// The same, while the rest of the group waits in the kernel and may want the turn at any time.
    pub const OTHERS_BLOCKED: u32 = 2;
    /// Makes it only if it will not block, since another task waits for the turn.
    pub const OTHERS_READY: u32 = 3;
    /// Answers it from the ring.
    pub const REPLAY: u32 = 4;
    /// Makes it and logs it for the other variants, if it will not block, and only reads or has the monitor's approval.
    pub const LEAD: u32 = 5;
    /// Answers it from the ring, which is a copy of the leader's.
    pub const FOLLOW: u32 = 6;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Control {
    /// One of [`mode`].
    pub mode: u32,
    /// The end of the whole records in the ring.
    pub head: u32,
    /// In replay and in a follower, the start of the next record.
    pub cursor: u32,
    /// Whether the task has been through [`ENTER_HANDLER`] since it was through [`LEFT_HANDLER`].
    pub in_handler: u32,
    /// When the current wait with a time limit began, in nanoseconds of `CLOCK_MONOTONIC`.
    pub waiting_since: u64,
}

/// What the agent knows of a descriptor. Zero, for one that it has not been told of, sends its data to the monitor.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Descriptor(pub u32);

impl Descriptor {
    pub const READ: u32 = 1;
    pub const WRITE: u32 = 2;
    pub const REGULAR: u32 = 4;
    pub const NEVER_BLOCKS: u32 = 8;
    /// A write goes to the end even if it gives an offset, and only the monitor works out where that was.
    pub const APPENDS: u32 = 16;
    /// What is sent to it may reach a witness, so the agent passes that on in [`piece::SENT`].
    pub const WITNESSED: u32 = 32;
    /// It has `O_DIRECT`, so a read that meets the end of the file writes more than it counts.
    pub const DIRECT: u32 = 64;

    /// A regular file of which nothing has been read. A first read of less than `size` goes to the monitor, which then
    /// stores the whole file.
    pub fn unread_file(flags: u32, size: u64) -> Self {
        Self(flags | Self::REGULAR | Self::NEVER_BLOCKS | (size.min(0xff_ffff) as u32) << 8)
    }

    pub const fn has(self, flag: u32) -> bool {
        self.0 & flag != 0
    }

    pub const fn unread(self) -> u64 {
        (self.0 >> 8) as u64
    }

    pub const fn after_reading(self) -> Self {
        Self(self.0 & 0xff)
    }
}

/// One call in the ring. Its [`Piece`]s follow, each padded to eight bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    /// In bytes, with the pieces.
    pub size: u32,
    pub number: u32,
    pub registers: u32,
    pub checksum: u32,
    pub args: Args,
    pub result: i64,
    /// Nanoseconds of `CLOCK_MONOTONIC`, or 0 where order does not matter. An effect is timed before it is made and an
    /// input after, so that no read is earlier than its write.
    pub time: u64,
    /// Where in a regular file the data went or came from, or [`NO_OFFSET`].
    pub offset: u64,
}

pub const NO_OFFSET: u64 = u64::MAX;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Piece {
    /// One of [`piece`].
    pub kind: u32,
    pub length: u32,
    pub at: u64,
}

/// What a [`Piece`] holds.
pub mod piece {
    /// Bytes that the kernel wrote to address `at`.
    pub const MEMORY: u32 = 0;
    /// A file name that the call was given.
    pub const PATH: u32 = 1;
    /// The `struct statx` of the descriptor that the call returned.
    pub const OPENED: u32 = 2;
    /// Bytes that the kernel copied, from offset `at` of the source.
    pub const COPIED: u32 = 3;
    /// The `sockaddr` that a datagram went to or came from.
    pub const ADDRESS: u32 = 4;
    /// Bytes that the call sent, from one of its buffers. They are for the witnesses, and never reach the log.
    pub const SENT: u32 = 5;
    /// The first of a leader's: `at` is the call's [`fingerprint`](crate::lockstep::fingerprint), and the bytes its
    /// file name, if any.
    pub const FINGERPRINT: u32 = 6;
}

const _: () = assert!(WRITABLE + 16 * MOST_WRITABLE as u64 <= RING && size_of::<Control>() <= 0x40);
const _: () = assert!(size_of::<Record>() == 88 && size_of::<Piece>() == 16);
