//! Events on their way to the log's writer.

use std::io;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use cordon_log::schema::{AlarmRecord, Event, Fact, Seal, Terminal};
use cordon_log::{Sealed, Writer};
use cordon_tracee::Doing;

use cordon_monitor::{Result, now};

/// The writer hears from the recorder at least this often, in microseconds, so that it flushes on time.
const HEARTBEAT: u64 = 100_000;
/// Events are handed over no more often than this.
const GATHER: u64 = 8_000;
/// The most bytes of data that wait here.
const MOST_WAITING: u64 = 4 << 20;

pub struct Journal {
    /// `None` if the run is only led, and not recorded.
    writer: Option<Writer>,
    pub terminal: Option<Receiver<Terminal>>,
    pub alarms: Option<Receiver<AlarmRecord>>,
    pub gate: Option<Receiver<Fact>>,
    started: u64,
    waiting: Vec<Event>,
    waiting_bytes: u64,
    sent: u64,
    broken: bool,
}

impl Journal {
    pub fn new(writer: Option<Writer>, started: u64) -> Self {
        Self {
            writer,
            terminal: None,
            alarms: None,
            gate: None,
            started,
            waiting: Vec::new(),
            waiting_bytes: 0,
            sent: started,
            broken: false,
        }
    }

    pub fn is_kept(&self) -> bool {
        self.writer.is_some()
    }

    /// Adds an event whose time is by [`now`].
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

    /// Fails once the log can no longer be written.
    pub fn tick(&mut self) -> Result<()> {
        self.take_terminal(Duration::ZERO);
        self.take_gate();
        self.take_alarm();
        if now() - self.sent > if self.waiting.is_empty() { HEARTBEAT } else { GATHER } {
            self.send();
        }
        let state = if self.broken { Err(io::ErrorKind::BrokenPipe) } else { Ok(()) };
        Ok(state.doing("write the log")?)
    }

    pub fn is_full(&self) -> bool {
        self.writer.as_ref().is_some_and(Writer::is_full)
    }

    /// Hands over all that the programs have done, once they have ended.
    pub fn drain(&mut self) {
        // The last of the output is still on its way through the pty.
        self.take_terminal(Duration::from_secs(1));
        self.terminal = None;
        self.send();
    }

    pub fn finish(mut self, seal: Option<Seal>) -> Result<Option<Sealed>> {
        self.take_gate();
        self.take_alarm();
        self.send();
        Ok(self.writer.map(|writer| writer.finish(seal)).transpose()?.flatten())
    }

    fn take_terminal(&mut self, patience: Duration) {
        while let Some(terminal) = self.terminal.as_ref().and_then(|news| news.recv_timeout(patience).ok()) {
            self.push(Event { time: now(), notes: vec![Fact::Terminal(terminal).into()], ..Event::default() });
        }
    }

    fn take_gate(&mut self) {
        while let Some(fact) = self.gate.as_ref().and_then(|gate| gate.try_recv().ok()) {
            self.push(Event { time: now(), notes: vec![fact.into()], ..Event::default() });
        }
    }

    fn take_alarm(&mut self) {
        if let Some(alarm) = self.alarms.as_ref().and_then(|alarms| alarms.try_recv().ok()) {
            self.push(Event { time: now(), notes: vec![Fact::Alarm(alarm).into()], ..Event::default() });
        }
    }

    fn send(&mut self) {
        let Some(writer) = &mut self.writer else { return };
        self.sent = now();
        self.waiting_bytes = 0;
        let next = Vec::with_capacity(self.waiting.len());
        self.broken |= !writer.append(std::mem::replace(&mut self.waiting, next), self.sent - self.started);
    }
}
