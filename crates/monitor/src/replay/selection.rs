//! The part of a recording that one process needs: its own streams, its ancestors up to each fork, and the streams that
//! it shared memory with. An exec needs nothing that came before it.

use std::collections::{HashMap, HashSet};

use cordon_log::Recording;
use cordon_log::schema::Act;

use super::damaged;
use crate::{Error, Result};

/// The most dependencies between streams that are kept in memory.
const MOST_LINKS: usize = 1 << 22;

/// For each stream that is needed, the number of its last event that is.
#[derive(Debug, Default)]
pub struct Selection(HashMap<u32, u64>);

/// For a stream, the streams that it depends on, each with the first and the last event at which it does.
type Needs = HashMap<u32, HashMap<u32, (u64, u64)>>;

impl Selection {
    pub fn of(recording: &Recording, pid: u32) -> Result<Self> {
        // The process's live tasks, and its last event in each stream.
        let (mut needs, mut tasks, mut own) = (Needs::new(), HashSet::new(), HashMap::new());
        let mut links = 0;
        for (number, event) in (1..).zip(recording.read()?) {
            let event = event?;
            let mut need = |stream: u32, other: u32| {
                let link = needs.entry(stream).or_default().entry(other);
                link.or_insert_with(|| {
                    links += 1;
                    (number, number)
                })
                .1 = number;
            };
            event.after.iter().for_each(|other| need(event.stream, *other));
            for act in event.acts() {
                match act {
                    Act::Begin(_) if event.task == pid => drop(tasks.insert((event.stream, pid))),
                    Act::Spawn(spawn) => {
                        need(spawn.stream, event.stream);
                        tasks.extend((spawn.pid == pid).then_some((spawn.stream, spawn.task)));
                    }
                    _ => {}
                }
            }
            if tasks.contains(&(event.stream, event.task)) {
                own.insert(event.stream, number);
                if event.acts().any(|act| matches!(act, Act::End(_))) {
                    tasks.remove(&(event.stream, event.task));
                }
            }
            if links + tasks.len() + own.len() > MOST_LINKS {
                return Err(damaged("it has too many processes to replay one alone"));
            }
        }
        let mut wanted = Vec::from_iter(own);
        if wanted.is_empty() {
            return Err(Error::NoSuchProcess(pid));
        }
        let mut selection = Self::default();
        while let Some((stream, until)) = wanted.pop() {
            if selection.0.get(&stream).is_none_or(|known| *known < until) {
                selection.0.insert(stream, until);
                let others = needs.get(&stream).into_iter().flatten().filter(|(_, (first, _))| *first <= until);
                wanted.extend(others.map(|(other, (_, last))| (*other, until.min(*last))));
            }
        }
        Ok(selection)
    }

    pub fn includes(&self, stream: u32, number: u64) -> bool {
        self.0.get(&stream).is_some_and(|until| number <= *until)
    }
}
