//! Steering the replay of one process, for a debugger.
//!
//! A [`Script`] holds the events that the process needs, from the nearest checkpoint on. A [`Machine`] plays them one
//! at a time, each after its *stretch*: the instructions that lead to its point. Within a stretch it can step, stop at
//! [`Traps`], and count the visits to an instruction at nearly full speed, which is all the clock that there is. It can
//! only go forward, but it can go back to a [`Snapshot`].

mod cues;
mod detour;
mod machine;
mod probes;
mod script;
mod snapshot;
mod stretch;
mod survey;
mod view;

use std::collections::BTreeSet;
use std::time::Duration;

pub use cordon_tracee::Watch;

pub use self::machine::Machine;
pub use self::script::{Cue, Script};
pub use self::snapshot::Snapshot;
pub use self::survey::{Moment, Wanted};
pub use self::view::{Region, View};

/// Where to stop. They apply to the script's own process, and before its fork, to its ancestors.
#[derive(Clone, Debug, Default)]
pub struct Traps {
    pub breakpoints: BTreeSet<u64>,
    /// The processor has room for four.
    pub watches: Vec<Watch>,
}

/// Counts the times that the running task comes to an instruction, not counting where it starts.
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    pub address: u64,
    pub count: u64,
    /// The task stops when the count reaches this.
    pub limit: u64,
}

/// How far [`Machine::run`] goes. It never goes past the end of an event, unless `until` allows it.
#[derive(Clone, Debug)]
pub struct Course<'a> {
    pub traps: &'a Traps,
    /// Only one instruction. A `rep` is one, however often it repeats.
    pub step: bool,
    pub counter: Option<Counter>,
    /// The machine may pass the cues before this one without a halt, if no trap fires.
    pub until: usize,
    /// By [`Machine::clock`].
    pub deadline: Duration,
}

impl<'a> Course<'a> {
    pub fn new(traps: &'a Traps) -> Self {
        Self { traps, step: false, counter: None, until: 0, deadline: Duration::MAX }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// An event is over, and the next one's stretch has not begun.
    Event,
    /// The step is taken, or the counter has reached its limit.
    Goal,
    Trap,
    /// The deadline has passed. This is the one halt that cannot be repeated.
    Overdue,
}

/// The traps that fired at a halt.
#[derive(Clone, Debug, Default)]
pub struct Hit {
    /// The next instruction is at this one.
    pub breakpoint: Option<u64>,
    pub touches: Vec<Touch>,
}

impl Hit {
    pub fn is_empty(&self) -> bool {
        self.breakpoint.is_none() && self.touches.is_empty()
    }
}

/// A watch that has just fired.
#[derive(Clone, Copy, Debug)]
pub struct Touch {
    pub watch: Watch,
    /// What its bytes held before and after, if they were mapped.
    pub old: Option<u64>,
    pub new: Option<u64>,
    /// Otherwise they were changed by the event that is just over, or through shared memory on the way to it.
    pub by_instruction: bool,
}
