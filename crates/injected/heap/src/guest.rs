//! What the allocator does in a machine, where nothing traces a program.
//!
//! The guard cannot audit a program as it ends, crashes or execs, so one whose heap is damaged does none of those: it
//! waits to be found.

use core::arch::naked_asm;
use core::ffi::CStr;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU32, AtomicU64};

use cordon_abi::heap::{CLASS, HEADER, ORDERS, Shape, Tier, word};
use cordon_abi::nr;

use crate::cells;
use crate::heap::Heap;
use crate::raw::{self, at, call, words};

/// The process whose heap this is. A child of vfork only borrows it.
static OWNER: AtomicU64 = AtomicU64::new(0);

pub fn construct() {
    take_ownership();
    delay_crashes();
}

pub fn take_ownership() {
    OWNER.store(pid(), Relaxed);
}

fn pid() -> u64 {
    call(nr::getpid, [0; 6]).unwrap_or(0)
}

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = stay_while_damaged;

#[unsafe(no_mangle)]
extern "C" fn _exit(status: u64) -> ! {
    stay_while_damaged();
    loop {
        let _ = call(nr::exit_group, [status, 0, 0, 0, 0, 0]);
    }
}

/// Exports functions that go on to the C library's, with whatever arguments they have, once the heap is sound.
macro_rules! only_if_sound {
    ($($name:ident)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            extern "C" fn hidden() -> u64 {
                stay_while_damaged();
                let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes());
                name.ok().and_then(raw::next).expect("a C library")
            }
            naked_asm!(
                "push rax; push rdi; push rsi; push rdx; push rcx; push r8; push r9",
                "call {}",
                "mov r11, rax",
                "pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi; pop rax",
                "jmp r11",
                sym hidden,
            )
        }
    )*};
}

// The C library's own calls of `execve` do not come here.
only_if_sound!(execl execle execlp execv execvp execvpe fexecve);

#[unsafe(no_mangle)]
extern "C" fn execve(path: u64, arguments: u64, environment: u64) -> i32 {
    stay_while_damaged();
    raw::set_errno(call(nr::execve, [path, arguments, environment, 0, 0, 0]).err().unwrap_or(0));
    -1
}

/// An overflow often ends in a crash, which would take the evidence with it.
fn delay_crashes() {
    /// SIGILL, SIGABRT, SIGBUS and SIGSEGV.
    const CRASHES: [u64; 4] = [4, 6, 7, 11];
    /// `SA_RESETHAND`, `SA_NODEFER` and `SA_RESTORER`, without which the kernel calls no handler.
    const ONCE: u64 = 0xc400_0000;
    extern "C" fn crash(signal: u32) -> ! {
        stay_while_damaged();
        let _ = call(nr::gettid, [0; 6]).and_then(|thread| call(nr::tkill, [thread, signal.into(), 0, 0, 0, 0]));
        _exit(128 + u64::from(signal))
    }
    for signal in CRASHES {
        let (own, mut before) = ([crash as *const () as u64, ONCE, 0, 0], [0u64; 4]);
        let _ = call(nr::rt_sigaction, [signal, own.as_ptr() as u64, before.as_mut_ptr() as u64, 8, 0, 0]);
        if before[0] != 0 {
            let _ = call(nr::rt_sigaction, [signal, before.as_ptr() as u64, 0, 8, 0, 0]);
        }
    }
}

/// Another thread may be in the middle of a change, which is why it looks again.
extern "C" fn stay_while_damaged() {
    let ten_milliseconds = [0, 10_000_000u64];
    while OWNER.load(Relaxed) == pid() && Heap::get().is_some_and(is_damaged) {
        let _ = call(nr::nanosleep, [ten_milliseconds.as_ptr() as u64, 0, 0, 0, 0, 0]);
    }
}

/// True only of what an audit would find too.
fn is_damaged(heap: Heap) -> bool {
    let count = |index| 0..heap.word(index).load(Acquire);
    let has_bad_slab = |tier: Tier| count(word::SLABS + tier as usize).any(|index| !is_sound(heap, tier, index));
    let has_bad_cell = |order| count(word::CELLS + order).any(|index| cells::is_damaged(heap, order, index));
    heap.word(word::COMPLAINT).load(Relaxed) != 0
        || Tier::ALL.into_iter().any(has_bad_slab)
        || (0..ORDERS).any(has_bad_cell)
}

fn is_sound(heap: Heap, tier: Tier, index: u64) -> bool {
    let shape = Shape::unpack(at::<AtomicU32>(heap.layout.shapes(tier) + 4 * index).load(Acquire));
    let Some(class) = CLASS.get(usize::from(shape.class)).filter(|_| shape.ready > 0) else { return true };
    let place = |slot: u16| heap.layout.slab(tier, index) + class.header(slot.into());
    let header = |slot| heap.canary.open(place(slot), at::<AtomicU64>(place(slot)).load(Relaxed));
    let is_whole = |slot| {
        let (object, end) = (place(slot) + HEADER, place(slot + 1));
        let from = header(slot).map(|it| if it.is_live { (end - u64::from(it.slack)).max(object) } else { object });
        from.is_some_and(|from| heap.canary.fills(words(from, end), from % 8))
    };
    (0..shape.ready).all(is_whole) && header(shape.ready).is_some()
}
