//! What a timeline needs of the replay beneath it. Tests put a simulated program in its place.

use std::time::Duration;

use cordon_replay::debugger::{CounterCost, Hit, Request, Snapshot, Stepper, StopReason};

use crate::error::Result;

/// A deterministic run that can only go forward. Each method means what [`Stepper`]'s of the same name does, and is
/// called on the thread that made it. After a failure, only [`Self::restore`] gives it a known state.
pub trait Steppable {
    type Snapshot;

    fn index(&self) -> usize;

    fn clock(&self) -> Duration;

    fn next_address(&self) -> Option<u64>;

    fn counter_cost(&self, address: u64) -> Option<CounterCost>;

    /// The number of the event that the interval at an index leads to, or for the open interval, of the last event.
    fn event_number(&self, index: usize) -> u64;

    fn run(&mut self, request: &mut Request) -> Result<(StopReason, Hit)>;

    /// Also returns the most memory that the snapshot can come to keep, in bytes.
    fn snapshot(&mut self) -> Result<(Self::Snapshot, u64)>;

    /// Also sets the clock back.
    fn restore(&mut self, snapshot: &mut Self::Snapshot) -> Result<()>;
}

impl Steppable for Stepper {
    type Snapshot = Snapshot;

    fn index(&self) -> usize {
        self.index()
    }

    fn clock(&self) -> Duration {
        self.clock()
    }

    fn next_address(&self) -> Option<u64> {
        self.next_address()
    }

    fn counter_cost(&self, address: u64) -> Option<CounterCost> {
        self.counter_cost(address)
    }

    fn event_number(&self, index: usize) -> u64 {
        let entries = &self.slice().entries;
        entries.get(index).or(entries.last()).map_or(0, |entry| entry.number)
    }

    fn run(&mut self, request: &mut Request) -> Result<(StopReason, Hit)> {
        Ok(self.run(request)?)
    }

    fn snapshot(&mut self) -> Result<(Snapshot, u64)> {
        let snapshot = self.snapshot()?;
        let weight = snapshot.weight();
        Ok((snapshot, weight))
    }

    fn restore(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        Ok(self.restore(snapshot)?)
    }
}
