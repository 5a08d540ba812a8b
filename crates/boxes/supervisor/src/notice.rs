//! How the threads that watch a workload get the supervisor's attention while the box is up.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use cordon_base::OrLog;
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};

pub(crate) enum Notice {
    Log(String),
    Frozen(Vec<String>),
}

/// A queue that any thread can add to without waiting. What is added once the box is stopping is never read.
#[derive(Clone)]
pub struct Notices(Arc<Queue>);

struct Queue {
    waiting: Mutex<Vec<Notice>>,
    /// Readable while any is waiting.
    event: OwnedFd,
}

impl Notices {
    pub fn new() -> io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(Queue { waiting: Mutex::default(), event })))
    }

    /// Adds a line to the log of the box's service, if it has one.
    pub fn log(&self, note: String) {
        self.push(Notice::Log(note));
    }

    /// Says that an alarm has halted the workload for good. A foreground run returns with these `notes`, and the box
    /// stays as it is until it is stopped.
    pub fn frozen(&self, notes: Vec<String>) {
        self.push(Notice::Frozen(notes));
    }

    fn push(&self, notice: Notice) {
        self.0.waiting.lock().push(notice);
        rustix::io::write(&self.0.event, &1u64.to_ne_bytes()).or_log("wake the supervisor");
    }

    pub(crate) fn take(&self) -> Vec<Notice> {
        // This fails only if the count is zero already.
        let _ = rustix::io::read(&self.0.event, &mut [0; 8]);
        std::mem::take(&mut self.0.waiting.lock())
    }
}

impl AsFd for Notices {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.event.as_fd()
    }
}
