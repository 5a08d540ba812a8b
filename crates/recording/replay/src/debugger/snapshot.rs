//! Where a stepper is, and copies of that. A fork keeps a process's private memory; shared objects are copied.

use std::collections::HashMap;
use std::time::Duration;

use cordon_monitor::Result;
use cordon_monitor::usage::amount;

use crate::engine::{LandmarkSearch, Paused, Resources, SavedObjects};

#[derive(Default)]
pub(super) struct State {
    /// By stream.
    pub processes: HashMap<u32, Paused>,
    /// The index of the entry whose interval is next, or under way.
    pub index: usize,
    /// That interval is under way.
    pub has_begun: bool,
    pub search: LandmarkSearch,
    pub clock: Duration,
    pub interval_began: Duration,
    /// The part of the interval's time that traps and steps do not account for.
    pub spent: Duration,
}

impl State {
    fn duplicate(&mut self, resources: &mut Resources) -> Result<Self> {
        resources.meter.reap()?;
        let mut processes = HashMap::new();
        for (stream, paused) in &mut self.processes {
            processes.insert(*stream, paused.duplicate(&mut resources.meter)?);
        }
        Ok(Self { processes, search: self.search.clone(), ..*self })
    }
}

/// It must not outlive its stepper.
pub struct Snapshot {
    state: State,
    objects: SavedObjects,
    weight: u64,
}

impl Snapshot {
    pub(super) fn take(state: &mut State, resources: &mut Resources) -> Result<Self> {
        let objects = resources.save_objects()?;
        let mut weight = objects.bytes;
        for paused in state.processes.values() {
            weight += amount(paused.process.tid, "status", &["RssAnon", "VmPTE"])?;
        }
        Ok(Self { state: state.duplicate(resources)?, objects, weight })
    }

    /// Puts the shared objects back, and returns a copy of the state.
    pub(super) fn restore(&mut self, resources: &mut Resources) -> Result<State> {
        resources.restore_objects(&self.objects)?;
        self.state.duplicate(resources)
    }

    /// The most memory that it can come to keep, in bytes.
    pub fn weight(&self) -> u64 {
        self.weight
    }
}
