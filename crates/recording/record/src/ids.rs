//! How tasks and address spaces are named.

use cordon_tracee::Tid;

/// The number of a stream of events, and so of an address space. The first is 1.
pub type Stream = u32;

/// All the names of one task. They change only at an exec, which the recorder treats as the start of a new task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskIds {
    pub tid: Tid,
    /// The id of its process's first thread.
    pub process: Tid,
    /// The same two inside the box, as the program and the log have them.
    pub inner_tid: u32,
    pub inner_pid: u32,
    /// The thread as it sees itself, which differs in a PID namespace that the box has made.
    pub own_tid: u32,
    pub stream: Stream,
}

#[cfg(test)]
impl TaskIds {
    /// The only thread of a process, all of whose ids are `number`.
    pub(crate) fn numbered(number: u32) -> Self {
        let tid = Tid(number as i32);
        Self { tid, process: tid, inner_tid: number, inner_pid: number, own_tid: number, stream: number }
    }
}
