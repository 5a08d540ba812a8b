//! The few inputs whose content a survey reads: names of hosts, and the environment.

use std::borrow::Cow;
use std::os::unix::fs::FileExt;
use std::path::Path;

use cordon_log::Hash;
use cordon_log::schema::{Act, Data, Event};

use super::tree::InodeId;
use super::{Call, Survey};

/// No more than this is looked at, of one event.
const MOST_READ: u64 = 2 << 20;

impl Survey<'_> {
    /// Each piece that an event put into a program's memory. Replay is what reports a piece that is missing.
    fn written<'e>(&self, event: &'e Event) -> Vec<Cow<'e, [u8]>> {
        let stored = |data: &Data| {
            let mut bytes = vec![0; data.length as usize];
            let file = self.store.open(Hash::from_field(&data.content).ok()?).ok()?;
            file.read_exact_at(&mut bytes, data.offset).ok().map(|()| Cow::Owned(bytes))
        };
        let pieces = event.acts().filter_map(|act| if let Act::Write(it) = act { Some(&it.data) } else { None });
        let mut room = MOST_READ;
        let fits = |data: &&Data| room.checked_sub(data.len()).inspect(|left| room = *left).is_some();
        pieces
            .filter(fits)
            .filter_map(|it| if it.content.is_empty() { Some((&it.bytes).into()) } else { stored(it) })
            .collect()
    }

    pub(super) fn hear_name_server(&mut self, call: &Call) {
        for piece in self.written(call.event) {
            // Over TCP its length comes first, perhaps in the same read.
            self.ledger.history.hosts.hear(&piece);
            self.ledger.history.hosts.hear(piece.get(2..).unwrap_or_default());
        }
    }

    pub(super) fn read_if_hosts(&mut self, call: &Call, id: InodeId) {
        if self.tree.name(id) == "hosts" && self.tree.path(id) == Path::new("/etc/hosts") {
            let bytes = self.written(call.event).concat();
            self.ledger.history.hosts.read(call.offset.unwrap_or(0), &bytes);
        }
    }

    /// Exec leaves them on the stack.
    pub(super) fn learn_variables(&mut self, exec: &Event) {
        for piece in self.written(exec) {
            for text in piece.split(|byte| *byte == 0).filter(|text| text.contains(&b'=')) {
                if !self.variables.contains(text) {
                    self.variables.insert(text.into());
                }
            }
        }
    }
}
