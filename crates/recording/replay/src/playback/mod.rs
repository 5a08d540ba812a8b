//! The driver that goes through a log once, for `replay`, `verify` and all that needs a run's output.
//!
//! A [`source`] gives events, the [`scheduler`] sorts them into streams and decides which goes on next, and each
//! [`stream`] takes its process through the engine's steps.

mod export_source;
mod hooks;
mod log_source;
mod reach;
mod scheduler;
mod source;
mod stream;

use cordon_log::export::{EventSource, Regenerate};
use cordon_log::schema::Seal;
use cordon_log::{CheckpointPosition, Hash, Recording, Store};
use cordon_monitor::Result;

use self::export_source::ExportSource;
use self::hooks::NoHooks;
pub use self::hooks::{CompletedCall, ReplayHooks};
use self::log_source::{Filter, LogSource};
use self::reach::Reach;
use self::stream::Shared;
use crate::engine::{Environment, check_header};
use crate::limits::Limits;
use crate::selection::Selection;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub limits: Limits,
    pub scope: Scope,
    /// Stop after the event with this number.
    pub until: Option<u64>,
}

/// Which of a recording's events are replayed.
#[derive(Clone, Copy, Debug)]
pub enum Scope {
    All,
    /// The process with this id, and whatever it cannot do without. Only its own output is shown.
    Process(u32),
    /// All that can be replayed without reading the log before this checkpoint: the processes that it holds, their
    /// descendants, and each other process from its next exec or checkpoint on.
    FromCheckpoint(CheckpointPosition),
}

/// A replay that was faithful as far as the log goes.
#[derive(Clone, Debug)]
pub struct Replayed {
    /// How many events were replayed.
    pub events: u64,
    /// How many events of processes were read and left out, as being beyond the scope.
    pub skipped: u64,
    /// `None` if the recording was never finished.
    pub seal: Option<Seal>,
    pub head: Hash,
}

/// Replays a recording of processes. The calling process must have only one thread, which becomes the tracer.
pub fn replay(recording: &Recording, options: Options, hooks: &mut dyn ReplayHooks) -> Result<Replayed> {
    let (start, shown_pid) = match options.scope {
        Scope::All => (None, None),
        Scope::Process(pid) => (None, Some(pid)),
        Scope::FromCheckpoint(position) => (Some(position), None),
    };
    let events = recording.events_from(start.as_ref())?;
    check_header(events.reader().header())?;
    let filter = match options.scope {
        Scope::All => Filter::All,
        Scope::Process(pid) => Filter::Selected(Selection::of(recording, pid)?.into()),
        Scope::FromCheckpoint(_) => Filter::Reachable(Reach::default()),
    };
    let environment = Environment::new(&recording.store, options.limits)?;
    let mut source = LogSource::start(events, filter, options.until.unwrap_or(u64::MAX))?;
    let events = scheduler::run(Shared { environment, source: &mut source, hooks, shown_pid })?;
    let end = source.finish()?;
    Ok(Replayed { events, skipped: end.skipped, seal: end.seal, head: end.head })
}

/// Replays what a compact export needs replayed, within these limits. The calling process must have only one thread.
pub struct Regenerator(pub Limits);

impl Regenerate for Regenerator {
    fn replay(&self, events: &mut dyn EventSource, store: &Store) -> cordon_base::Result<()> {
        let (environment, source) = (Environment::new(store, self.0)?, &mut ExportSource::new(events));
        scheduler::run(Shared { environment, source, hooks: &mut NoHooks, shown_pid: None })?;
        Ok(())
    }
}
