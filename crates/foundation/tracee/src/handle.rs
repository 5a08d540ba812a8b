//! Descriptors that are kept for each task or address space, of which a box may have more than there are descriptors.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use cordon_sys::fd_budget::Share;

use crate::Result;

static HANDLES: AtomicUsize = AtomicUsize::new(0);
static TRACKERS: AtomicUsize = AtomicUsize::new(0);

/// The right to keep some descriptors open, until it is dropped.
#[derive(Debug)]
pub(crate) struct Lease {
    in_use: &'static AtomicUsize,
    count: usize,
}

impl Lease {
    /// Leases the two descriptors of a tracker: a userfaultfd and a page map.
    pub fn for_tracker() -> Option<Self> {
        Self::take(&TRACKERS, 2, Share::Trackers)
    }

    fn take(in_use: &'static AtomicUsize, count: usize, share: Share) -> Option<Self> {
        let total = in_use.fetch_add(count, Relaxed) + count;
        let lease = Self { in_use, count };
        (total <= share.size()).then_some(lease)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.in_use.fetch_sub(self.count, Relaxed);
    }
}

/// A descriptor that is kept from its first use if there is room, and is otherwise opened for each use.
#[derive(Debug)]
pub struct Handle<T>(OnceCell<(Arc<T>, Lease)>);

impl<T> Default for Handle<T> {
    fn default() -> Self {
        Self(OnceCell::new())
    }
}

impl<T> Handle<T> {
    pub fn get(&self, open: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        if let Some((kept, _)) = self.0.get() {
            return Ok(Arc::clone(kept));
        }
        let opened = Arc::new(open()?);
        if let Some(lease) = Lease::take(&HANDLES, 1, Share::Handles) {
            self.0.get_or_init(|| (Arc::clone(&opened), lease));
        }
        Ok(opened)
    }
}
