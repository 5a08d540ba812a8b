//! All that the agent touches by address: its control block, the ring, the program's memory and the kernel.

use core::arch::asm;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use cordon_abi::agent::{
    CONTROL, Control, DESCRIPTORS, Descriptor, MOST_DESCRIPTORS, MOST_WRITABLE, PROBE, RING, RING_SIZE, UNTRACED_CALL,
    WRITABLE,
};
use cordon_abi::{Args, Memory, PAGE, Region, nr};

/// [`Control`], which the monitor reads and writes while the agent runs.
#[repr(C)]
pub struct Shared {
    mode: AtomicU32,
    pub head: AtomicU32,
    pub cursor: AtomicU32,
    in_handler: u32,
    waiting_since: AtomicU64,
}

const _: () = assert!(size_of::<Shared>() == size_of::<Control>());

pub fn control() -> &'static Shared {
    // SAFETY: the monitor maps the block before it patches any call site.
    unsafe { &*(CONTROL as *const Shared) }
}

impl Shared {
    pub fn mode(&self) -> u32 {
        self.mode.load(SeqCst)
    }

    /// The monitor changes the mode and then looks at this; the agent does the reverse, so one sees the other.
    pub fn begin_waiting(&self, since: u64) {
        self.waiting_since.store(since, SeqCst);
    }

    pub fn end_waiting(&self) {
        self.waiting_since.store(0, Release);
    }
}

fn descriptor_slot(fd: u64) -> Option<&'static AtomicU32> {
    // The kernel ignores the high half.
    let fd = u64::from(fd as u32);
    // SAFETY: the table is mapped with the control block, and this is within it.
    (fd < MOST_DESCRIPTORS).then(|| unsafe { &*(DESCRIPTORS as *const AtomicU32).add(fd as usize) })
}

pub fn descriptor(fd: u64) -> Descriptor {
    Descriptor(descriptor_slot(fd).map_or(0, |slot| slot.load(Relaxed)))
}

pub fn set_descriptor(fd: u64, known: Descriptor) {
    if let Some(slot) = descriptor_slot(fd) {
        slot.store(known.0, Relaxed);
    }
}

/// The address of `length` bytes at `offset` in the ring. Panics, and so declines, if they are not within it.
pub fn in_ring(offset: u64, length: u64) -> u64 {
    assert!(offset.is_multiple_of(8) && offset <= RING_SIZE && length <= RING_SIZE - offset);
    RING + offset
}

/// A structure of plain integers, for which any bytes are valid.
pub trait Plain: Copy {}
impl Plain for cordon_abi::agent::Record {}
impl Plain for cordon_abi::agent::Piece {}

pub fn load<T: Plain>(offset: u64) -> T {
    // SAFETY: within the ring and aligned.
    unsafe { (in_ring(offset, size_of::<T>() as u64) as *const T).read() }
}

pub fn store<T: Plain>(offset: u64, value: T) {
    // SAFETY: within the ring and aligned.
    unsafe { (in_ring(offset, size_of::<T>() as u64) as *mut T).write(value) }
}

/// Copies between the ring and the program's memory.
pub fn copy(to: u64, from: u64, length: u64) {
    // SAFETY: Rust owns neither side. A bad address faults, which declines.
    unsafe {
        asm!("rep movsb", inout("rdi") to => _, inout("rsi") from => _, inout("rcx") length => _, options(nostack))
    }
}

/// Faults, and so declines, unless the byte at `address` can be read.
pub fn touch(address: u64) {
    // SAFETY: nothing is done with the byte, and a bad address faults, which declines.
    unsafe { asm!("cmp byte ptr [{}], 0", in(reg) address, options(nostack, readonly)) }
}

/// Whether a region is either all writable or not at all.
pub fn is_uniform(region: Region) -> bool {
    // SAFETY: the table is mapped with the control block, and changes only while no task of this address space runs.
    let known = || unsafe { &*(WRITABLE as *const [[u64; 2]; MOST_WRITABLE]) };
    region.address / PAGE == (region.end() - 1) / PAGE
        || known().iter().any(|[start, end]| *start <= region.address && region.end() <= *end)
}

/// How many bytes at the start of a region the kernel could write.
pub fn writable(region: Region) -> u64 {
    let is_writable = |address: u64| {
        let answer: u32;
        // SAFETY: the routine changes only eax and the flags, and the monitor sees to a fault in it.
        unsafe { asm!("call {}", in(reg) PROBE, in("rdi") address, inout("eax") 0 => answer) }
        answer != 0
    };
    let mut end = region.address;
    while end < region.end() && is_writable(end) {
        end = (end | (PAGE - 1)) + 1;
    }
    region.length.min(end - region.address)
}

/// The program's memory.
pub struct Program;

impl Memory for Program {
    fn scan(&self, region: Region, visit: &mut dyn FnMut(&[u8]) -> bool) {
        // SAFETY: no other task of this address space runs, and a bad address faults, which declines. A name's region
        // runs past its end, but is read only up to its zero.
        visit(unsafe { core::slice::from_raw_parts(region.address as *const u8, region.length as usize) });
    }
}

/// Makes a call from the one instruction that seccomp does not send to the monitor.
pub fn kernel(number: u32, args: &Args) -> i64 {
    let result;
    // SAFETY: the instruction is followed by `ret`. The call is the program's own, or writes only to the ring or to a
    // variable whose address was exposed for it.
    unsafe {
        asm!(
            "call r11",
            inout("r11") UNTRACED_CALL => _,
            inout("rax") i64::from(number) => result,
            in("rdi") args[0], in("rsi") args[1], in("rdx") args[2], in("r10") args[3], in("r8") args[4], in("r9") args[5],
            out("rcx") _,
        );
    }
    result
}

/// Nanoseconds of `CLOCK_MONOTONIC`.
pub fn now() -> u64 {
    let mut time = [0u64; 2];
    kernel(nr::clock_gettime, &[1, time.as_mut_ptr() as u64, 0, 0, 0, 0]);
    time[0] * 1_000_000_000 + time[1]
}
