//! Reads the log on a thread of its own, a little ahead of replay.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::thread::JoinHandle;

use cordon_log::schema::Seal;
use cordon_log::{Hash, Reader};
use cordon_monitor::Result;
use cordon_tracee::Doing;

use super::Numbered;
use super::selection::Selection;

/// Events are handed over in lots of about this many bytes of memory.
pub const LOT: usize = 1 << 19;

/// Where replay gets its events.
pub trait Source {
    /// The next events if there are any: at all, or without `wait`, yet.
    fn take(&mut self, wait: bool) -> Result<Option<Vec<Numbered>>>;

    fn has_ended(&self) -> bool;

    fn is_wanted(&self, _stream: u32) -> bool {
        true
    }

    /// Takes a piece of what an event with a [`Numbered::send`] sent.
    fn sent(&mut self, _send: usize, _bytes: &[u8]) -> Result<()> {
        Ok(())
    }
}

pub struct Feed {
    lots: Receiver<Vec<Numbered>>,
    thread: JoinHandle<cordon_base::Result<(Option<Seal>, Hash)>>,
    selection: Option<Arc<Selection>>,
    ended: bool,
}

impl Feed {
    pub fn start(mut reader: Reader, selection: Option<Selection>, until: u64) -> Result<Self> {
        let (sender, lots) = sync_channel(4);
        let selection = selection.map(Arc::new);
        let chosen = selection.clone();
        let read = move || {
            let (mut lot, mut lot_weight) = (Vec::new(), 0);
            let outcome = (1..=until).zip(&mut reader).try_for_each(|(number, event)| {
                let event = event?;
                if event.stream != 0 && chosen.as_ref().is_none_or(|it| it.includes(event.stream, number)) {
                    let weight = event.weight();
                    lot_weight += weight;
                    lot.push(Numbered { order: number, number, weight, event, send: None });
                }
                if lot_weight >= LOT {
                    lot_weight = 0;
                    let stopped = |_| cordon_log::damaged("replay stopped before its end");
                    sender.send(std::mem::take(&mut lot)).map_err(stopped)?;
                }
                Ok(())
            });
            // What comes before any damage is still replayed.
            let _ = sender.send(lot);
            outcome.map(|()| (reader.seal().cloned(), reader.head()))
        };
        let thread = std::thread::Builder::new().name("log".into()).spawn(read).doing("start a thread")?;
        Ok(Self { lots, thread, selection, ended: false })
    }

    /// The seal and the head, or the damage that ended the events.
    pub fn finish(self) -> Result<(Option<Seal>, Hash)> {
        Ok(self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    }
}

impl Source for Feed {
    fn take(&mut self, wait: bool) -> Result<Option<Vec<Numbered>>> {
        let lot = if wait { self.lots.recv().map_err(TryRecvError::from) } else { self.lots.try_recv() };
        self.ended = matches!(lot, Err(TryRecvError::Disconnected));
        Ok(lot.ok())
    }

    fn has_ended(&self) -> bool {
        self.ended
    }

    fn is_wanted(&self, stream: u32) -> bool {
        self.selection.as_ref().is_none_or(|selection| selection.includes(stream, 0))
    }
}
