//! The few calls that `std` lacks.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_long, c_uint, c_ulong, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering};
use std::{io, ptr};

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), target_endian = "little")))]
compile_error!("cordon-reset knows the constants of Linux on x86-64 and AArch64 only");

const PROT_READ: c_int = 1;
const PROT_WRITE: c_int = 2;
const MAP_SHARED: c_int = 1;
const MAP_PRIVATE: c_int = 2;
const MAP_ANONYMOUS: c_int = 0x20;
const MADV_WIPEONFORK: c_int = 18;
const AT_SECURE: c_ulong = 23;
const SIG_SETMASK: c_int = 2;

/// The kernel rounds this up to a page.
const LENGTH: usize = 4096;

type SignalSet = [u64; 16];

unsafe extern "C" {
    fn mmap(at: *mut c_void, length: usize, protection: c_int, flags: c_int, fd: c_int, offset: c_long) -> *mut c_void;
    fn munmap(at: *mut c_void, length: usize) -> c_int;
    fn madvise(at: *mut c_void, length: usize, advice: c_int) -> c_int;
    fn getrandom(bytes: *mut u8, length: usize, flags: c_uint) -> isize;
    safe fn getauxval(key: c_ulong) -> c_ulong;
    safe fn pthread_sigmask(how: c_int, new: &SignalSet, old: &mut SignalSet) -> c_int;
}

/// One page, which something other than this process may change at any time.
struct Mapping(*mut c_void);

// SAFETY: the page belongs to no thread, and is only reached through atomics.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(protection: c_int, flags: c_int, fd: c_int) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so no memory in use is replaced.
        let at = unsafe { mmap(ptr::null_mut(), LENGTH, protection, flags, fd, 0) };
        if at.addr() == usize::MAX { Err(io::Error::last_os_error()) } else { Ok(Self(at)) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every reference into the page borrows from `self`.
        unsafe { munmap(self.0, LENGTH) };
    }
}

/// The first page of a file or device, read-only.
pub struct Shared(Mapping);

impl Shared {
    pub fn map(file: &File) -> io::Result<Self> {
        Mapping::new(PROT_READ, MAP_SHARED, file.as_raw_fd()).map(Self)
    }

    #[inline]
    pub fn word(&self, offset: usize) -> u32 {
        // SAFETY: the page is mapped while `self` lives, and a relaxed load of this size is sound on read-only memory.
        let words = unsafe { &*self.0.0.cast::<[AtomicU32; LENGTH / 4]>() };
        words[offset / 4].load(Ordering::Relaxed)
    }
}

/// A number that a child of `fork` finds to be zero, however it was forked.
pub struct WipedOnFork(Mapping);

impl WipedOnFork {
    pub fn new() -> io::Result<Self> {
        let page = Mapping::new(PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1)?;
        // SAFETY: the advice concerns only the page that was just mapped.
        match unsafe { madvise(page.0, LENGTH, MADV_WIPEONFORK) } {
            0 => Ok(Self(page)),
            _ => Err(io::Error::last_os_error()),
        }
    }

    #[inline]
    pub fn number(&self) -> &AtomicU64 {
        // SAFETY: the page is aligned, writable, and mapped while `self` lives.
        unsafe { &*self.0.0.cast() }
    }
}

/// A value that threads share without a lock, since a fork could copy a lock while it is held. A value that is replaced
/// may still be in use, so it is leaked.
pub struct Published<T>(AtomicPtr<T>, std::marker::PhantomData<std::sync::OnceLock<T>>);

impl<T> Published<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), std::marker::PhantomData)
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: the pointer is null, or a box that is freed no sooner than `self`.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    /// Puts `new` in the place of `old`, unless another thread was first. Returns whichever stands.
    pub fn replace(&self, old: Option<&T>, new: T) -> &T {
        let old = old.map_or(ptr::null_mut(), |old| ptr::from_ref(old).cast_mut());
        let new = Box::into_raw(Box::new(new));
        if self.0.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire).is_err() {
            // SAFETY: it was never published, so this is the only pointer to it.
            drop(unsafe { Box::from_raw(new) });
        }
        self.get().expect("a value was published")
    }
}

impl<T> Drop for Published<T> {
    fn drop(&mut self) {
        if !self.0.get_mut().is_null() {
            // SAFETY: it is a box, and every reference to it borrowed from `self`.
            drop(unsafe { Box::from_raw(*self.0.get_mut()) });
        }
    }
}

pub fn random() -> io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    // SAFETY: the length is the array's. The kernel never fills so short a request in part.
    while unsafe { getrandom(bytes.as_mut_ptr(), bytes.len(), 0) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(bytes)
}

/// Whether the environment comes from someone with less privilege, as in a set-uid program.
pub fn distrusts_environment() -> bool {
    getauxval(AT_SECURE) != 0
}

/// A thread that `spawn` starts will take none of the program's signals.
pub fn with_signals_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    let mut before = SignalSet::default();
    pthread_sigmask(SIG_SETMASK, &[u64::MAX; 16], &mut before);
    let spawned = spawn();
    pthread_sigmask(SIG_SETMASK, &before, &mut SignalSet::default());
    spawned
}
