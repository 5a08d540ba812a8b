//! The tasks that this thread has interrupted.
//!
//! The kernel does not report an interrupt that the end of a syscall overtakes, although it may be what ended it.

use std::cell::RefCell;
use std::collections::HashSet;

thread_local! {
    static UNREPORTED: RefCell<HashSet<i32>> = RefCell::default();
}

pub fn add(tid: i32) {
    UNREPORTED.with_borrow_mut(|tids| tids.insert(tid));
}

pub fn take(tid: i32) -> bool {
    UNREPORTED.with_borrow_mut(|tids| tids.remove(&tid))
}
