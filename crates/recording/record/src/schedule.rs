//! The recorder's loop: takes each report of a task, and hands out turns.

use std::collections::HashMap;
use std::time::Duration;

use cordon_log::schema::Event;
use cordon_sys::trace::timer::WakeTimer;
use cordon_tracee::{Doing, Report, Stop, Stopped, Tid, procfs};

use super::step::Step;
use super::task::State;
use super::{Recorder, Stream, unless_gone};
use cordon_monitor::{Result, now};

/// How often rings are drained and events handed to the writer. All times are microseconds.
const TICK: u64 = 10_000;
/// The same while a ring fills fast. What is drained as the task runs does not hold it up at its next stop.
const HURRIED_TICK: u64 = 1_000;
/// How long a summoned task has to make a system call before it is interrupted.
pub const GRACE: u64 = 300;

/// What the loop has yet to do.
#[derive(Debug, Default)]
pub struct Agenda {
    /// When to look at a task again.
    due: HashMap<Tid, u64>,
    /// Streams in whose groups the turn may have to change hands.
    unsettled: Vec<Stream>,
    /// New tasks that reported before their parents did.
    early: HashMap<Tid, Report>,
    /// A ring has been filling fast.
    pub hurried: bool,
}

impl Agenda {
    /// Keeps an earlier time, if there is one.
    pub fn remind(&mut self, tid: Tid, time: u64) {
        self.due.entry(tid).and_modify(|due| *due = time.min(*due)).or_insert(time);
    }

    /// Keeps any other time.
    pub fn remind_at_all(&mut self, tid: Tid, time: u64) {
        self.due.entry(tid).or_insert(time);
    }

    pub fn cancel(&mut self, tid: Tid) {
        self.due.remove(&tid);
    }

    pub fn unsettle(&mut self, stream: Stream) {
        self.unsettled.push(stream);
    }

    /// The first stop of a task that has just been made. `None` if it was killed first.
    pub fn first_stop(&mut self, tid: Tid) -> Result<Option<(Stopped, Stop)>> {
        match self.early.remove(&tid) {
            Some(Report::Stopped(stopped, stop)) => Ok(Some((stopped, stop))),
            Some(Report::Ended(..)) => Ok(None),
            None => match cordon_tracee::wait_for(tid) {
                Err(cordon_tracee::Error::Gone) => Ok(None),
                other => Ok(Some(other?)),
            },
        }
    }
}

impl Recorder<'_> {
    pub fn run(&mut self) -> Result<()> {
        let alarm = WakeTimer::new().doing("set a timer")?;
        let (mut next_tick, mut armed) = (0, 0);
        while !self.journal.is_full() {
            self.await_observer()?;
            self.await_verdict()?;
            let mut time = now();
            if time >= next_tick {
                self.tick()?;
                next_tick = time + if std::mem::take(&mut self.agenda.hurried) { HURRIED_TICK } else { TICK };
            }
            let due: Vec<Tid> = self.agenda.due.extract_if(|_, due| *due <= time).map(|(tid, _)| tid).collect();
            for tid in due {
                unless_gone(self.attend(tid))?;
            }
            while let Some(stream) = self.agenda.unsettled.pop() {
                self.settle(stream)?;
            }

            time = now();
            let next = self.agenda.due.values().copied().fold(next_tick, u64::min);
            if next <= time {
                continue;
            }
            if next < armed || armed <= time {
                alarm.set(Duration::from_micros(next - time), Duration::from_micros(TICK));
                armed = next;
            }
            match cordon_tracee::wait() {
                Err(cordon_tracee::Error::Gone) => break,
                report => report?.map_or(Ok(()), |report| self.take(report))?,
            }
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        cordon_tracee::collect_all();
        self.drain_running()?;
        self.watch_clock()?;
        self.watch_followers()?;
        self.journal.tick()
    }

    fn take(&mut self, report: Report) -> Result<()> {
        match report {
            _ if self.stream_followed_by(report.tid()).is_some() => unless_gone(self.follower_reported(report)),
            Report::Stopped(stopped, Stop::Executed(former)) => unless_gone(self.executed(stopped, former)),
            Report::Stopped(stopped, stop) if self.tasks.contains_key(&stopped.tid()) => self.stopped(stopped, stop),
            // A task that was killed before its parent could report it has run nothing.
            Report::Stopped(stopped, Stop::Exiting(_)) => {
                unless_gone(stopped.resume(cordon_tracee::Until::Event).map_err(Into::into))
            }
            Report::Stopped(ref stopped, _) => {
                self.agenda.early.insert(stopped.tid(), report);
                Ok(())
            }
            Report::Ended(tid, status) => {
                self.agenda.early.remove(&tid);
                self.retire(tid, Some(status));
                Ok(())
            }
        }
    }

    /// Handles a stop now if the task has the turn, and otherwise when it gets it.
    fn stopped(&mut self, stopped: Stopped, stop: Stop) -> Result<()> {
        let task = self.tasks.get_mut(&stopped.tid()).expect("the caller checked");
        let group = self.turns.of(task.stream);
        // A thread in exec waits for the others to end, so they cannot wait for it.
        if matches!(stop, Stop::Exiting(_)) && group.holder_in(task.process) && !group.holders.contains(&task.tid) {
            group.queue.retain(|waiter| *waiter != task.tid);
            group.holders.push(task.tid);
        }
        if group.holders.contains(&task.tid) {
            return self.step(stopped, Some(stop));
        }
        self.enqueue(stopped, Some(stop));
        Ok(())
    }

    /// Parks a task that is in `tasks`, and puts it in line for the turn.
    pub fn enqueue(&mut self, stopped: Stopped, stop: Option<Stop>) {
        let tid = stopped.tid();
        if let Some(task) = self.tasks.get_mut(&tid) {
            task.state = State::Parked(Box::new(stopped), stop);
        }
        self.wake(tid);
    }

    /// Puts a parked task in line for the turn.
    pub fn wake(&mut self, tid: Tid) {
        let Some(task) = self.tasks.get(&tid).filter(|task| matches!(task.state, State::Parked(..))) else { return };
        let queue = &mut self.turns.of(task.stream).queue;
        if !queue.contains(&tid) {
            queue.push_back(tid);
        }
        self.agenda.unsettle(task.stream);
    }

    pub fn step(&mut self, stopped: Stopped, stop: Option<Stop>) -> Result<()> {
        let mut task = self.tasks.remove(&stopped.tid()).expect("only known tasks get the turn");
        let mut space = self.spaces.remove(&task.stream).expect("a space lasts as long as its tasks");
        space.memory.through = task.tid;
        let result = Step::new(self, &mut task, &mut space, stopped).take(stop);
        if !self.turns.of(task.stream).queue.is_empty() {
            self.agenda.unsettle(task.stream);
        }
        self.spaces.insert(task.stream, space);
        self.tasks.insert(task.tid, task);
        unless_gone(result)
    }

    /// Gives the turn to a task that waits for it, or sees to it that the holder gives it up.
    fn settle(&mut self, stream: Stream) -> Result<()> {
        let Some(group) = self.turns.find(stream).filter(|group| !group.queue.is_empty()) else { return Ok(()) };
        if let Some(tid) = group.grant(now()) {
            let task = self.tasks.get_mut(&tid).expect("a task leaves the queue when it ends");
            let State::Parked(stopped, stop) = std::mem::replace(&mut task.state, State::InKernel) else {
                unreachable!("a task in the queue is parked");
            };
            return self.step(*stopped, stop);
        }
        for holder in group.holders.clone() {
            self.press(holder);
        }
        Ok(())
    }

    /// Takes the turn from a holder that is blocked, or arranges for one that runs to give it up.
    fn press(&mut self, tid: Tid) {
        let Some(task) = self.tasks.get_mut(&tid) else { return };
        let group = self.turns.of(task.stream);
        match (&task.state, &mut task.call) {
            (State::InKernel, Some(call)) => match call.evictable_from() {
                Some(time) if time > now() => self.agenda.remind(tid, time),
                Some(_) => {
                    group.release(tid);
                    let (stream, first_half) = (task.stream, call.first_half.take());
                    first_half.into_iter().for_each(|event| self.log(event));
                    self.agenda.unsettle(stream);
                }
                None => {}
            },
            (State::Running, _) if !task.summoned => {
                let space = self.spaces.get_mut(&task.stream).expect("a space lasts as long as its tasks");
                space.memory.through = tid;
                let waits_in_agent = space.agent.forbid_waiting(&space.memory);
                task.summoned = waits_in_agent;
                self.agenda.remind(tid, if waits_in_agent { 0 } else { group.yield_time() });
            }
            _ => {}
        }
    }

    /// Looks at a task whose time has come.
    fn attend(&mut self, tid: Tid) -> Result<()> {
        let Some(task) = self.tasks.get_mut(&tid) else { return self.recall_leader(tid) };
        match task.state {
            State::Meeting(..) => self.reconvene(tid)?,
            State::Running if task.summoned => tid.interrupt()?,
            State::Running => {
                task.summoned = true;
                let space = self.spaces.get_mut(&task.stream).expect("a space lasts as long as its tasks");
                space.memory.through = tid;
                space.agent.switch_off(&space.memory);
                self.agenda.remind(tid, self.turns.of(task.stream).slice_end().max(now() + GRACE));
            }
            // The end of a process's first thread is not reported while it has others.
            State::Ending if procfs::has_ended(tid)? => drop(self.retire(tid, None)),
            State::Ending => self.agenda.remind(tid, now() + GRACE),
            _ => self.agenda.unsettle(task.stream),
        }
        Ok(())
    }

    /// Adds an event to the log, after all the others of its group. Without a time, it happened now.
    pub fn log(&mut self, mut event: Event) {
        let time = if event.time == 0 { now() } else { event.time };
        (event.time, event.after) = self.turns.of(event.stream).order(event.stream, time);
        self.journal.push(event);
    }
}
