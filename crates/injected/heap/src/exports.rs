//! The functions that programs call, with the meanings that glibc gives them.

// Only the shared library exports them.
#![cfg_attr(not(image), allow(dead_code))]

use core::arch::naked_asm;
use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::Ordering::Relaxed;

use cordon_abi::PAGE;
use cordon_abi::heap::LIBRARY;

use crate::allocator;
use crate::heap::{Heap, Unusable};
use crate::lock::FORKING;
use crate::raw::{self, EINVAL, ENOMEM};

/// Exports `$name`, which goes on to `$body` with its return address as one more argument, in `$register`.
macro_rules! with_caller {
    ($($name:ident => $body:ident($register:literal);)*) => {$(
        #[unsafe(naked)]
        #[cfg_attr(image, unsafe(no_mangle))]
        pub extern "C" fn $name() {
            naked_asm!(".cfi_startproc", concat!("mov ", $register, ", [rsp]"), "jmp {}", ".cfi_endproc", sym $body)
        }
    )*};
}

with_caller! {
    malloc => allocate("rsi");
    calloc => allocate_zeroed("rdx");
    realloc => resize("rdx");
    reallocarray => resize_array("rcx");
    memalign => allocate_aligned("rdx");
    aligned_alloc => allocate_aligned("rdx");
    posix_memalign => allocate_aligned_into("rcx");
    valloc => allocate_at_page("rsi");
    pvalloc => allocate_pages("rsi");
    strdup => duplicate("rsi");
    free => release("rsi");
    cfree => release("rsi");
    free_sized => release("rsi");
    free_aligned_sized => release("rsi");
}

fn or_out_of_memory(object: Option<u64>) -> u64 {
    object.unwrap_or_else(|| {
        raw::set_errno(ENOMEM);
        0
    })
}

extern "C" fn allocate(size: u64, caller: u64) -> u64 {
    or_out_of_memory(Heap::get().and_then(|heap| allocator::allocate(heap, size, caller)))
}

extern "C" fn allocate_zeroed(count: u64, size: u64, caller: u64) -> u64 {
    or_out_of_memory(Heap::get().and_then(|heap| allocator::allocate_zeroed(heap, count.checked_mul(size)?, caller)))
}

extern "C" fn allocate_aligned(alignment: u64, size: u64, caller: u64) -> u64 {
    or_out_of_memory(
        Heap::get()
            .and_then(|heap| allocator::allocate_aligned(heap, size, alignment.checked_next_power_of_two()?, caller)),
    )
}

extern "C" fn allocate_aligned_into(into: &mut u64, alignment: u64, size: u64, caller: u64) -> c_int {
    if !alignment.is_power_of_two() || alignment < 8 {
        return EINVAL;
    }
    let object = Heap::get().and_then(|heap| allocator::allocate_aligned(heap, size, alignment, caller));
    let Some(object) = object else { return ENOMEM };
    *into = object;
    0
}

extern "C" fn allocate_at_page(size: u64, caller: u64) -> u64 {
    allocate_aligned(PAGE, size, caller)
}

extern "C" fn allocate_pages(size: u64, caller: u64) -> u64 {
    allocate_aligned(PAGE, size.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX), caller)
}

/// The C library's own would be the call site of every string.
unsafe extern "C" fn duplicate(text: *const c_char, caller: u64) -> u64 {
    // SAFETY: the caller promises a string.
    let size = unsafe { CStr::from_ptr(text) }.count_bytes() as u64 + 1;
    let copy = Heap::get().and_then(|heap| allocator::allocate(heap, size, caller));
    if let Some(copy) = copy {
        raw::copy(copy, text as u64, size);
    }
    or_out_of_memory(copy)
}

extern "C" fn release(object: u64, caller: u64) {
    if object != 0
        && let Some(heap) = Heap::get()
        && let Err(why) = allocator::free(heap, object)
    {
        give_up(heap, why, c"free", [object, 0], caller);
    }
}

extern "C" fn resize(object: u64, size: u64, caller: u64) -> u64 {
    match Heap::get() {
        Some(_) if object != 0 && size == 0 => {
            release(object, caller);
            0
        }
        Some(heap) if object != 0 => match allocator::resize(heap, object, size, caller) {
            Ok(resized) => or_out_of_memory(resized),
            Err(why) => give_up(heap, why, c"realloc", [object, size], caller),
        },
        _ => allocate(size, caller),
    }
}

extern "C" fn resize_array(object: u64, count: u64, size: u64, caller: u64) -> u64 {
    count.checked_mul(size).map_or_else(|| or_out_of_memory(None), |size| resize(object, size, caller))
}

/// Exactly what was asked for, since the next byte is canary.
#[cfg_attr(image, unsafe(no_mangle))]
pub extern "C" fn malloc_usable_size(object: u64) -> u64 {
    match Heap::get().map(|heap| allocator::usable_size(heap, object)) {
        Some(Ok(size)) => size,
        Some(Err(Unusable::Foreign)) if object != 0 => raw::call_next(c"malloc_usable_size", object, 0),
        _ => 0,
    }
}

#[cold]
fn give_up(heap: Heap, why: Unusable, function: &CStr, [object, size]: [u64; 2], caller: u64) -> u64 {
    match why {
        Unusable::Foreign => return raw::call_next(function, object, size),
        Unusable::Misused(complaint) => heap.complain(complaint, object, caller),
        Unusable::Damaged => {}
    }
    0
}

/// C++'s `operator new`, so that the call site is the program's. `new[]` and `nothrow` are built on it.
///
/// If memory has run out, it jumps to the C++ library's, which calls the program's handler or throws.
#[unsafe(naked)]
#[cfg_attr(image, unsafe(export_name = "_Znwm"))]
pub extern "C" fn new() {
    extern "C" fn hidden() -> u64 {
        raw::next(c"_Znwm").expect("a C++ library")
    }
    naked_asm!(
        ".cfi_startproc",
        "mov rsi, [rsp]",
        "push rdi",
        ".cfi_adjust_cfa_offset 8",
        "call {allocate}",
        "test rax, rax",
        "jz 2f",
        "pop rdi",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_adjust_cfa_offset 8",
        "2: call {hidden}",
        "pop rdi",
        ".cfi_adjust_cfa_offset -8",
        "jmp rax",
        ".cfi_endproc",
        allocate = sym allocate,
        hidden = sym hidden,
    )
}

/// `operator delete`, lest another allocator's be paired with the `new` above.
#[unsafe(naked)]
#[cfg_attr(image, unsafe(export_name = "_ZdlPv"))]
pub extern "C" fn delete() {
    naked_asm!(".cfi_startproc", "mov rsi, [rsp]", "jmp {}", ".cfi_endproc", sym release)
}

/// The form with a size must go to whichever plain form the program has.
#[unsafe(naked)]
#[cfg_attr(image, unsafe(export_name = "_ZdlPvm"))]
pub extern "C" fn delete_sized() {
    naked_asm!(".cfi_startproc", "jmp [rip + _ZdlPv@GOTPCREL]", ".cfi_endproc")
}

#[cfg(image)]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    extern "C" fn before_fork() {
        allocator::locks().for_each(|lock| _ = lock.acquire());
        FORKING.store(raw::thread(), Relaxed);
    }
    extern "C" fn after_fork() {
        FORKING.store(0, Relaxed);
        allocator::locks().for_each(|lock| lock.release());
    }
    extern "C" fn in_child() {
        after_fork();
        #[cfg(guest)]
        crate::guest::take_ownership();
    }
    raw::around_fork(before_fork, after_fork, in_child);
    #[cfg(guest)]
    crate::guest::construct();
    // In a machine, only the environment hands the library on.
    if !cfg!(guest) {
        // SAFETY: constructors run before the program has a second thread.
        unsafe { leave_the_environment() };
    }
}

/// Takes this library out of `LD_PRELOAD`, so that the program has the environment that it was given.
unsafe fn leave_the_environment() {
    const NAME: &[u8] = b"LD_PRELOAD=";
    unsafe extern "C" {
        static mut environ: *mut *mut c_char;
    }
    // SAFETY: `environ` is null or ends in null. The variable is the guard's own copy, on the stack.
    unsafe {
        let count =
            if environ.is_null() { return } else { (0..).take_while(|it| !(*environ.add(*it)).is_null()).count() };
        let rest = |index: usize| {
            let variable = CStr::from_ptr(*environ.add(index)).to_bytes_with_nul();
            Some((index, variable.strip_prefix(NAME)?.strip_prefix(LIBRARY.as_bytes())?.len()))
        };
        let is_on_stack = Heap::get().is_some_and(|heap| heap.layout.place(environ as u64).is_none());
        match (0..count).find_map(rest) {
            // Closing the gap would leave the auxiliary vector where nobody looks for it.
            Some((0, 1)) if is_on_stack => environ = environ.add(1),
            Some((index, 1)) => environ.add(index).copy_from(environ.add(index + 1), count - index),
            Some((index, length)) => {
                let value = (*environ.add(index)).add(NAME.len());
                value.copy_from(value.add(LIBRARY.len() + 1), length - 1);
            }
            None => {}
        }
    }
}
