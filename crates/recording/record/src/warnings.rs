//! Messages for the user, each of which is given once a run.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io;

use cordon_abi::{Args, Refusal, row};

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

    /// Says that the program asked for `what`, and got `errno` instead.
    pub fn refused(&self, what: &str, reason: &str, errno: i32) {
        let error = io::Error::from_raw_os_error(errno);
        self.warn(&format!("{what} cannot be recorded ({reason}), so the program was told: {error}"));
    }

    /// Says that the table refuses a syscall, unless that is routine.
    pub fn refused_by_table(&self, number: u32, args: &Args, Refusal { errno, reason, is_routine }: Refusal) {
        if is_routine {
            return;
        }
        let call = row(number).map_or_else(|| format!("system call {number}"), |row| row.name.into());
        match (reason, row(number).and_then(|row| row.command(args))) {
            (Some(reason), Some(command)) => self.refused(&call, &format!("{}: {reason}", command.name), errno),
            (Some(reason), None) => self.refused(&call, reason, errno),
            (None, _) => {
                let code = row(number).and_then(|row| row.command_code(args));
                let command = code.map_or(String::new(), |code| format!(" with command {code:#x}"));
                let error = io::Error::from_raw_os_error(errno);
                self.warn(&format!("the recorder does not know {call}{command}, so the program was told: {error}"));
            }
        }
    }

    pub fn warn(&self, message: &str) {
        let mut given = self.given.borrow_mut();
        if given.len() < MOST_WARNINGS && given.insert(message.to_owned()) {
            tracing::info!("warned the user: {message}");
            self.hooks.warn(message);
        }
    }
}
