//! Failures of reads that have no way to return one.
//!
//! A read of a tracee's memory comes back short where nothing is mapped, and its many callers expect that. One that
//! comes back short for any other cause must not pass for the same. So the cause is kept, as a C stream keeps its
//! error, and the thread can neither resume a task nor wait for one until it has been taken.

use std::cell::RefCell;

use crate::{Error, Result};

thread_local! {
    static FIRST: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// Keeps the error of `result`, unless that is only the end of a task.
pub fn defer<T>(result: Result<T>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(Error::Gone) => None,
        Err(error) => {
            FIRST.with_borrow_mut(|first| {
                first.get_or_insert(error);
            });
            None
        }
    }
}

/// Fails with the first error that this thread has deferred since the last call.
pub fn take_deferred() -> Result<()> {
    FIRST.take().map_or(Ok(()), Err)
}
