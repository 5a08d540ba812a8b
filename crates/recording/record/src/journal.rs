//! Events on their way to the log's writer.

use std::io;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use cordon_log::schema::{AlarmRecord, Event, Fact, Seal, Terminal};
use cordon_log::{Sealed, Writer};
use cordon_tracee::Doing;

use cordon_monitor::{Result, now};

use crate::schedule::scheduler::Scheduler;

/// The writer hears from the recorder at least this often, in microseconds, so that it flushes on time.
const HEARTBEAT: u64 = 100_000;
/// Events are handed over no more often than this.
const GATHER: u64 = 8_000;
/// The most bytes of data that wait here.
const MOST_WAITING: u64 = 4 << 20;

/// What the box reports from other threads, to be logged among the tasks' events.
#[derive(Default)]
pub struct Feeds {
    pub terminal: Option<Receiver<Terminal>>,
    pub gate: Option<Receiver<Fact>>,
    pub alarms: Option<Receiver<AlarmRecord>>,
}

pub struct Journal {
    /// This is `None` if the run only leads variants, and events are then dropped.
    writer: Option<Writer>,
    feeds: Feeds,
    started: u64,
    waiting: Vec<Event>,
    waiting_bytes: u64,
    sent: u64,
    is_broken: bool,
}

impl Journal {
    pub fn new(writer: Option<Writer>, started: u64) -> Self {
        Self {
            writer,
            feeds: Feeds::default(),
            started,
            waiting: Vec::new(),
            waiting_bytes: 0,
            sent: started,
            is_broken: false,
        }
    }

    pub fn listen_to(&mut self, feeds: Feeds) {
        self.feeds = feeds;
    }

    /// Whether there is a log.
    pub fn is_kept(&self) -> bool {
        self.writer.is_some()
    }

    /// Adds a task's event, after all the others of its group. Without a time, it has just happened.
    pub fn log(&mut self, mut event: Event, scheduler: &mut Scheduler) {
        let time = if event.time == 0 { now() } else { event.time };
        (event.time, event.after) = scheduler.group(event.stream).order(event.stream, time);
        self.push(event);
    }

    /// Adds an event that needs no place among a group's. Its time is by [`now`].
    pub fn push(&mut self, mut event: Event) {
        if !self.is_kept() {
            return;
        }
        event.time = event.time.saturating_sub(self.started);
        self.waiting_bytes += size_of::<Event>() as u64 + event.data_mut().map(|it| it.bytes.len() as u64).sum::<u64>();
        self.waiting.push(event);
        if self.waiting_bytes > MOST_WAITING {
            self.send();
        }
    }

    /// Takes in the feeds, and hands events to the writer if it is time to. Fails once the log can no longer be
    /// written.
    pub fn tick(&mut self) -> Result<()> {
        self.take_terminal(Duration::ZERO);
        self.take_gate();
        self.take_alarm();
        if now() - self.sent > if self.waiting.is_empty() { HEARTBEAT } else { GATHER } {
            self.send();
        }
        let state = if self.is_broken { Err(io::ErrorKind::BrokenPipe) } else { Ok(()) };
        Ok(state.doing("write the log")?)
    }

    pub fn is_full(&self) -> bool {
        self.writer.as_ref().is_some_and(Writer::is_full)
    }

    /// Hands over all that the programs have done, once they have ended.
    pub fn flush(&mut self) {
        // The last of the output is still on its way through the pty.
        self.take_terminal(Duration::from_secs(1));
        self.feeds.terminal = None;
        self.send();
    }

    /// Ends the log, with a seal if the run may have one.
    pub fn finish(mut self, seal: Option<Seal>) -> Result<Option<Sealed>> {
        self.take_gate();
        self.take_alarm();
        self.send();
        Ok(self.writer.map(|writer| writer.finish(seal)).transpose()?.flatten())
    }

    fn take_terminal(&mut self, timeout: Duration) {
        while let Some(terminal) = self.feeds.terminal.as_ref().and_then(|news| news.recv_timeout(timeout).ok()) {
            self.push(Event { time: now(), notes: vec![Fact::Terminal(terminal).into()], ..Event::default() });
        }
    }

    fn take_gate(&mut self) {
        while let Some(fact) = self.feeds.gate.as_ref().and_then(|gate| gate.try_recv().ok()) {
            self.push(Event { time: now(), notes: vec![fact.into()], ..Event::default() });
        }
    }

    fn take_alarm(&mut self) {
        if let Some(alarm) = self.feeds.alarms.as_ref().and_then(|alarms| alarms.try_recv().ok()) {
            self.push(Event { time: now(), notes: vec![Fact::Alarm(alarm).into()], ..Event::default() });
        }
    }

    fn send(&mut self) {
        let Some(writer) = &mut self.writer else { return };
        self.sent = now();
        self.waiting_bytes = 0;
        let next = Vec::with_capacity(self.waiting.len());
        self.is_broken |= !writer.append(std::mem::replace(&mut self.waiting, next), self.sent - self.started);
    }
}
