//! The part of a recording that one process needs: its own streams, its ancestors up to each fork, and the streams that
//! it shared memory with. An exec needs nothing that came before it.

use std::collections::HashMap;

use cordon_log::Recording;
use cordon_log::schema::Act;

use crate::{Error, Result};

/// For each stream that is needed, the number of its last event that is.
#[derive(Debug, Default)]
pub struct Selection(HashMap<u32, u64>);

/// For a stream, the streams that it depends on, each with the first and the last event at which it does.
type Needs = HashMap<u32, HashMap<u32, (u64, u64)>>;

impl Selection {
    pub fn of(recording: &Recording, pid: u32) -> Result<Self> {
        // The process's live tasks, and its last event in each stream.
        let (mut needs, mut tasks, mut own) = (Needs::new(), Vec::new(), HashMap::new());
        for (number, event) in (1..).zip(recording.read()?) {
            let event = event?;
            let mut need = |stream: u32, other: u32| {
                needs.entry(stream).or_default().entry(other).or_insert((number, number)).1 = number;
            };
            event.after.iter().for_each(|other| need(event.stream, *other));
            for act in event.acts() {
                match act {
                    Act::Begin(_) if event.task == pid => tasks.push((event.stream, pid)),
                    Act::Spawn(spawn) => {
                        need(spawn.stream, event.stream);
                        tasks.extend((spawn.pid == pid).then_some((spawn.stream, spawn.task)));
                    }
                    _ => {}
                }
            }
            if tasks.contains(&(event.stream, event.task)) {
                own.insert(event.stream, number);
                let ends = event.acts().any(|act| matches!(act, Act::End(_)));
                tasks.retain(|task| !ends || *task != (event.stream, event.task));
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
