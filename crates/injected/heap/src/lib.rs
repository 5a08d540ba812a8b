//! The canary allocator, which the guard loads into each program in place of malloc. See [`cordon_abi::heap`].
//!
//! It reports nothing that the guard can see for itself. Its duty is never to destroy evidence: it checks memory before
//! it changes it, and leaves what is damaged exactly as it is, for good. The guard may stop it after any instruction,
//! so each step leaves the heap in a state that passes an audit.
//!
//! The guard's `build.rs` links this crate into a shared library, with `--cfg image`, and into another for machines,
//! with `--cfg guest` too.

#![no_std]
#![allow(unsafe_code)]

mod allocator;
mod arena;
mod cells;
mod exports;
#[cfg(guest)]
mod guest;
mod heap;
mod lock;
mod raw;
mod slab;
mod stock;

#[cfg(image)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: raises SIGILL, and touches nothing.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}
