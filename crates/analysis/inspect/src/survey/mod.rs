//! One pass over a log, which keeps the books that the kernel kept: of processes, names, descriptors and sockets.
//!
//! Events from different processes are ordered by a clock, and a forger may write any. So nothing here insists that an
//! event make sense: one that does not is passed over.

mod descriptors;
mod inputs;
mod ledger;
mod memory;
mod names;
mod processes;
mod sockets;
mod transfers;
pub mod tree;

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cordon_abi::{Args, Role, Shape, failed, row};
use cordon_base::Result;
use cordon_log::Store;
use cordon_log::schema::{Act, Event, Fact, Point};

use self::descriptors::Descriptors;
use self::ledger::Ledger;
use self::memory::Objects;
use self::processes::Processes;
use self::sockets::Sockets;
pub use self::sockets::{Passage, Step};
use self::tree::Tree;
use crate::case::Pace;
use crate::departures::Departures;
use crate::history::{Moment, Node, NodeId};
use crate::{Case, History};

pub struct Survey<'a> {
    pace: Pace<'a>,
    /// Whether to keep each write and each passage, which a history has no use for.
    in_detail: bool,
    ledger: Ledger,
    processes: Processes,
    descriptors: Descriptors,
    tree: Tree,
    objects: Objects,
    sockets: Sockets,
    departures: Departures,
    store: &'a Store,
    variables: HashSet<Vec<u8>>,
}

/// All that a survey in detail has found.
pub struct Surveyed {
    pub history: History,
    pub tree: Tree,
    pub passages: Vec<Passage>,
    /// Each `NAME=value` that a program was started with.
    pub variables: HashSet<Vec<u8>>,
}

/// Who is behind an event.
#[derive(Clone, Copy)]
struct Actor {
    stream: u32,
    pid: u32,
    program: NodeId,
}

/// A call that has ended, perhaps in a later event than it began.
struct Call<'a> {
    by: Actor,
    number: u32,
    args: Args,
    result: i64,
    /// The descriptors that it takes data from and sends it to.
    from: Option<u32>,
    to: Option<u32>,
    /// Where in a regular file the data went or came from.
    offset: Option<u64>,
    /// The task's last event before the call began.
    after: u64,
    /// The event that holds its outcome.
    event: &'a Event,
}

impl Call<'_> {
    fn has_failed(&self) -> bool {
        failed(self.result)
    }
}

impl<'a> Survey<'a> {
    pub fn outline(case: Case<'a>) -> Result<History> {
        Ok(Self::run(case, u64::MAX, false)?.history)
    }

    /// Up to and including the event `until`.
    pub fn in_detail(case: Case<'a>, until: u64) -> Result<Surveyed> {
        Self::run(case, until, true)
    }

    fn run(case: Case<'a>, until: u64, in_detail: bool) -> Result<Surveyed> {
        let mut reader = case.recording.read()?;
        let pace = Pace::new(case, "reading the log", case.recording.summary()?.events.min(until));
        let (ledger, processes, descriptors, tree, objects, sockets, departures, variables) = Default::default();
        let store = &case.recording.store;
        let mut survey = Self {
            pace,
            in_detail,
            ledger,
            processes,
            descriptors,
            tree,
            objects,
            sockets,
            departures,
            store,
            variables,
        };
        for number in 1..=until {
            let Some(event) = &reader.next_event()? else { break };
            survey.ledger.now = Moment { event: number, time: event.time };
            survey.take(event)?;
        }
        survey.release_all_objects();

        let header = reader.header();
        let mut history = History {
            command: words(&header.command),
            started: header.started,
            seal: reader.seal().map(|seal| seal.stopped.clone()),
            head: reader.head().to_string(),
            has_agent: header.agent != 0,
            is_watched: header.watch.map(|it| it.has_guard || it.has_variants),
            ..survey.ledger.close()
        };
        // Until a run is over, what has not left may yet. Under a guard, it is being withheld for now.
        let is_over = history.seal.is_some() || history.has_alarm();
        if let Some(watch) = header.watch.filter(|it| is_over || it.has_guard) {
            for node in &mut history.nodes {
                if let Node::Connection(connection) = node {
                    survey.departures.settle(connection, watch);
                }
            }
        }
        Ok(Surveyed { history, tree: survey.tree, passages: survey.sockets.passages, variables: survey.variables })
    }

    fn take(&mut self, event: &Event) -> Result<()> {
        self.keep_pace()?;
        if let Some(Act::Begin(begin)) = event.acts().next() {
            self.begin(event, begin);
            if self.in_detail {
                self.learn_variables(event);
            }
        }
        let (actor, call) = self.follow_task(event).unzip();
        let call = call.flatten();
        for (index, fact) in event.notes.iter().enumerate().filter_map(|(index, it)| Some((index, it.fact.as_ref()?))) {
            self.keep_pace()?;
            match (fact, actor) {
                (Fact::Original(original), _) => self.learn_original(original, index),
                (Fact::Alarm(alarm), _) => self.alarmed(alarm),
                (Fact::Visitor(visitor), _) => self.learn_visitor(visitor),
                (Fact::Departure(departure), _) => self.departures.count(departure, self.ledger.now.event),
                (Fact::Directory(path), Some(actor)) => self.change_directory(actor, as_path(path)),
                (Fact::Signal(details), Some(actor)) => self.signalled(actor, details),
                _ => {}
            }
        }
        // After the originals, which tell a file that was there from one that the call has made.
        actor.into_iter().for_each(|actor| self.learn_descriptors(actor, event, call.as_ref()));
        if let Some(call) = &call {
            self.follow_sockets(call);
            self.follow_descriptors(call);
            if !call.has_failed() {
                self.follow_transfer(call);
                self.follow_names(call)?;
                self.follow_memory(call);
                self.follow_process(call);
            }
        }
        for act in event.acts().filter(|act| !matches!(act, Act::Write(_))) {
            self.keep_pace()?;
            match (act, actor) {
                (Act::Resize(resize), _) => self.objects.resize(resize),
                (Act::Release(object), _) => self.release_object(*object),
                (Act::Spawn(spawn), Some(actor)) => self.spawn(actor, spawn),
                (Act::End(end), Some(actor)) => self.end(actor, event.task, end.status),
                _ => {}
            }
        }
        Ok(())
    }

    /// Who is behind an event, and the call that it ends.
    fn follow_task<'e>(&mut self, event: &'e Event) -> Option<(Actor, Option<Call<'e>>)> {
        let task = self.processes.tasks.get_mut(&event.task).filter(|task| task.stream == event.stream)?;
        let by = Actor { stream: event.stream, pid: task.pid, program: self.processes.live.get(&task.pid)?.program };
        let previous = std::mem::replace(&mut task.latest, self.ledger.now.event);
        if let Some(Point::Call(call)) = &event.point {
            let args = std::array::from_fn(|index| call.args.get(index).copied().unwrap_or(0));
            task.call = Some((call.number, args, previous));
        }
        let call = event.outcome.and_then(|outcome| {
            let (number, args, after) = task.call.take()?;
            let shape = row(number).and_then(|row| row.shape(&args).ok()).unwrap_or(Shape::PLAIN);
            let [from, to] = [Role::Source, Role::Sink].map(|role| shape.arg(role, &args).map(|fd| fd as u32));
            Some(Call { by, number, args, from, to, result: outcome.result, offset: outcome.offset, after, event })
        });
        Some((by, call))
    }

    fn keep_pace(&mut self) -> Result<()> {
        self.pace.step(self.ledger.now.event)
    }
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn words(argv: &[Vec<u8>]) -> Vec<OsString> {
    argv.iter().map(|word| OsStr::from_bytes(word).into()).collect()
}
