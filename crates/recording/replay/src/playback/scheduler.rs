//! Decides which stream goes on next. Streams run in parallel, as far as the log's order allows.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use cordon_monitor::{Error, Result, now};
use cordon_sys::trace::timer::WakeTimer;
use cordon_tracee::{Doing, Report, Tid};

use super::source::Treatment;
use super::stream::{Progress, Shared, Stream, has_output};
use crate::error::damaged;
use crate::limits::{CHECK_EVERY, Meter};

/// How much of the log, in bytes of memory, is read ahead of the oldest event that is not over.
const LOOKAHEAD: usize = 48 << 20;
/// How many of the oldest streams are considered when a CPU is free. The very oldest can always go on.
const MOST_CONSIDERED: usize = 256;
/// How many killed processes may go without being waited for.
const MOST_DYING: usize = 64;

/// Replays all of the source's events, and returns how many there were.
pub fn run(shared: Shared) -> Result<u64> {
    let mut scheduler = Scheduler {
        shared,
        streams: HashMap::new(),
        idle: BTreeSet::new(),
        running: HashMap::new(),
        outputs: VecDeque::new(),
        weight: 0,
        events: 0,
    };
    scheduler.run()?;
    let Shared { environment, hooks, .. } = &mut scheduler.shared;
    for (object, content) in environment.resources.objects() {
        hooks.on_shared_object(*object, content).map_err(Error::Output)?;
    }
    Ok(scheduler.events)
}

struct Scheduler<'a> {
    /// Declared before the environment, so that the processes are dropped first.
    streams: HashMap<u32, Box<Stream>>,
    shared: Shared<'a>,
    /// The streams that have an event and are not running, by that event's order.
    idle: BTreeSet<(u64, u32)>,
    running: HashMap<Tid, u32>,
    /// The order of each event whose output is yet to be shown.
    outputs: VecDeque<u64>,
    /// The memory that the queued events take.
    weight: usize,
    events: u64,
}

impl Scheduler<'_> {
    fn run(&mut self) -> Result<()> {
        // The timer ends a wait for a process that computes, so that the limits are still checked.
        let timer = WakeTimer::new().doing("set a timer")?;
        timer.set(Duration::from_micros(CHECK_EVERY), Duration::from_micros(CHECK_EVERY));
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let mut next_check = now() + CHECK_EVERY;
        loop {
            self.read_ahead(self.idle.is_empty() && self.running.is_empty())?;
            while self.running.len() < cpus && self.meter().dying() <= MOST_DYING && self.advance_one()? {}
            if self.running.is_empty() && self.meter().dying() <= MOST_DYING {
                match self.idle.first().and_then(|(_, id)| self.streams[id].queue.front()) {
                    // Nothing that comes later in the log can help the oldest event.
                    Some(oldest) => return Err(damaged(format!("event {} belongs to no process", oldest.number))),
                    None if self.shared.source.has_ended() => return Ok(()),
                    None => continue,
                }
            }
            if let Some(report) = cordon_tracee::wait()? {
                self.take_report(report)?;
            }
            if now() >= next_check {
                next_check = now() + CHECK_EVERY;
                self.check_limits()?;
            }
        }
    }

    fn meter(&mut self) -> &mut Meter {
        &mut self.shared.environment.resources.meter
    }

    fn check_limits(&mut self) -> Result<()> {
        self.shared.hooks.on_progress(self.events);
        let resources = &mut self.shared.environment.resources;
        resources.meter.progress();
        resources.check_limits()?;
        for id in self.running.values() {
            stream_mut(&mut self.streams, *id).check_budget(&resources.meter)?;
        }
        Ok(())
    }

    /// With `must_wait`, does not return before there are more events or the source has ended.
    fn read_ahead(&mut self, mut must_wait: bool) -> Result<()> {
        while self.weight < LOOKAHEAD
            && let Some(events) = self.shared.source.take(std::mem::take(&mut must_wait))?
        {
            for queued in events {
                if queued.treatment == Treatment::Replay && has_output(&queued.event) {
                    self.outputs.push_back(queued.order);
                }
                let stream = self.streams.entry(queued.event.stream).or_default();
                if stream.queue.is_empty() {
                    self.idle.insert((queued.order, queued.event.stream));
                }
                self.weight += queued.weight;
                stream.queue.push_back(queued);
            }
        }
        Ok(())
    }

    /// Takes the oldest event that can go on a step further. Returns false if there is none.
    fn advance_one(&mut self) -> Result<bool> {
        let is_past = |id: &u32, order: u64| {
            self.streams.get(id).and_then(|stream| stream.queue.front()).is_none_or(|front| front.order >= order)
        };
        let can_advance = |(order, id): &&(u64, u32)| {
            let stream = &self.streams[id];
            stream.queue.front().is_some_and(|front| front.event.after.iter().all(|other| is_past(other, *order)))
                && stream.can_advance(self.outputs.front() == Some(order))
        };
        let Some(&(order, id)) = self.idle.iter().take(MOST_CONSIDERED).find(can_advance) else { return Ok(false) };
        self.idle.remove(&(order, id));
        let progress = stream_mut(&mut self.streams, id).advance(&mut self.shared)?;
        self.note_progress(id, progress)?;
        Ok(true)
    }

    fn take_report(&mut self, report: Report) -> Result<()> {
        match report {
            Report::Stopped(stopped, stop) => {
                let Some(id) = self.running.remove(&stopped.tid()) else { return Ok(()) };
                let resources = &mut self.shared.environment.resources;
                let progress = stream_mut(&mut self.streams, id).stopped(stopped, stop, resources)?;
                self.note_progress(id, progress)
            }
            Report::Ended(tid, _) if self.running.contains_key(&tid) => Err(cordon_tracee::Error::Gone.into()),
            Report::Ended(tid, _) => {
                self.meter().forget(tid);
                Ok(())
            }
        }
    }

    fn note_progress(&mut self, id: u32, progress: Progress) -> Result<()> {
        let (events, made) = match progress {
            Progress::Running(tid) => {
                self.running.insert(tid, id);
                return Ok(());
            }
            Progress::Done { events, made } => (events, made),
        };
        let stream = stream_mut(&mut self.streams, id);
        let mut time = 0;
        for done in stream.queue.drain(..events) {
            if self.outputs.front() == Some(&done.order) {
                self.outputs.pop_front();
            }
            self.weight -= done.weight;
            self.events += u64::from(done.treatment != Treatment::Abandon);
            time = done.event.time;
        }
        if let Some(front) = stream.queue.front() {
            self.idle.insert((front.order, id));
        } else if stream.is_vacant() {
            self.streams.remove(&id);
        }
        for (id, paused) in made {
            if self.shared.source.is_wanted(id) {
                self.streams.entry(id).or_default().adopt(paused, time)?;
            }
        }
        Ok(())
    }
}

fn stream_mut(streams: &mut HashMap<u32, Box<Stream>>, id: u32) -> &mut Stream {
    streams.get_mut(&id).expect("a stream lasts while it has events")
}
