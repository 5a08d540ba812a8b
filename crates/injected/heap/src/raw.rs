//! Memory by address, system calls, and the little that is asked of the C library.
//!
//! Addresses here come from the heap's layout, and have been checked against what is mapped. The calls are made
//! directly, so that `errno` is left alone and no other library's wrapper can call back into the allocator.

use core::arch::asm;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::AtomicU32;

use cordon_abi::heap::Canary;
use cordon_abi::{failed, nr};

pub const EEXIST: i32 = 17;
pub const EINVAL: i32 = 22;
pub const ENOMEM: i32 = 12;

/// `MAP_NORESERVE`.
pub const UNCOUNTED: u64 = 0x4000;

unsafe extern "C" {
    fn getauxval(kind: u64) -> u64;
    safe fn __errno_location() -> *mut c_int;
}

/// Something that not every C library has. Rust cannot declare a weak import.
macro_rules! weak {
    ($name:literal, $type:ty) => {{
        let address: Option<$type>;
        // SAFETY: reads this library's global offset table, whose entry is null or the named thing.
        unsafe {
            let raw: u64;
            asm!(concat!(".weak ", $name), concat!("mov {}, [rip + ", $name, "@GOTPCREL]"), out(reg) raw,
                options(pure, nomem, nostack, preserves_flags));
            address = core::mem::transmute::<u64, Option<$type>>(raw);
        }
        address
    }};
}

/// One of the heap's tables, for all of which zeros are a valid value.
#[inline]
pub fn at<T>(address: u64) -> &'static T {
    // SAFETY: tables are mapped before their addresses are given out, and are never unmapped.
    unsafe { &*(address as *const T) }
}

/// The words that hold the bytes from `start` to `end`.
#[inline]
pub fn words(start: u64, end: u64) -> &'static mut [u64] {
    // SAFETY: the caller owns the slot or cell. Only a program that misuses it can write there meanwhile.
    unsafe { core::slice::from_raw_parts_mut((start & !7) as *mut u64, (end.div_ceil(8) - start / 8) as usize) }
}

/// Writes canary from `start` to the end of the word in which `end` falls.
pub fn paint(canary: Canary, start: u64, end: u64) {
    if let Some((first, rest)) = words(start, end).split_first_mut().filter(|_| start < end) {
        let painted = !0 << (start % 8 * 8);
        *first = *first & !painted | canary.0 & painted;
        rest.fill(canary.0);
    }
}

#[inline]
pub fn zero(address: u64, length: u64) {
    // SAFETY: as for `words`.
    unsafe { (address as *mut u8).write_bytes(0, length as usize) }
}

pub fn copy(to: u64, from: u64, length: u64) {
    // SAFETY: as for `words`.
    unsafe { (to as *mut u8).copy_from(from as *const u8, length as usize) }
}

pub fn call(number: u32, args: [u64; 6]) -> Result<u64, i32> {
    let result: i64;
    // SAFETY: the callers change no memory but the heap's mappings and their own buffers.
    unsafe {
        asm!("syscall", inlateout("rax") i64::from(number) => result, in("rdi") args[0], in("rsi") args[1],
            in("rdx") args[2], in("r10") args[3], in("r8") args[4], in("r9") args[5], out("rcx") _, out("r11") _,
            options(nostack));
    }
    if failed(result) { Err(-result as i32) } else { Ok(result as u64) }
}

/// Maps zeros. Fails with [`EEXIST`] if the program has put something there.
pub fn map(address: u64, length: u64, more_flags: u64) -> Result<(), i32> {
    const READ_WRITE: u64 = 3;
    const PRIVATE_ANONYMOUS_FIXED_NOREPLACE: u64 = 0x10_0022;
    call(nr::mmap, [address, length, READ_WRITE, PRIVATE_ANONYMOUS_FIXED_NOREPLACE | more_flags, !0, 0]).map(drop)
}

pub fn unmap(address: u64, length: u64) {
    let _ = call(nr::munmap, [address, length, 0, 0, 0, 0]);
}

/// Resizes a mapping, and moves its pages if the two addresses differ.
pub fn remap(from: u64, length: u64, to: u64, new_length: u64) -> Result<(), i32> {
    const MAY_MOVE_FIXED: u64 = 3;
    call(nr::mremap, [from, length, new_length, if from == to { 0 } else { MAY_MOVE_FIXED }, to, 0]).map(drop)
}

/// Gives pages back to the system. They read as zeros afterwards, even if they are locked and must stay.
pub fn discard(address: u64, length: u64) {
    const DONTNEED: u64 = 4;
    if call(nr::madvise, [address, length, DONTNEED, 0, 0, 0]).is_err() {
        zero(address, length);
    }
}

pub fn wait_while(word: &AtomicU32, value: u32) {
    const WAIT_PRIVATE: u64 = 128;
    let _ = call(nr::futex, [word.as_ptr() as u64, WAIT_PRIVATE, value.into(), 0, 0, 0]);
}

pub fn wake_one(word: &AtomicU32) {
    const WAKE_PRIVATE: u64 = 129;
    let _ = call(nr::futex, [word.as_ptr() as u64, WAKE_PRIVATE, 1, 0, 0, 0]);
}

pub fn auxiliary(kind: u64) -> Option<u64> {
    // SAFETY: reads a vector that the loader found before it loaded anything.
    Some(unsafe { getauxval(kind) }).filter(|value| *value != 0)
}

pub fn set_errno(errno: i32) {
    // SAFETY: the pointer is to this thread's own errno.
    unsafe { *__errno_location() = errno }
}

/// A number that no other running thread has.
#[inline]
pub fn thread() -> u64 {
    let pointer;
    // SAFETY: the ABI has the thread's control block begin with its own address.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags)) };
    pointer
}

#[inline]
pub fn is_single_threaded() -> bool {
    weak!("__libc_single_threaded", &core::sync::atomic::AtomicU8)
        .is_some_and(|flag| flag.load(core::sync::atomic::Ordering::Relaxed) != 0)
}

pub fn around_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    type Register = extern "C" fn(extern "C" fn(), extern "C" fn(), extern "C" fn(), u64) -> c_int;
    let register = weak!("__register_atfork", Register).or(weak!("pthread_atfork", Register));
    register.map(|register| register(before, in_parent, in_child, 0));
}

/// The function that this library's of the same name hides.
pub fn next(name: &CStr) -> Option<u64> {
    const RTLD_NEXT: isize = -1;
    let found = weak!("dlsym", extern "C" fn(isize, *const c_char) -> *mut c_void)?(RTLD_NEXT, name.as_ptr());
    Some(core::hint::black_box(found) as u64).filter(|address| *address != 0)
}

/// Calls [`next`] with two arguments, or gives 0 if there is none.
pub fn call_next(name: &CStr, first: u64, second: u64) -> u64 {
    // SAFETY: the callers name functions that take at most two integers.
    next(name).map_or(0, |it| unsafe { core::mem::transmute::<u64, extern "C" fn(u64, u64) -> u64>(it) }(first, second))
}
