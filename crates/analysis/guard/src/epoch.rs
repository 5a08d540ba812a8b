//! The timer of the thread that audits at each epoch.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A sleep that another thread can end for good.
#[derive(Default)]
pub struct EpochTimer {
    is_cancelled: Mutex<bool>,
    cancelled: Condvar,
}

impl EpochTimer {
    /// Sleeps for `duration`. Returns false, and early, once the timer has been cancelled.
    pub fn sleep(&self, duration: Duration) -> bool {
        let mut is_cancelled = self.is_cancelled.lock();
        self.cancelled.wait_while_for(&mut is_cancelled, |is_cancelled| !*is_cancelled, duration);
        !*is_cancelled
    }

    pub fn cancel(&self) {
        *self.is_cancelled.lock() = true;
        self.cancelled.notify_all();
    }
}
