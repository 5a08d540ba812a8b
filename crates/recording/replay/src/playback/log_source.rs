//! Reads a log on a thread of its own, a little ahead of replay.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::thread::JoinHandle;

use cordon_log::schema::{Event, Seal};
use cordon_log::{Hash, NumberedEvents};
use cordon_monitor::Result;
use cordon_tracee::Doing;

use super::reach::Reach;
use super::source::{CHUNK_BYTES, Queued, Source, Treatment};
use crate::selection::Selection;

pub enum Filter {
    All,
    Selected(Arc<Selection>),
    Reachable(Reach),
}

impl Filter {
    fn treat(&mut self, number: u64, event: &mut Event) -> Option<Treatment> {
        match self {
            Self::All => Some(Treatment::Replay),
            Self::Selected(selection) => selection.includes(event.stream, number).then_some(Treatment::Replay),
            Self::Reachable(reach) => reach.treat(event),
        }
    }
}

/// What is known once the log has been read.
pub struct LogEnd {
    pub seal: Option<Seal>,
    pub head: Hash,
    pub skipped: u64,
}

pub struct LogSource {
    chunks: Receiver<Vec<Queued>>,
    thread: JoinHandle<cordon_base::Result<LogEnd>>,
    selection: Option<Arc<Selection>>,
    has_ended: bool,
}

impl LogSource {
    /// Reads no event after the one with the number `until`.
    pub fn start(events: NumberedEvents, filter: Filter, until: u64) -> Result<Self> {
        let (sender, chunks) = sync_channel(4);
        let selection = if let Filter::Selected(selection) = &filter { Some(Arc::clone(selection)) } else { None };
        let work = move || read(events, filter, until, &sender);
        let thread = std::thread::Builder::new().name("log".into()).spawn(work).doing("start a thread")?;
        Ok(Self { chunks, thread, selection, has_ended: false })
    }

    /// Fails with the damage that ended the events, if any did.
    pub fn finish(self) -> Result<LogEnd> {
        Ok(self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    }
}

fn read(
    mut events: NumberedEvents,
    mut filter: Filter,
    until: u64,
    sender: &SyncSender<Vec<Queued>>,
) -> cordon_base::Result<LogEnd> {
    let send = |chunk| sender.send(chunk).map_err(|_| cordon_log::damaged("replay stopped before its end"));
    let (mut chunk, mut weight, mut skipped) = (Vec::new(), 0, 0);
    while events.count_so_far() < until {
        let (number, mut event) = match events.next() {
            Some(Ok(numbered)) => numbered,
            // What comes before the damage is still replayed.
            Some(Err(damage)) => return send(chunk).and(Err(damage)),
            None => break,
        };
        if event.stream == 0 {
            continue;
        }
        let Some(treatment) = filter.treat(number, &mut event) else {
            skipped += 1;
            continue;
        };
        skipped += u64::from(treatment == Treatment::Abandon);
        let queued = Queued { treatment, ..Queued::new(number, number, event) };
        weight += queued.weight;
        chunk.push(queued);
        if weight >= CHUNK_BYTES {
            weight = 0;
            send(std::mem::take(&mut chunk))?;
        }
    }
    send(chunk)?;
    Ok(LogEnd { seal: events.reader().seal().cloned(), head: events.reader().head(), skipped })
}

impl Source for LogSource {
    fn take(&mut self, wait: bool) -> Result<Option<Vec<Queued>>> {
        let chunk = if wait { self.chunks.recv().map_err(TryRecvError::from) } else { self.chunks.try_recv() };
        self.has_ended = matches!(chunk, Err(TryRecvError::Disconnected));
        Ok(chunk.ok())
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn is_wanted(&self, stream: u32) -> bool {
        self.selection.as_ref().is_none_or(|selection| selection.includes(stream, 0))
    }
}
