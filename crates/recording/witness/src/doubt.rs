//! The ways in which an honest program comes to differ from its log, or to be out of a witness's sight.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    Killed,
    Faulted,
    FailedOpen,
    Race,
    Copy,
    Transformed,
    RawSocket,
    ProcessMemory,
    Unreadable,
    Overflow,
    Stopped,
}

impl Doubt {
    /// What the log says of it.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Killed => "a thread was killed before its last steps were logged",
            Self::Faulted => "a call was given bad memory, and may have been made twice",
            Self::FailedOpen => "an open that failed may have made the file",
            Self::Race => "several threads used it at once, in an order that the log may not have",
            Self::Copy => "the kernel copied from a file, which may have changed meanwhile",
            Self::Transformed => "the kernel was asked for TLS or urgent data, which changes the stream",
            Self::RawSocket => "it used a raw or ICMP socket, whose packets are not compared",
            Self::ProcessMemory => "it opened a process's memory for writing",
            Self::Unreadable => "cordon could not read the file, or keep its own copy",
            Self::Overflow => "there was more at once than the witnesses keep",
            Self::Stopped => "the run was stopped before it could be checked",
        }
    }
}

/// The thread that made a call, and two times in microseconds between which it did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub pid: u32,
    pub tid: u32,
    pub from: u64,
    pub until: u64,
    /// It may have been made before `from`, though not before another thread of its process had the turn.
    pub may_be_earlier: bool,
}

impl Span {
    /// Becomes the `next` call on the same file or stream, and returns whether that may have come first.
    pub(crate) fn is_overtaken_by(&mut self, next: Self) -> bool {
        let previous = std::mem::replace(self, next);
        previous.tid != next.tid && (next.from < previous.until || next.may_be_earlier && previous.pid != next.pid)
    }
}
