//! Decides which stream goes on next. Streams run in parallel, as far as the log's order allows.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use cordon_log::Store;
use cordon_log::schema::Act;
use cordon_monitor::zygote::Zygote;
use cordon_monitor::{Error, Result, now};
use cordon_sys::trace::timer::WakeTimer;
use cordon_tracee::{Doing, Report, Tid};

use super::feed::Source;
use super::lane::{Lane, Progress};
use super::limits::{CHECK_EVERY, Limits, Meter};
use super::supplies::Supplies;
use super::{Audience, damaged};

/// How much of the log, in bytes of memory, is read ahead of the oldest event that is not over.
const LOOKAHEAD: usize = 48 << 20;
/// How many of the oldest lanes are considered when a processor is free. The very oldest can always go on.
const MOST_CONSIDERED: usize = 256;
/// How many killed processes may go without being waited for.
const MOST_DYING: usize = 64;

/// The empty box that a replay runs in.
pub struct Venue {
    pub supplies: Supplies,
    pub zygote: Zygote,
}

impl Venue {
    /// The calling process must have only one thread, which becomes the tracer.
    pub fn new(store: &Store, limits: Limits) -> Result<Self> {
        cordon_monitor::allow_many_descriptors();
        let (zygote, socket) = Zygote::start(Zygote::prepare()?, &[])?;
        Ok(Self { supplies: Supplies::new(store.clone(), socket, limits), zygote })
    }
}

/// What all the lanes use.
pub struct Shared<'a> {
    pub venue: Venue,
    pub source: &'a mut dyn Source,
    pub audience: &'a mut dyn Audience,
    /// The one process whose output is shown, if it is not all of them.
    pub shown: Option<u32>,
}

impl Shared<'_> {
    pub fn show_object(&mut self, object: u32) -> Result<()> {
        let content = self.venue.supplies.objects().get(&object);
        content.map_or(Ok(()), |content| self.audience.see_object(object, content)).map_err(Error::Output)
    }
}

/// Replays all of the source's events, and returns how many there were.
pub fn play(shared: Shared) -> Result<u64> {
    let (lanes, idle, running, outputs) = Default::default();
    let mut player = Player { shared, lanes, idle, running, outputs, weight: 0, events: 0 };
    player.play()?;
    for object in Vec::from_iter(player.shared.venue.supplies.objects().keys().copied()) {
        player.shared.show_object(object)?;
    }
    Ok(player.events)
}

struct Player<'a> {
    shared: Shared<'a>,
    lanes: HashMap<u32, Box<Lane>>,
    /// The lanes that have an event and are not running, by that event's order.
    idle: BTreeSet<(u64, u32)>,
    running: HashMap<Tid, u32>,
    /// The order of each of the events with output that are yet to be shown.
    outputs: VecDeque<u64>,
    weight: usize,
    events: u64,
}

impl Player<'_> {
    fn play(&mut self) -> Result<()> {
        let alarm = WakeTimer::new().doing("set a timer")?;
        alarm.set(Duration::from_micros(CHECK_EVERY), Duration::from_micros(CHECK_EVERY));
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        let mut next_check = now() + CHECK_EVERY;
        loop {
            self.read_ahead(self.idle.is_empty() && self.running.is_empty())?;
            while self.running.len() < processors && self.meter().dying() <= MOST_DYING && self.start_one()? {}
            if self.running.is_empty() && self.meter().dying() <= MOST_DYING {
                match self.idle.first().and_then(|(_, stream)| self.lanes[stream].queue.front()) {
                    // Nothing that comes later in the log can help the oldest event.
                    Some(oldest) => return Err(damaged(format!("event {} belongs to no process", oldest.number))),
                    None if self.shared.source.has_ended() => return Ok(()),
                    None => continue,
                }
            }
            if let Some(report) = cordon_tracee::wait()? {
                self.take(report)?;
            }
            if now() >= next_check {
                next_check = now() + CHECK_EVERY;
                self.shared.audience.progress(self.events);
                self.meter().progress();
                self.shared.venue.supplies.check_limits()?;
                for stream in self.running.values() {
                    self.lanes
                        .get_mut(stream)
                        .map_or(Ok(()), |it| it.check_budget(&self.shared.venue.supplies.meter))?;
                }
            }
        }
    }

    fn meter(&mut self) -> &mut Meter {
        &mut self.shared.venue.supplies.meter
    }

    fn read_ahead(&mut self, mut must: bool) -> Result<()> {
        while self.weight < LOOKAHEAD
            && let Some(events) = self.shared.source.take(std::mem::take(&mut must))?
        {
            for numbered in events {
                let stream = numbered.event.stream;
                if numbered.event.acts().any(|act| matches!(act, Act::Output(_))) {
                    self.outputs.push_back(numbered.order);
                }
                let lane = self.lanes.entry(stream).or_default();
                if lane.queue.is_empty() {
                    self.idle.insert((numbered.order, stream));
                }
                self.weight += numbered.weight;
                lane.queue.push_back(numbered);
            }
        }
        Ok(())
    }

    /// Takes the oldest event that can go on a step further. Returns false if there is none.
    fn start_one(&mut self) -> Result<bool> {
        let is_over = |stream: &u32, before: u64| {
            self.lanes.get(stream).and_then(|lane| lane.queue.front()).is_none_or(|front| front.order >= before)
        };
        let can_go_on = |(order, stream): &&(u64, u32)| {
            let lane = &self.lanes[stream];
            let follows =
                lane.queue.front().is_some_and(|front| front.event.after.iter().all(|it| is_over(it, *order)));
            follows && lane.can_go_on(self.outputs.front() == Some(order))
        };
        let Some(&(order, stream)) = self.idle.iter().take(MOST_CONSIDERED).find(can_go_on) else { return Ok(false) };
        self.idle.remove(&(order, stream));
        self.drive(stream, None).map(|()| true)
    }

    fn take(&mut self, report: Report) -> Result<()> {
        match report {
            Report::Stopped(stopped, stop) => match self.running.remove(&stopped.tid()) {
                Some(stream) => self.drive(stream, Some((stopped, stop))),
                None => Ok(()),
            },
            Report::Ended(tid, _) if self.running.contains_key(&tid) => Err(cordon_tracee::Error::Gone.into()),
            Report::Ended(tid, _) => {
                self.meter().forget(tid);
                Ok(())
            }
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
            if self.outputs.front() == Some(&done.order) {
                self.outputs.pop_front();
            }
            self.weight -= done.weight;
            self.events += 1;
            time = done.event.time;
        }
        match lane.queue.front() {
            Some(front) => drop(self.idle.insert((front.order, stream))),
            None if lane.is_vacant() => drop(self.lanes.remove(&stream)),
            None => {}
        }
        for (stream, child) in children {
            if self.shared.source.is_wanted(stream) {
                self.lanes.entry(stream).or_default().adopt(child, time)?;
            }
        }
        Ok(())
    }
}
