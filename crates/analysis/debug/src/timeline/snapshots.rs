//! The snapshots that are kept: many near the present, and fewer the further from it.

use std::time::Duration;

use super::position::Position;

const MOST: usize = 48;
/// As many as a search needs, however large they are.
const FEWEST: usize = 4;

pub struct Kept<S> {
    pub position: Position,
    pub snapshot: S,
    /// What the stepper's clock showed.
    pub clock: Duration,
    /// The most memory that it can come to keep.
    pub weight: u64,
}

pub struct Snapshots<S> {
    /// Each leads to the next. The first is never dropped.
    chain: Vec<Kept<S>>,
    /// The memory that they may come to take.
    room: u64,
}

impl<S> Snapshots<S> {
    pub fn new(room: u64) -> Self {
        Self { chain: Vec::new(), room }
    }

    pub fn has(&self, position: &Position) -> bool {
        self.chain.iter().any(|kept| kept.position == *position)
    }

    /// The latest that the way to `goal` passes or ends at.
    pub fn nearest(&mut self, goal: &Position) -> Option<&mut Kept<S>> {
        self.chain.iter_mut().rfind(|kept| kept.position.leads_to(goal))
    }

    /// The position of the latest that the way to `goal` passes.
    pub fn before(&self, goal: &Position) -> Option<&Position> {
        self.chain.iter().map(|kept| &kept.position).rfind(|it| *it != goal && it.leads_to(goal))
    }

    /// Drops those that lie beyond the start of an interval.
    pub fn forget_after(&mut self, start: &Position) {
        self.chain.retain(|kept| kept.position.leads_to(start));
    }

    /// The new one is the present, and is not dropped to make room.
    pub fn add(&mut self, new: Kept<S>) {
        // Those on another way through this interval could not be put in order.
        self.chain.retain(|kept| kept.position.leads_to(&new.position) || new.position.leads_to(&kept.position));
        let (mut present, now) = (self.chain.partition_point(|kept| kept.position.leads_to(&new.position)), new.clock);
        self.chain.insert(present, new);
        while self.is_crowded() {
            // What matters is the gap that one would leave, for how far it is from the present.
            let clock = |index: usize| self.chain[index.min(self.chain.len() - 1)].clock;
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
        let weight = || self.chain.iter().map(|kept| kept.weight).sum::<u64>();
        self.chain.len() > MOST || self.chain.len() > FEWEST && weight() > self.room
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The indices of those that are left after a thousand, one at each index.
    fn survivors(room: u64) -> Vec<usize> {
        let mut snapshots = Snapshots::new(room);
        for index in 0..1000 {
            let clock = Duration::from_millis(50 * index as u64);
            snapshots.add(Kept { position: Position::at(index), snapshot: (), clock, weight: 10 });
        }
        snapshots.chain.iter().map(|kept| kept.position.index).collect()
    }

    #[test]
    fn they_thin_out_with_distance_and_keep_both_ends() {
        let kept = survivors(u64::MAX);
        assert_eq!((kept.len(), kept[0], &kept[MOST - 3..]), (MOST, 0, &[997, 998, 999][..]));
        assert!(kept.windows(2).all(|pair| pair[1] - pair[0] <= (1000 - pair[0]).div_ceil(2)), "{kept:?}");
    }

    #[test]
    fn a_few_stay_however_little_room_there_is() {
        assert_eq!([100, 0].map(|room| survivors(room).len()), [10, FEWEST]);
    }
}
