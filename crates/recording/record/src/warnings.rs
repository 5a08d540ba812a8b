//! Messages for the user, each of which is given once a run.

use std::cell::RefCell;
use std::collections::HashSet;

use crate::hooks::RecorderHooks;

/// A program can make up any number of unknown syscalls.
const MOST_WARNINGS: usize = 64;

pub struct Warnings<'a> {
    hooks: &'a dyn RecorderHooks,
    given: RefCell<HashSet<String>>,
}

impl<'a> Warnings<'a> {
    pub fn new(hooks: &'a dyn RecorderHooks) -> Self {
        Self { hooks, given: RefCell::default() }
    }

    pub fn warn(&self, message: &str) {
        let mut given = self.given.borrow_mut();
        if given.len() < MOST_WARNINGS && given.insert(message.to_owned()) {
            tracing::info!("warned the user: {message}");
            self.hooks.warn(message);
        }
    }
}
