//! Replay.
//!
//! Each stream of the log gets a [`process`] in an empty box, with one real thread that plays all of the stream's tasks
//! in turn. No call of the program's ever reaches the kernel. Streams run in parallel, as far as the log's order allows.

mod feed;
mod lane;
mod process;
mod ring;
mod search;
mod selection;
mod supplies;
mod zygote;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use cordon_log::schema::{Act, Event, Seal};
use cordon_log::{Error as LogError, Hash, Recording};
use cordon_sys::trace::alarm::Alarm;
use cordon_tracee::{Doing, Report, Tid};

use self::feed::Feed;
use self::lane::{Lane, Progress};
use self::supplies::Supplies;
use self::zygote::Zygote;
use crate::{Error, Processor, Result, now};

/// How much of the log, in bytes of memory, is read ahead of the oldest event that is not over.
const LOOKAHEAD: usize = 48 << 20;
/// The most address spaces that a recording may have at once.
const MOST_PROCESSES: usize = 8192;
/// How often running processes are checked against their budgets, in microseconds.
const CHECK_EVERY: u64 = 500_000;

/// Where a replay's regenerated output goes.
pub trait Audience {
    /// `channel` is 1 for standard output and 2 for standard error.
    fn output(&mut self, channel: u32, bytes: &[u8]) -> std::io::Result<()>;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Replay only this process, and whatever it cannot do without. Only its own output is shown.
    pub pid: Option<u32>,
}

/// A replay that was faithful as far as the log goes.
#[derive(Clone, Debug)]
pub struct Replayed {
    /// How many events were replayed.
    pub events: u64,
    /// `None` if the recording was never finished.
    pub seal: Option<Seal>,
    pub head: Hash,
}

/// An event, with its place in the log.
#[derive(Debug)]
struct Numbered {
    number: u64,
    weight: usize,
    event: Event,
}

/// Replays a recording. The calling process must have only one thread, which becomes the tracer.
pub fn replay(recording: &Recording, options: Options, audience: &mut dyn Audience) -> Result<Replayed> {
    let reader = recording.read()?;
    Processor::check(reader.header())?;
    if reader.header().agent > cordon_abi::agent::VERSION {
        return Err(LogError::TooNew(cordon_log::FORMAT_VERSION + 1).into());
    }
    let selection = options.pid.map(|pid| selection::Selection::of(recording, pid)).transpose()?;
    crate::allow_many_descriptors();
    let (zygote, socket) = Zygote::start()?;
    let shared =
        Shared { supplies: Supplies::new(recording.store.clone(), socket), zygote, audience, shown: options.pid };
    let mut player = Player {
        feed: Feed::start(reader, selection)?,
        shared,
        lanes: HashMap::new(),
        idle: BTreeSet::new(),
        running: HashMap::new(),
        outputs: VecDeque::new(),
        weight: 0,
        events: 0,
    };
    player.play()?;
    let (seal, head) = player.feed.finish()?;
    Ok(Replayed { events: player.events, seal, head })
}

/// What all the lanes use.
struct Shared<'a> {
    supplies: Supplies,
    zygote: Zygote,
    audience: &'a mut dyn Audience,
    shown: Option<u32>,
}

struct Player<'a> {
    feed: Feed,
    shared: Shared<'a>,
    lanes: HashMap<u32, Box<Lane>>,
    /// The lanes that have an event and are not running, by that event's number.
    idle: BTreeSet<(u64, u32)>,
    running: HashMap<Tid, u32>,
    /// The numbers of the events with output that are yet to be shown.
    outputs: VecDeque<u64>,
    weight: usize,
    events: u64,
}

impl Player<'_> {
    fn play(&mut self) -> Result<()> {
        let alarm = Alarm::new().doing("set a timer")?;
        alarm.set(Duration::from_micros(CHECK_EVERY), Duration::from_micros(CHECK_EVERY));
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        let mut next_check = now() + CHECK_EVERY;
        loop {
            self.read_ahead(self.idle.is_empty() && self.running.is_empty());
            while self.running.len() < processors && self.start_one()? {}
            if self.running.is_empty() {
                match self.idle.first() {
                    // Nothing that comes later in the log can help the oldest event.
                    Some((number, _)) => return Err(damaged(format!("event {number} belongs to no process"))),
                    None if self.feed.has_ended() => return Ok(()),
                    None => continue,
                }
            }
            if let Some(report) = cordon_tracee::wait()? {
                self.take(report)?;
            }
            if now() >= next_check {
                next_check = now() + CHECK_EVERY;
                self.running
                    .values()
                    .try_for_each(|stream| self.lanes.get_mut(stream).map_or(Ok(()), |it| it.check_budget()))?;
            }
        }
    }

    fn read_ahead(&mut self, mut must: bool) {
        while self.weight < LOOKAHEAD
            && let Some(events) = self.feed.take(std::mem::take(&mut must))
        {
            for numbered in events {
                let stream = numbered.event.stream;
                if numbered.event.acts().any(|act| matches!(act, Act::Output(_))) {
                    self.outputs.push_back(numbered.number);
                }
                let lane = self.lanes.entry(stream).or_default();
                if lane.queue.is_empty() {
                    self.idle.insert((numbered.number, stream));
                }
                self.weight += numbered.weight;
                lane.queue.push_back(numbered);
            }
        }
    }

    /// Takes the oldest event that can go on a step further. Returns false if there is none.
    fn start_one(&mut self) -> Result<bool> {
        let is_over = |stream: &u32, before: u64| {
            self.lanes.get(stream).and_then(|lane| lane.queue.front()).is_none_or(|front| front.number >= before)
        };
        let can_go_on = |(number, stream): &&(u64, u32)| {
            let lane = &self.lanes[stream];
            let follows =
                lane.queue.front().is_some_and(|front| front.event.after.iter().all(|it| is_over(it, *number)));
            follows && lane.can_go_on(self.outputs.front() == Some(number))
        };
        let Some(&(number, stream)) = self.idle.iter().find(can_go_on) else { return Ok(false) };
        self.idle.remove(&(number, stream));
        self.drive(stream, None).map(|()| true)
    }

    fn take(&mut self, report: Report) -> Result<()> {
        match report {
            Report::Stopped(stopped, stop) => match self.running.remove(&stopped.tid()) {
                Some(stream) => self.drive(stream, Some((stopped, stop))),
                None => Ok(()),
            },
            Report::Ended(tid, _) if self.running.contains_key(&tid) => Err(cordon_tracee::Error::Gone.into()),
            Report::Ended(..) => Ok(()),
        }
    }

    /// Lets a lane take one step, with the stop of its process if that was running.
    fn drive(&mut self, stream: u32, stop: Option<(cordon_tracee::Stopped, cordon_tracee::Stop)>) -> Result<()> {
        let lane = self.lanes.get_mut(&stream).expect("a lane lasts while it has events");
        let progress = match stop {
            Some((stopped, stop)) => lane.stopped(stopped, stop)?,
            None => lane.go_on(&mut self.shared)?,
        };
        let (events, children) = match progress {
            Progress::Running(tid) => {
                self.running.insert(tid, stream);
                return Ok(());
            }
            Progress::Done { events, forked } => (events, forked),
        };
        let mut time = 0;
        for done in lane.queue.drain(..events) {
            if self.outputs.front() == Some(&done.number) {
                self.outputs.pop_front();
            }
            self.weight -= done.weight;
            self.events += 1;
            time = done.event.time;
        }
        match lane.queue.front() {
            Some(front) => drop(self.idle.insert((front.number, stream))),
            None if lane.is_vacant() => drop(self.lanes.remove(&stream)),
            None => {}
        }
        for (stream, child) in children {
            if self.feed.is_wanted(stream) {
                self.lanes.entry(stream).or_default().adopt(child, time)?;
            }
        }
        if self.lanes.len() > MOST_PROCESSES
            && self.lanes.values().filter(|lane| !lane.is_vacant()).count() > MOST_PROCESSES
        {
            return Err(damaged(format!("it has more than {MOST_PROCESSES} processes at once")));
        }
        Ok(())
    }
}

fn damaged(what: impl Into<String>) -> Error {
    LogError::damaged(what).into()
}
