//! Replay.
//!
//! Each stream of the log gets a [`process`] in an empty box, with one real thread that plays all of the stream's tasks
//! in turn. No call of the program's ever reaches the kernel.

mod feed;
mod lane;
mod limits;
mod mismatch;
mod player;
mod process;
mod ring;
mod script;
mod search;
mod selection;
pub mod steer;
mod supplies;

use std::fs::File;

use cordon_abi::Args;
use cordon_log::export::{Script, Wanted};
use cordon_log::schema::{Event, Header, Seal};
use cordon_log::{Hash, Recording, Store};
use cordon_monitor::arch::CpuModel;
use cordon_monitor::{Error, Result};
use cordon_tracee::Memory;

use self::feed::Feed;
pub use self::limits::Limits;
use self::player::{Shared, Venue, play};

/// Where a replay's regenerated output goes.
pub trait Audience {
    /// `channel` is 1 for standard output and 2 for standard error.
    fn output(&mut self, channel: u32, bytes: &[u8]) -> std::io::Result<()>;

    /// Whether to [`see`](Self::see) the end of a call. That costs a stop, even if the agent could have answered it.
    fn watches(&self, _number: u64, _event: &Event) -> bool {
        false
    }

    /// Comes before the call's output. Calls of different streams are seen in no fixed order.
    fn see(&mut self, _sight: Sight) -> std::io::Result<()> {
        Ok(())
    }

    /// A shared object as it last stood: when it is released, or when replay ends.
    fn see_object(&mut self, _object: u32, _content: &File) -> std::io::Result<()> {
        Ok(())
    }

    /// So many events are over.
    fn progress(&mut self, _events: u64) {}
}

/// A process whose call has just ended, having sent what the log says that it did.
pub struct Sight<'a> {
    /// The event that holds the call's outcome, and its number.
    pub event: &'a Event,
    pub number: u64,
    pub call: (u32, Args),
    pub memory: &'a Memory,
}

/// An audience that is shown nothing.
struct Silence;

impl Audience for Silence {
    fn output(&mut self, _: u32, _: &[u8]) -> std::io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub limits: Limits,
    /// Replay only this process, and whatever it cannot do without. Only its own output is shown.
    pub pid: Option<u32>,
    /// Stop after the event with this number.
    pub until: Option<u64>,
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
    /// Its place among all that are replayed together, and in its own log.
    order: u64,
    number: u64,
    weight: usize,
    event: Event,
    send: Option<Wanted>,
}

/// Replays a recording. The calling process must have only one thread, which becomes the tracer.
pub fn replay(recording: &Recording, options: Options, audience: &mut dyn Audience) -> Result<Replayed> {
    let reader = recording.read()?;
    check_header(reader.header())?;
    let selection = options.pid.map(|pid| selection::Selection::of(recording, pid)).transpose()?;
    let venue = Venue::new(&recording.store, options.limits)?;
    let mut feed = Feed::start(reader, selection, options.until.unwrap_or(u64::MAX))?;
    let events = play(Shared { venue, source: &mut feed, audience, shown: options.pid })?;
    let (seal, head) = feed.finish()?;
    Ok(Replayed { events, seal, head })
}

/// Replays a script silently, and tells it what its calls send. The calling process must have only one thread.
pub fn perform(script: &mut dyn Script, store: &Store, limits: Limits) -> Result<()> {
    let (venue, source) = (Venue::new(store, limits)?, &mut script::Prompter::new(script));
    play(Shared { venue, source, audience: &mut Silence, shown: None }).map(drop)
}

fn check_header(header: &Header) -> Result<()> {
    if header.agent > cordon_abi::agent::VERSION {
        return Err(cordon_log::too_new(cordon_log::FORMAT_VERSION + 1).into());
    }
    CpuModel::check(header)
}

fn damaged(what: impl std::fmt::Display) -> Error {
    cordon_log::damaged(what).into()
}
