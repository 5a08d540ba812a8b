//! The few inputs whose content a scan reads: names of hosts, and the environment.

use std::borrow::Cow;
use std::collections::HashSet;
use std::os::unix::fs::FileExt;
use std::path::Path;

use cordon_log::schema::{Act, Data, Event};
use cordon_log::{Hash, Store};

use super::call::Call;
use super::state::State;
use crate::file_tree::InodeId;

/// No more than this is looked at, of one event.
const MOST_READ: u64 = 2 << 20;

pub struct Inputs<'a> {
    store: &'a Store,
    /// Each `NAME=value` that a program was started with.
    pub variables: HashSet<Vec<u8>>,
}

impl<'a> Inputs<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, variables: HashSet::new() }
    }

    /// Each piece that an event put into a program's memory. Replay is what reports a piece that is missing.
    fn written<'e>(&self, event: &'e Event) -> Vec<Cow<'e, [u8]>> {
        let stored = |data: &Data| {
            let mut bytes = vec![0; data.length as usize];
            let file = self.store.open(Hash::from_field(&data.content).ok()?).ok()?;
            file.read_exact_at(&mut bytes, data.offset).ok().map(|()| Cow::Owned(bytes))
        };
        let pieces = event.acts().filter_map(|act| if let Act::Write(it) = act { Some(&it.data) } else { None });
        let mut room = MOST_READ;
        let fits = |data: &&Data| {
            let fits = data.len() <= room;
            if fits {
                room -= data.len();
            }
            fits
        };
        pieces
            .filter(fits)
            .filter_map(|it| if it.content.is_empty() { Some((&it.bytes).into()) } else { stored(it) })
            .collect()
    }

    pub fn read_dns_answer(&self, state: &mut State, call: &Call) {
        for piece in self.written(call.event) {
            // Over TCP its length comes first, perhaps in the same read.
            state.builder.history.hosts.read_answer(&piece);
            state.builder.history.hosts.read_answer(piece.get(2..).unwrap_or_default());
        }
    }

    pub fn read_if_hosts(&self, state: &mut State, call: &Call, id: InodeId) {
        if state.tree.name(id) == "hosts" && state.tree.path(id) == Path::new("/etc/hosts") {
            let bytes = self.written(call.event).concat();
            state.builder.history.hosts.read(call.offset.unwrap_or(0), &bytes);
        }
    }

    /// Exec leaves them on the stack.
    pub fn learn_variables(&mut self, exec: &Event) {
        for piece in self.written(exec) {
            for text in piece.split(|byte| *byte == 0).filter(|text| text.contains(&b'=')) {
                if !self.variables.contains(text) {
                    self.variables.insert(text.into());
                }
            }
        }
    }
}
