//! The guard: no output leaves a box until its memory has passed an audit.
//!
//! ```text
//!   gate's threads ── admit ──┐                     ┌── TraceHooks ── the tracer: the recorder, or `trace`
//!   the epoch's thread ───────┴─> audit ─> Space <──┘
//!                                   │ suspicion     a Space is one address space, with its own copy of each Scanner
//!                                   └─────────────> on the tracer's thread: halt, confirm, gather evidence, Alarm
//! ```
//!
//! Audits read a running program, so what they find is only a suspicion until it is seen again with the program halted.
//! Everything that is read from a box is hostile.

mod audit;
pub mod evidence;
mod files;
mod kills;
mod observe;
pub mod ranges;
mod respond;
mod scanner;
pub mod scanners;
mod space;
mod start;
mod subject;
mod tracer;

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use cordon_alarm::{Alarm, Withheld};
use cordon_tracee::Tid;
use parking_lot::{Condvar, Mutex};

pub use self::audit::keep;
pub use self::evidence::Suspect;
pub use self::scanner::{Allocation, Finding, Incident, Scanner};
pub use self::start::Start;
pub use self::subject::{Occasion, Scan, Subject};
pub use self::tracer::trace;

/// A box can make up any number of things to note.
pub const MOST_NOTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Output waits for an audit that began after it was written.
    Sync,
    /// Output waits for nothing, and stops once there is an alarm.
    BestEffort,
}

pub struct Options {
    pub mode: Mode,
    /// The longest time from the start of one audit to the start of the next.
    pub epoch: Duration,
    pub scanners: Vec<Box<dyn Scanner>>,
}

/// The box around the guard. By the time that it hears of an alarm or a failure, the gate is closed for good.
pub trait GuardHooks: Send + Sync {
    /// Something that the user should know, and that is no alarm.
    fn note(&self, note: &str);
    /// Takes an alarm that has no evidence yet, and returns a folder for that. The box is halted.
    fn begin_alarm(&self, alarm: &Alarm) -> io::Result<PathBuf>;
    /// Takes the same alarm with its evidence. The box stays halted until it is killed.
    fn respond(&self, alarm: Alarm);
    fn withhold(&self, output: Vec<Withheld>);
    /// The box can no longer be audited, and must be killed.
    fn fail(&self, reason: String);
    fn is_killed(&self) -> bool;
}

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/scanners.md")]
struct TheExampleCompiles;

/// The guard of one run. It is the gate's `Inspector` and the tracer's `TraceHooks`.
pub struct Guard {
    options: Options,
    hooks: Arc<dyn GuardHooks>,
    spaces: Mutex<HashMap<Tid, Arc<Mutex<space::Space>>>>,
    /// Those that a call is just now killing.
    victims: Mutex<Vec<Arc<Mutex<space::Space>>>>,
    state: Mutex<audit::State>,
    /// Signalled when an audit or an errand ends, or the gate closes.
    progress: Condvar,
    /// Signalled when the epoch's thread is to end.
    over: Condvar,
    /// The tracer has an errand, or must not go on.
    is_summoned: AtomicBool,
    noted: Mutex<HashSet<String>>,
    last_inventory: Mutex<Option<evidence::Inventory>>,
}

impl Guard {
    pub fn new(options: Options, hooks: Arc<dyn GuardHooks>) -> Arc<Self> {
        Arc::new(Self {
            options,
            hooks,
            spaces: Mutex::default(),
            victims: Mutex::default(),
            state: Mutex::default(),
            progress: Condvar::new(),
            over: Condvar::new(),
            is_summoned: AtomicBool::new(false),
            noted: Mutex::default(),
            last_inventory: Mutex::default(),
        })
    }

    fn note_once(&self, notes: Vec<String>) {
        for note in notes {
            let mut noted = self.noted.lock();
            if noted.len() < MOST_NOTES && noted.insert(note.clone()) {
                self.hooks.note(&note);
            }
        }
    }
}

impl std::fmt::Debug for Guard {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Guard").field("mode", &self.options.mode).finish_non_exhaustive()
    }
}

/// Microseconds of `CLOCK_MONOTONIC`, which is the recorder's clock too.
fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}
