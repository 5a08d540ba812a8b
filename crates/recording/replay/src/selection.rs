//! The part of a recording that one process needs: its own streams, its ancestors up to each fork, and the streams that
//! it shared memory with. An exec needs nothing that came before it.

use std::collections::{HashMap, HashSet};

use cordon_log::Recording;
use cordon_log::schema::{Act, Event};
use cordon_monitor::{Error, Result};

use crate::error::damaged;

/// The most dependencies between streams that are kept in memory.
const MOST_LINKS: usize = 1 << 22;

/// For each stream that is needed, the number of its last event that is.
#[derive(Debug, Default)]
pub struct Selection(HashMap<u32, u64>);

/// For a stream, the streams that it depends on, each with the first and the last event at which it does.
#[derive(Debug, Default)]
pub struct Dependencies {
    of: HashMap<u32, HashMap<u32, (u64, u64)>>,
    links: usize,
}

impl Dependencies {
    /// Notes the streams that an event follows or forks.
    pub fn note(&mut self, number: u64, event: &Event) {
        for other in &event.after {
            self.add(event.stream, *other, number);
        }
        for act in event.acts() {
            if let Act::Spawn(spawn) = act {
                self.add(spawn.stream, event.stream, number);
            }
        }
    }

    pub fn add(&mut self, stream: u32, other: u32, number: u64) {
        let link = self.of.entry(stream).or_default().entry(other).or_insert_with(|| {
            self.links += 1;
            (number, number)
        });
        link.1 = number;
    }

    /// Fails if they take too much memory, together with this many entries that the caller keeps.
    pub fn check_size(&self, others: usize) -> Result<()> {
        let fits = self.links + others <= MOST_LINKS;
        fits.then_some(()).ok_or_else(|| damaged("it has too many processes to replay one alone"))
    }

    /// All that it takes to replay each of the `wanted` streams up to an event.
    pub fn select(&self, mut wanted: Vec<(u32, u64)>) -> Selection {
        let mut selection = Selection::default();
        while let Some((stream, until)) = wanted.pop() {
            if selection.0.get(&stream).is_none_or(|known| *known < until) {
                selection.0.insert(stream, until);
                let others = self.of.get(&stream).into_iter().flatten().filter(|(_, (first, _))| *first <= until);
                wanted.extend(others.map(|(other, (_, last))| (*other, until.min(*last))));
            }
        }
        selection
    }
}

impl Selection {
    pub fn of(recording: &Recording, pid: u32) -> Result<Self> {
        // The process's live tasks, and its last event in each stream.
        let (mut dependencies, mut tasks, mut own) = (Dependencies::default(), HashSet::new(), HashMap::new());
        for numbered in recording.events_from(None)? {
            let (number, event) = numbered?;
            dependencies.note(number, &event);
            for act in event.acts() {
                match act {
                    Act::Begin(_) if event.task == pid => _ = tasks.insert((event.stream, pid)),
                    Act::Spawn(spawn) if spawn.pid == pid => _ = tasks.insert((spawn.stream, spawn.task)),
                    _ => {}
                }
            }
            if tasks.contains(&(event.stream, event.task)) {
                own.insert(event.stream, number);
                if event.acts().any(|act| matches!(act, Act::End(_))) {
                    tasks.remove(&(event.stream, event.task));
                }
            }
            dependencies.check_size(tasks.len() + own.len())?;
        }
        if own.is_empty() {
            return Err(Error::NoSuchProcess(pid));
        }
        Ok(dependencies.select(Vec::from_iter(own)))
    }

    pub fn streams(&self) -> impl Iterator<Item = u32> {
        self.0.keys().copied()
    }

    pub fn includes(&self, stream: u32, number: u64) -> bool {
        self.0.get(&stream).is_some_and(|until| number <= *until)
    }
}

#[cfg(test)]
mod tests {
    use cordon_log::schema::Spawn;

    use super::*;

    #[test]
    fn a_stream_needs_its_parent_up_to_the_fork_and_a_sharer_up_to_their_last_meeting() {
        let fork = |stream, child| {
            let actions = vec![Act::Spawn(Spawn { stream: child, ..Spawn::default() }).into()];
            Event { stream, actions, ..Event::default() }
        };
        let after = |stream, other| Event { stream, after: vec![other], ..Event::default() };
        let mut dependencies = Dependencies::default();
        for (number, event) in [(10, fork(1, 2)), (20, fork(1, 3)), (30, after(2, 4)), (40, after(2, 4))] {
            dependencies.note(number, &event);
        }
        assert_eq!(dependencies.select(vec![(2, 50)]).0, [(1, 10), (2, 50), (4, 40)].into());
        assert_eq!(dependencies.select(vec![(2, 35)]).0, [(1, 10), (2, 35), (4, 35)].into());
        assert_eq!(dependencies.select(vec![(2, 29)]).0, [(1, 10), (2, 29)].into());
    }
}
