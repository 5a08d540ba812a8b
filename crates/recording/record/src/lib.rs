//! The recorder.
//!
//! One thread traces the whole process tree. Each stop of a task is one [`Step`], which may log an event and ends by
//! saying what the task does next. Tasks that share memory take [`turns`]; a task that stops without the turn is parked
//! until it gets it. The turn changes hands, and signals are delivered, only where replay can find the task again: at a
//! system call, a fault or a landmark.
//!
//! The same loop [leads](lead) variants in lockstep, with a log or without.

mod actions;
mod agent;
mod calls;
mod checkpoint;
mod content;
mod descriptors;
mod exec;
mod files;
mod filter;
mod filters;
mod generated;
mod journal;
mod lead;
mod mapping;
mod names;
mod objects;
mod observed;
mod preempt;
mod process;
mod ring;
mod schedule;
mod scratch;
mod signals;
mod sockets;
mod space;
mod step;
mod task;
mod traps;
mod turns;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use cordon_abi::Args;
use cordon_log::schema::{AlarmRecord, Fact, Header, Seal, Terminal};
use cordon_log::{Content, Sealed, Store, WorkloadKind, Writer};
use cordon_sys::seccomp::Instruction;
use cordon_tracee::{Report, Stop, Stopped, Tid, TraceHooks, Until};

use self::space::Space;
#[cfg(doc)]
use self::step::Step;
use self::task::Task;
use cordon_lockstep::{Company, Engine};
use cordon_monitor::arch::CpuModel;
use cordon_monitor::{Error, Result};

/// The number of a stream, and so of an address space.
type Stream = u32;

/// The box around a recorded program.
pub trait RecorderHooks {
    /// Lets the first process go on to its exec.
    fn release(&self);
    /// The seccomp program that the box would have installed. The recorder applies it instead, since a call that a
    /// filter refuses never reaches a tracer.
    fn seccomp_filter(&self) -> Vec<Instruction>;
    /// Prepares for a call that `thread` is about to make. A result means that the call is already done.
    fn assist(&self, thread: Tid, number: u32, args: &Args) -> Option<i64>;
    fn warn(&self, message: &str);
    /// Kills every process.
    fn kill(&self);
    fn is_killed(&self) -> bool;
    /// Whether the run was cut off because cordon itself was killed. Its recording is then left unsealed.
    fn is_abandoned(&self) -> bool;
}

#[derive(Debug)]
pub struct Options {
    /// Log common calls inside the process, which is faster but within a hostile program's reach.
    pub agent: bool,
    pub cpu: CpuModel,
    /// How much processor time the box uses between checkpoints, if it has any.
    pub checkpoint_every: Option<Duration>,
    /// What the user's terminal is sent, if the program has one.
    pub terminal: Option<Receiver<Terminal>>,
    /// Who comes through the box's published ports, and what leaves the box.
    pub gate: Option<Receiver<Fact>>,
    /// The guard.
    pub observer: Option<Arc<dyn TraceHooks>>,
    pub alarms: Option<Receiver<AlarmRecord>>,
    /// Events are timed from here, in microseconds of `CLOCK_MONOTONIC`.
    pub began: u64,
}

impl Default for Options {
    /// For a run that begins now.
    fn default() -> Self {
        let (checkpoint_every, terminal, gate, observer, alarms) = Default::default();
        let (cpu, began) = (CpuModel::native(), cordon_monitor::now());
        Self { agent: true, cpu, checkpoint_every, terminal, gate, observer, alarms, began }
    }
}

impl Options {
    /// The header for a recording with these options.
    pub fn header(&mut self, command: Vec<Vec<u8>>) -> Header {
        let agent = if self.agent { cordon_abi::agent::VERSION } else { 0 };
        let mut header = Header { agent, ..Header::new(WorkloadKind::Process, command) };
        self.cpu.describe(&mut header);
        header
    }
}

/// A recording that was finished and sealed.
#[derive(Debug)]
pub struct Recorded {
    pub sealed: Sealed,
    /// The run was stopped because the log reached its limit.
    pub full: bool,
}

/// Records the process `first`, which is about to exec, and all that it starts, until they have all ended. With
/// no `log` they are only led in lockstep.
///
/// If they can no longer be recorded they are killed. The calling thread becomes their tracer, so it should end next.
pub fn record(
    first: Tid,
    options: Options,
    log: Option<(Writer, Store)>,
    surroundings: &dyn RecorderHooks,
    lockstep: Option<Engine>,
) -> Unsealed {
    let (lockstep, on_divergence) = lockstep.map(|it| (it.options, it.on_divergence)).unzip();
    cordon_monitor::allow_many_descriptors();
    let (writer, store) = log.unzip();
    let mut journal = journal::Journal::new(writer, options.began);
    let outcome = first_exec(first, surroundings).and_then(|stopped| {
        let Some(stopped) = stopped else { return Ok(()) };
        (journal.terminal, journal.gate, journal.alarms) = (options.terminal, options.gate, options.alarms);
        let contents = content::Contents::new(store);
        let agent = options.agent.then(|| contents.put(agent::IMAGE)).transpose()?;
        let mut recorder = Recorder {
            surroundings,
            observer: options.observer,
            on_divergence,
            company: lockstep.map(|it| Company::new(it, agent.map(|_| agent::IMAGE))).transpose()?,
            builds: Vec::new(),
            journal: &mut journal,
            tasks: HashMap::new(),
            spaces: HashMap::new(),
            last_stream: 0,
            turns: turns::Turns::default(),
            agenda: schedule::Agenda::default(),
            clock: options.checkpoint_every.map(checkpoint::clock::Clock::new),
            contents,
            objects: objects::Objects::default(),
            ways: names::Ways::default(),
            outputs: files::Outputs::default(),
            processor: options.cpu,
            agent,
            warned: HashSet::new(),
        };
        recorder.adopt_first(stopped)?;
        recorder.run()?;
        Ok(cordon_tracee::take_deferred()?)
    });
    let full = journal.is_full();
    if outcome.is_err() || full {
        surroundings.kill();
    }
    let outcome = outcome.and_then(|()| match surroundings.is_abandoned() {
        true => Ok(cordon_tracee::Doing::doing(Err(std::io::ErrorKind::Interrupted), "finish the run")?),
        false => Ok(()),
    });
    journal.drain();
    Unsealed { journal, outcome, full }
}

/// A run whose programs have ended. Their last output may still leave the box, or raise an alarm.
pub struct Unsealed {
    journal: journal::Journal,
    outcome: Result<()>,
    full: bool,
}

impl Unsealed {
    /// Call it once the gate has closed. A run with no log returns nothing.
    pub fn seal(self) -> Result<Option<Recorded>> {
        let Self { journal, outcome, full } = self;
        let stopped = match &outcome {
            Ok(()) if full => Some("its log reached the size limit".into()),
            Ok(()) => Some(String::new()),
            Err(Error::Unrecordable(what)) => Some(what.to_string()),
            Err(_) => None,
        };
        // If the log failed, the reason is the writer's.
        let sealed = journal.finish(stopped.map(|stopped| Seal { stopped }))?;
        outcome?;
        Ok(sealed.map(|sealed| Recorded { sealed, full }))
    }
}

/// Lets the process search for its program unrecorded. `None` if it finds none.
fn first_exec(first: Tid, surroundings: &dyn RecorderHooks) -> Result<Option<Stopped>> {
    first.seize(libc::PTRACE_O_TRACESECCOMP | libc::PTRACE_O_TRACEEXIT)?;
    surroundings.release();
    loop {
        let resumed = match cordon_tracee::wait()? {
            Some(Report::Ended(..)) => return Ok(None),
            Some(Report::Stopped(stopped, Stop::Executed(_))) => return Ok(Some(stopped)),
            Some(Report::Stopped(stopped, Stop::Signal(signal))) => stopped.deliver(&signal, Until::Event),
            Some(Report::Stopped(stopped, _)) => stopped.resume(Until::Event),
            None => Ok(()),
        };
        unless_gone(resumed.map_err(Error::from))?;
    }
}

/// A task that was killed reports its end next, so what was being done to it no longer matters.
fn unless_gone(result: Result<()>) -> Result<()> {
    result.or_else(|error| if error.is_gone() { Ok(()) } else { Err(error) })
}

struct Recorder<'a> {
    surroundings: &'a dyn RecorderHooks,
    observer: Option<Arc<dyn TraceHooks>>,
    company: Option<Company>,
    on_divergence: Option<Box<dyn Fn(cordon_lockstep::Divergence) + 'a>>,
    /// The differently built programs that are the variants, the leader's first.
    builds: Vec<descriptors::Open>,
    journal: &'a mut journal::Journal,
    /// During a step, its task and its space are not in here.
    tasks: HashMap<Tid, Box<Task>>,
    spaces: HashMap<Stream, Box<Space>>,
    last_stream: Stream,
    turns: turns::Turns,
    agenda: schedule::Agenda,
    clock: Option<checkpoint::clock::Clock>,
    contents: content::Contents,
    objects: objects::Objects,
    ways: names::Ways,
    outputs: files::Outputs,
    processor: CpuModel,
    /// The agent's image, unless the recording is strict.
    agent: Option<Content>,
    warned: HashSet<String>,
}

impl Recorder<'_> {
    fn new_stream(&mut self) -> Stream {
        self.last_stream += 1;
        self.last_stream
    }

    fn warn_once(&mut self, message: String) {
        // A program can make up any number of unknown calls.
        if self.warned.len() < 64 && self.warned.insert(message.clone()) {
            self.surroundings.warn(&message);
        }
    }
}
