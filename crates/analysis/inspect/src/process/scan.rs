//! One pass over a log, which hands each event to the parts that it concerns.

use std::collections::HashSet;

use cordon_abi::{Role, Shape, row};
use cordon_base::Result;
use cordon_log::schema::{Act, Event, Fact, Point};

use super::call::{Actor, Call, as_path, words};
use super::descriptors::{self, Descriptors};
use super::hidden::Attempts;
use super::inputs::Inputs;
use super::memory::Objects;
use super::sockets::{SocketEvent, Sockets};
use super::state::State;
use super::{lifecycle, names, transfers};
use crate::file_tree::Tree;
use crate::history::{History, Moment, Node};
use crate::investigation::{Investigation, WorkMeter};

/// All that a scan in detail has found.
pub struct Scanned {
    pub history: History,
    pub tree: Tree,
    pub socket_events: Vec<SocketEvent>,
    /// Each `NAME=value` that a program was started with.
    pub variables: HashSet<Vec<u8>>,
}

pub fn history(investigation: Investigation) -> Result<History> {
    Ok(run(investigation, u64::MAX, false)?.history)
}

/// Up to and including the event `until`.
pub fn in_detail(investigation: Investigation, until: u64) -> Result<Scanned> {
    run(investigation, until, true)
}

fn run(investigation: Investigation, until: u64, in_detail: bool) -> Result<Scanned> {
    let mut reader = investigation.recording.read()?;
    let meter = WorkMeter::new(investigation, "reading the log", investigation.recording.summary()?.events.min(until));
    let mut scan = Scan {
        state: State::new(meter, in_detail),
        descriptors: Descriptors::default(),
        attempts: Attempts::new(reader.header()),
        objects: Objects::default(),
        sockets: Sockets::default(),
        inputs: Inputs::new(&investigation.recording.store),
    };
    for number in 1..=until {
        let Some(event) = &reader.next_event()? else { break };
        scan.state.builder.now = Moment { event: number, time: event.time };
        scan.follow(event)?;
    }
    let Scan { mut state, mut objects, sockets, inputs, .. } = scan;
    objects.release_all(&mut state);

    let header = reader.header();
    let mut history = History {
        command: words(&header.command),
        started: header.started,
        seal: reader.seal().map(|seal| seal.stopped.clone()),
        head: reader.head().to_string(),
        has_agent: header.agent != 0,
        has_witnesses: !header.witness_key.is_empty(),
        witnessed: reader.seal().and_then(|seal| seal.witnessed).unwrap_or_default(),
        is_watched: header.watch.map(|it| it.has_guard || it.has_variants),
        ..state.builder.close()
    };
    sockets.departures.name_hosts(&mut history);
    sockets.refusals.attribute(&mut history);
    // Until a run is over, what has not left may yet. Under a guard, it is being withheld for the time being.
    let is_over = history.seal.is_some() || history.has_alarm();
    if let Some(watch) = header.watch.filter(|it| is_over || it.has_guard) {
        for node in &mut history.nodes {
            if let Node::Connection(connection) = node {
                sockets.departures.settle(connection, watch);
            }
        }
    }
    Ok(Scanned { history, tree: state.tree, socket_events: sockets.socket_events, variables: inputs.variables })
}

struct Scan<'a> {
    state: State<'a>,
    descriptors: Descriptors,
    attempts: Attempts,
    objects: Objects,
    sockets: Sockets,
    inputs: Inputs<'a>,
}

impl Scan<'_> {
    fn follow(&mut self, event: &Event) -> Result<()> {
        let Self { state, descriptors, attempts, objects, sockets, inputs } = self;
        state.check_limits()?;
        if let Some(Act::Begin(begin)) = event.acts().next() {
            lifecycle::begin(state, event, begin);
            if state.in_detail {
                inputs.learn_variables(event);
            }
        }
        let (actor, call) = match follow_task(state, event) {
            Some((actor, call)) => (Some(actor), call),
            None => (None, None),
        };
        for (index, fact) in event.notes.iter().enumerate().filter_map(|(index, it)| Some((index, it.fact.as_ref()?))) {
            state.check_limits()?;
            match (fact, actor) {
                (Fact::Original(original), _) => names::learn_original(state, original, index),
                (Fact::Alarm(alarm), _) => lifecycle::alarmed(state, alarm),
                (Fact::Testimony(testimony), _) => lifecycle::testified(state, testimony),
                (Fact::Visitor(visitor), _) => sockets.learn_visitor(state, visitor),
                (Fact::Departure(departure), _) => sockets.departures.count(departure, state.builder.now.event),
                (Fact::Refusal(refusal), _) => {
                    sockets.refusals.note(refusal, state.builder.now.event);
                    lifecycle::enter_for(state, actor.map_or(0, |actor| actor.pid), refusal.into());
                }
                (Fact::Directory(path), Some(actor)) => lifecycle::change_directory(state, actor, as_path(path)),
                (Fact::Signal(details), Some(actor)) => lifecycle::signalled(state, actor, details),
                _ => {}
            }
        }
        // This comes after the originals, which tell a file that was there from one that the call has made.
        if let Some(actor) = actor {
            descriptors.learn(state, actor, event, call.as_ref());
        }
        if let Some(call) = &call {
            sockets.follow_call(state, call);
            attempts.follow_call(state, call);
            descriptors::follow_close(state, call);
            if !call.has_failed() {
                transfers::follow_call(state, sockets, inputs, call);
                names::follow_call(state, call)?;
                objects.follow_call(state, call);
                lifecycle::follow_call(state, call);
            }
        }
        for act in event.acts().filter(|act| !matches!(act, Act::Write(_))) {
            state.check_limits()?;
            match (act, actor) {
                (Act::Resize(resize), _) => objects.resize(resize),
                (Act::Release(object), _) => objects.release(state, *object),
                (Act::Spawn(spawn), Some(actor)) => lifecycle::spawn(state, actor, spawn),
                (Act::End(end), Some(actor)) => lifecycle::end(state, actor, event.task, end.status),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Who is behind an event, and the call that it ends.
fn follow_task<'e>(state: &mut State, event: &'e Event) -> Option<(Actor, Option<Call<'e>>)> {
    let task = state.processes.tasks.get_mut(&event.task).filter(|task| task.stream == event.stream)?;
    let by = Actor { stream: event.stream, pid: task.pid, program: state.processes.live.get(&task.pid)?.program };
    let previous = std::mem::replace(&mut task.latest, state.builder.now.event);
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
