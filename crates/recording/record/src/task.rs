//! What the recorder knows of one thread.

use std::cell::RefCell;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;

use cordon_tracee::procfs::{self, Status};
use cordon_tracee::{Doing, Handle, Signal, Stop, Stopped, Tid};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::Stream;
use super::actions::Actions;
use super::calls::Pending;
use super::preempt::Seek;
use super::turns::Member;
use crate::filters::Filters;
use cordon_monitor::Result;
use cordon_monitor::exit_writes::ExitWrites;

#[derive(Debug)]
pub enum State {
    /// It may be running the program's instructions, or the agent's.
    Running,
    /// In a call, in a job-control stop, or on its way into a signal handler.
    InKernel,
    /// Waiting for the turn: with a stop that is yet to be handled, or else where its latest event left it.
    Parked(Box<Stopped>, Option<Stop>),
    /// It has the turn, and waits with this stop for the other variants to get as far.
    Meeting(Box<Stopped>, Stop),
    /// Its end is logged. It keeps the turn until the kernel has done with its memory.
    Ending,
}

#[derive(Debug)]
pub struct Task {
    pub tid: Tid,
    pub process: Tid,
    /// Its id, and its process's, inside the box.
    pub id: u32,
    pub pid: u32,
    pub stream: Stream,
    pub state: State,
    /// It has been let run since its latest point.
    pub ran: bool,
    pidfd: Handle<OwnedFd>,

    pub call: Option<Box<Pending>>,
    /// The call that `restart_syscall` would go on with.
    pub interrupted: Option<Box<Pending>>,
    /// When the wait began that its next call only repeats.
    pub waiting_since: Option<u64>,
    pub scratch: std::ops::Range<u64>,
    pub filters: Filters,
    /// Whether it has the descriptor table that its space's agent knows.
    pub uses_agent: bool,

    /// Signals that arrived where replay could not find the task.
    pub deferred: Vec<Signal>,
    /// Those of them that have been sent again, and whose details the kernel no longer has.
    pub raised: Vec<Signal>,
    /// The signal whose handler it is entering.
    pub entering: Option<Signal>,
    /// It has just left a signal handler.
    pub returned: bool,
    /// How many timer signals it has taken in a row, with no instruction between their handlers.
    pub catching_up: u8,
    /// A signal is blocked besides those in `signal_mask`, until its next event.
    pub muted: bool,
    pub signal_mask: u64,
    pub actions: Rc<RefCell<Actions>>,

    /// It has been asked to come to a point that can be logged.
    pub summoned: bool,
    pub seek: Option<Box<Seek>>,

    pub parting: ExitWrites,
}

impl Task {
    pub fn new(tid: Tid, stream: Stream, filters: Filters) -> Result<Box<Self>> {
        let status = Status::of(tid)?;
        Ok(Box::new(Self {
            tid,
            process: Tid(status.process),
            id: status.inner_tid,
            pid: status.inner_pid,
            stream,
            state: State::InKernel,
            ran: false,
            pidfd: Handle::default(),
            call: None,
            interrupted: None,
            waiting_since: None,
            scratch: 0..0,
            uses_agent: !filters.has_programs_own(),
            filters,
            deferred: Vec::new(),
            raised: Vec::new(),
            entering: None,
            returned: false,
            catching_up: 0,
            muted: false,
            signal_mask: 0,
            actions: Rc::default(),
            summoned: false,
            seek: None,
            parting: ExitWrites::default(),
        }))
    }

    pub fn member(&self) -> Member {
        Member { tid: self.tid, process: self.process, stream: self.stream }
    }

    /// Keeps a signal for its next event.
    pub fn defer(&mut self, signal: Signal) {
        const FIRST_QUEUED: i32 = 32;
        let merges = |it: &&mut Signal| {
            it.number() == signal.number() && (it.number() < FIRST_QUEUED || it.is_of_same_timer(&signal))
        };
        match self.deferred.iter_mut().find(merges) {
            Some(earlier) => earlier.absorb(&signal),
            None => self.deferred.push(signal),
        }
    }

    /// Sends it a signal, whose details are kept here since the kernel would change them.
    pub fn raise(&mut self, signal: Signal) -> Result<()> {
        // One that was merged with another, or taken by sigwait, never came back for its details.
        if self.raised.len() >= 256 {
            self.raised.remove(0);
        }
        self.raised.push(signal);
        Ok(self.tid.signal(signal.number())?)
    }

    pub fn pidfd(&self) -> Result<Arc<OwnedFd>> {
        const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);
        let open = || match pidfd_open(self.tid.as_pid(), PIDFD_THREAD) {
            // Before Linux 6.9 only a whole process has one.
            Err(rustix::io::Errno::INVAL) => pidfd_open(self.process.as_pid(), PidfdFlags::empty()),
            other => other,
        };
        Ok(self.pidfd.get(|| open().map_err(|cause| procfs::explain(self.tid, "open a task", cause)))?)
    }

    /// A copy of one of its descriptors, or `None` if that is not open.
    pub fn descriptor(&self, fd: u32) -> Result<Option<File>> {
        let Ok(fd) = fd.try_into() else { return Ok(None) };
        match pidfd_getfd(self.pidfd()?, fd, PidfdGetfdFlags::empty()) {
            Err(rustix::io::Errno::BADF) => Ok(None),
            other => Ok(Some(other.doing("look at a descriptor")?.into())),
        }
    }
}
