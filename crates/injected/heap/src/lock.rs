//! A lock that needs no set-up, and costs nothing while the program has one thread.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::raw;

const FREE: u32 = 0;
const HELD: u32 = 1;
const AWAITED: u32 = 2;

/// The thread that holds every lock while it forks. Other libraries' fork handlers may allocate meanwhile.
pub static FORKING: AtomicU64 = AtomicU64::new(0);

pub struct Lock(AtomicU32);

/// Has no lock to release if the program had only one thread, or is forking.
pub struct Held(Option<&'static Lock>);

impl Lock {
    pub const fn new() -> Self {
        Self(AtomicU32::new(FREE))
    }

    #[inline]
    pub fn hold(&'static self) -> Held {
        self.try_hold().unwrap_or_else(|| Held((FORKING.load(Relaxed) != raw::thread()).then(|| self.acquire())))
    }

    #[inline]
    pub fn try_hold(&'static self) -> Option<Held> {
        if raw::is_single_threaded() { Some(Held(None)) } else { self.try_acquire().then(|| Held(Some(self))) }
    }

    #[inline]
    fn try_acquire(&self) -> bool {
        self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    #[cold]
    pub fn acquire(&self) -> &Self {
        for _ in 0..100 {
            if self.0.load(Relaxed) == FREE && self.try_acquire() {
                return self;
            }
            core::hint::spin_loop();
        }
        while self.0.swap(AWAITED, Acquire) != FREE {
            raw::wait_while(&self.0, AWAITED);
        }
        self
    }

    #[inline]
    pub fn release(&self) {
        if self.0.swap(FREE, Release) == AWAITED {
            raw::wake_one(&self.0);
        }
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        if let Some(lock) = self.0 {
            lock.release();
        }
    }
}

/// State that threads share, and use only while they hold its lock.
pub struct Locked<T> {
    pub lock: Lock,
    state: T,
}

// SAFETY: the state is reached only through `with` and `try_with`, by one thread at a time.
unsafe impl<T> Sync for Locked<T> {}

impl<T> Locked<T> {
    pub const fn new(state: T) -> Self {
        Self { lock: Lock::new(), state }
    }

    #[inline]
    pub fn with<R>(&'static self, work: impl FnOnce(&T) -> R) -> R {
        let _held = self.lock.hold();
        work(&self.state)
    }

    /// `None` if another thread has the lock.
    #[inline]
    pub fn try_with<R>(&'static self, work: impl FnOnce(&T) -> R) -> Option<R> {
        self.lock.try_hold().map(|_held| work(&self.state))
    }
}
