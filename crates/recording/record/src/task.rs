//! What the recorder knows of one thread.

use std::ops::Range;

use cordon_log::schema::Event;
use cordon_monitor::Result;
use cordon_monitor::exit_writes::ExitWrites;
use cordon_tracee::procfs::Status;
use cordon_tracee::{Registers, Signal, Stop, Stopped, Tid};

use crate::ids::{Stream, TaskIds};
use crate::pidfd::Pidfd;
use crate::preempt::search::Search;
use crate::seccomp::filters::Filters;
use crate::signal::actions::Actions;
use crate::signal::state::SignalState;
use crate::syscall::Syscall;
use crate::waits::state::CutWait;

#[derive(Debug)]
pub enum State {
    /// It may be running the program's instructions, or the agent's.
    Running,
    /// It is in a syscall, in a job-control stop, or on its way into a signal handler.
    InKernel,
    /// It waits for the turn: with a stop that is yet to be handled, or else where its latest event left it.
    Parked(Box<Stopped>, Option<Stop>),
    /// It has the turn, and waits with this stop for its followers to get as far.
    AwaitingFollowers(Box<Stopped>, Stop),
    /// Its end is logged. It keeps the turn until the kernel has done with its memory.
    Ending,
}

/// A leader's task leaves the turn to those that it has woken from a futex.
#[derive(Clone, Copy, Debug)]
pub struct Courtesy {
    pub since: u64,
    pub futex: u64,
}

/// How far a syscall has got that was trapped for the sake of a container's filter, and made again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remade {
    Refused {
        number: u32,
        result: i64,
    },
    Allowed {
        number: u32,
    },
    /// It is in the kernel as if the recorder had made it, and must return to `ip`.
    Displaced {
        ip: u64,
    },
}

#[derive(Debug)]
pub struct Task {
    pub ids: TaskIds,
    pub pidfd: Pidfd,
    pub state: State,
    /// It has been let run since its latest event.
    pub has_run: bool,
    pub courtesy: Option<Courtesy>,

    /// The syscall that it is in.
    pub syscall: Option<Box<Syscall>>,
    /// The syscall that `restart_syscall` would go on with.
    pub interrupted: Option<Box<Syscall>>,
    /// The syscall that it has just asked of the vsyscall page.
    pub vsyscall: Option<u32>,
    /// The wait that its next syscall only repeats.
    pub cut_wait: Option<CutWait>,
    /// Its block of scratch memory, which is empty until it needs one.
    pub scratch: Range<u64>,
    /// No block could be had for its next syscall.
    pub lacks_scratch: bool,
    pub filters: Filters,
    pub remade: Option<Remade>,
    /// It has the descriptor table that its space's agent knows, and no seccomp filter of its own.
    pub uses_agent: bool,

    pub signals: SignalState,
    pub actions: Actions,

    /// It has been asked to come to a point that can be logged.
    pub is_stop_requested: bool,
    pub search: Option<Box<Search>>,

    pub exit_writes: ExitWrites,
    /// Its personality makes all readable memory that it maps executable.
    pub read_implies_exec: bool,

    /// The tasks that it believes it is tracing.
    pub tracees: Vec<Tracee>,
    /// Another task believes it is tracing this one, which therefore runs no instruction.
    pub is_attached: bool,
    /// Its general registers at its latest stop that was handled.
    pub last_registers: Registers,
}

/// A task that another has attached.
#[derive(Debug)]
pub struct Tracee {
    pub ids: TaskIds,
    /// A wait has told the tracer that it has stopped.
    pub is_reported: bool,
}

impl Task {
    pub fn new(tid: Tid, stream: Stream, filters: Filters) -> Result<Box<Self>> {
        let status = Status::of(tid)?;
        let process = Tid(status.process);
        Ok(Box::new(Self {
            ids: TaskIds {
                tid,
                process,
                inner_tid: status.inner_tid,
                inner_pid: status.inner_pid,
                own_tid: status.own_tid,
                stream,
            },
            pidfd: Pidfd::new(tid, process),
            state: State::InKernel,
            has_run: false,
            courtesy: None,
            syscall: None,
            interrupted: None,
            vsyscall: None,
            cut_wait: None,
            scratch: 0..0,
            lacks_scratch: false,
            uses_agent: !filters.has_programs_own(),
            filters,
            remade: None,
            signals: SignalState::default(),
            actions: Actions::default(),
            is_stop_requested: false,
            search: None,
            exit_writes: ExitWrites::default(),
            read_implies_exec: false,
            tracees: Vec::new(),
            is_attached: false,
            last_registers: Registers::default(),
        }))
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running)
    }

    /// The protection that the kernel gives memory for which this task asks for `wanted`.
    pub fn granted(&self, wanted: i32) -> i32 {
        if self.read_implies_exec && wanted & libc::PROT_READ != 0 { wanted | libc::PROT_EXEC } else { wanted }
    }

    /// An event of this task's with nothing in it yet.
    pub fn blank_event(&self) -> Event {
        Event { stream: self.ids.stream, task: self.ids.inner_tid, ..Event::default() }
    }

    /// Sends it a signal. The details are kept for when it arrives, since the kernel changes them.
    pub fn raise(&mut self, signal: Signal) -> Result<()> {
        self.signals.note_raised(signal);
        Ok(self.ids.tid.signal(signal.number())?)
    }
}
