//! The snapshots that are kept: many near the present, and fewer the further from it.

use std::time::Duration;

use cordon_replay::steer::Snapshot;

use super::Position;

const MOST: usize = 48;
/// As many as a search needs, however large they are.
const FEWEST: usize = 4;

pub struct Snapshots {
    /// Each leads to the next. The first is never dropped.
    chain: Vec<(Position, Snapshot)>,
    /// The memory that they may come to take.
    room: u64,
}

impl Snapshots {
    pub fn new(room: u64) -> Self {
        Self { chain: Vec::new(), room }
    }

    pub fn has(&self, position: &Position) -> bool {
        self.chain.iter().any(|(it, _)| it == position)
    }

    /// The latest that the way to `goal` passes or ends at.
    pub fn nearest(&mut self, goal: &Position) -> Option<&mut (Position, Snapshot)> {
        self.chain.iter_mut().rfind(|(it, _)| it.leads_to(goal))
    }

    /// The position of the latest that the way to `goal` passes.
    pub fn before(&self, goal: &Position) -> Option<&Position> {
        self.chain.iter().map(|(it, _)| it).rfind(|it| *it != goal && it.leads_to(goal))
    }

    /// Drops those that lie beyond the start of a stretch.
    pub fn forget_after(&mut self, start: &Position) {
        self.chain.retain(|(it, _)| it.leads_to(start));
    }

    pub fn add(&mut self, position: Position, snapshot: Snapshot) {
        // Those on another way through this stretch could not be put in order.
        self.chain.retain(|(it, _)| it.leads_to(&position) || position.leads_to(it));
        let (mut present, now) = (self.chain.partition_point(|(it, _)| it.leads_to(&position)), snapshot.clock());
        self.chain.insert(present, (position, snapshot));
        while self.is_crowded() {
            // What matters is the gap that one would leave, for how far it is from the present.
            let clock = |index: usize| self.chain[index.min(self.chain.len() - 1)].1.clock();
            let worth = |index: &usize| {
                let gap = clock(index + 1).abs_diff(clock(index - 1)).as_micros();
                gap * 1024 / (clock(*index).abs_diff(now) + Duration::from_millis(1)).as_micros()
            };
            let Some(least) = (1..self.chain.len()).filter(|index| *index != present).min_by_key(worth) else { break };
            self.chain.remove(least);
            present -= usize::from(least < present);
        }
    }

    fn is_crowded(&self) -> bool {
        let weight = || self.chain.iter().map(|(_, snapshot)| snapshot.weight()).sum::<u64>();
        self.chain.len() > MOST || self.chain.len() > FEWEST && weight() > self.room
    }
}
