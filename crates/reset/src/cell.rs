//! A cached secret that does not outlive its generation.

use std::sync::Mutex;

use crate::source::Source;
use crate::sys::Published;
use crate::{Error, Generation, Seed, atomic};

/// A value, such as a generator's state or a nonce counter, that is built on first use and again after each reset.
pub struct Cell<T, F = fn(&Seed) -> T> {
    build: F,
    slot: Published<Slot<T>>,
}

/// Each process has its own, since its parent's may have been locked by a thread that the fork left behind.
struct Slot<T> {
    process: u64,
    held: Mutex<Option<(Generation, T)>>,
}

impl<T, F: Fn(&Seed) -> T> Cell<T, F> {
    /// `build` is given a fresh [`Seed`] each time.
    pub const fn new(build: F) -> Self {
        Self { build, slot: Published::new() }
    }

    /// Runs `section` on this generation's value, under a lock. If a reset interrupts it, it runs again on a new value.
    ///
    /// It may use other cells, but not this one. If it panics, the value is built anew.
    pub fn with<R>(&self, mut section: impl FnMut(&mut T) -> R) -> Result<R, Error> {
        let source = Source::get()?;
        atomic(&mut (), |()| {
            let lock = &self.slot(source.process()).held;
            let mut held = lock.lock().unwrap_or_else(|poisoned| {
                lock.clear_poison();
                let mut held = poisoned.into_inner();
                *held = None;
                held
            });
            let now = source.generation()?;
            held.take_if(|(built, _)| *built != now);
            let (_, value) = match &mut *held {
                Some(held) => held,
                empty => empty.insert((now, (self.build)(&now.seed()?))),
            };
            Ok(section(value))
        })?
    }

    fn slot(&self, process: u64) -> &Slot<T> {
        match self.slot.get() {
            Some(slot) if slot.process == process => slot,
            inherited => {
                if let Some(Ok(mut held)) = inherited.map(|slot| slot.held.try_lock()) {
                    *held = None;
                }
                self.slot.replace(inherited, Slot { process, held: Mutex::new(None) })
            }
        }
    }
}
