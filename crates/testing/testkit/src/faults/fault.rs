//! A syscall that cordon made, and what is to go wrong with one.

use std::fmt::{self, Display};

use rustix::io::Errno;

/// The label of the thread that cordon starts with.
pub const FIRST_TASK: &str = "1";

/// A syscall of cordon's, as it was entered.
#[derive(Clone, Debug)]
pub struct Syscall {
    /// The name that the thread gave itself, such as `log`. One with no name is labelled by its descent: `1.2` is the
    /// second thread or process that [`FIRST_TASK`] started. Unlike an id, either is the same in the next run.
    pub task: String,
    pub name: String,
    pub args: [u64; 6],
    /// The instruction and stack pointers. Within a run, syscalls that share both nearly always share a call stack.
    pub(super) site: (u64, u64),
}

pub(super) fn name_of(number: u32) -> String {
    cordon_abi::row(number).map_or_else(|| format!("syscall {number}"), |row| row.name.to_owned())
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Effect {
    /// The syscall is not made, and returns this error.
    Fail(Errno),
    /// The syscall is not made, and its process gets SIGKILL.
    Kill,
}

/// Strikes every use of one syscall by any of cordon's tasks, unless it is narrowed.
#[derive(Clone, Debug)]
pub struct Fault {
    syscall: String,
    task: Option<String>,
    nth: Option<usize>,
    argument: Option<(usize, u64)>,
    pub(super) effect: Effect,
    matches: usize,
}

impl Fault {
    pub fn fail(syscall: &str, errno: Errno) -> Self {
        Self::new(syscall, Effect::Fail(errno))
    }

    pub fn kill(syscall: &str) -> Self {
        Self::new(syscall, Effect::Kill)
    }

    fn new(syscall: &str, effect: Effect) -> Self {
        let is_known = cordon_abi::ROWS.iter().any(|row| row.name == syscall) || syscall.starts_with("syscall ");
        assert!(is_known, "there is no syscall {syscall}");
        Self { syscall: syscall.into(), task: None, nth: None, argument: None, effect, matches: 0 }
    }

    /// Strikes only the `nth` use, counted from 1.
    #[must_use]
    pub fn nth(self, nth: usize) -> Self {
        Self { nth: Some(nth), ..self }
    }

    /// Counts and strikes only the syscalls of the tasks that have this [label](Syscall::task).
    #[must_use]
    pub fn in_task(self, label: &str) -> Self {
        Self { task: Some(label.into()), ..self }
    }

    /// Counts and strikes only the syscalls that have this value for the argument at `index`.
    #[must_use]
    pub fn with_argument(self, index: usize, value: u64) -> Self {
        Self { argument: Some((index, value)), ..self }
    }

    /// Counts `syscall` if it is of this fault's kind, and returns whether to strike it.
    pub(super) fn strikes(&mut self, syscall: &Syscall) -> bool {
        if syscall.name != self.syscall || self.task.as_ref().is_some_and(|task| *task != syscall.task) {
            return false;
        }
        if self.argument.is_some_and(|(index, value)| syscall.args[index] != value) {
            return false;
        }
        self.matches += 1;
        self.nth.is_none_or(|nth| nth == self.matches)
    }
}

impl Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let which = self.nth.map_or("each".into(), |nth| format!("number {nth}"));
        write!(out, "{}, {which} of task {}, ", self.syscall, self.task.as_deref().unwrap_or("any"))?;
        match self.effect {
            Effect::Fail(errno) => write!(out, "fails with errno {}", errno.raw_os_error()),
            Effect::Kill => out.write_str("is killed"),
        }
    }
}
