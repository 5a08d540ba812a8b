//! What reading a whole log finds.

use std::collections::HashSet;

use cordon_base::Result;

use crate::hash::Hash;
use crate::reader::Reader;
use crate::store::Store;

/// A log as it stood when it was read, with its chain checked. A running recording grows beyond that.
#[derive(Clone, Debug)]
pub struct Inventory {
    pub head: Hash,
    pub sealed: bool,
    pub events: u64,
    /// The length of its whole segments.
    pub log_bytes: u64,
    /// What its records come to, decompressed.
    pub(crate) record_bytes: u64,
    /// The stored content that it names, in the order of first use.
    pub contents: Vec<Hash>,
    /// Otherwise a later release wrote it, and it may name more content in notes that this one skips.
    pub(crate) is_fully_known: bool,
}

impl Inventory {
    /// Fails if the log's records come to more than `most_record_bytes`, or it names content that `store` lacks.
    pub(crate) fn of(mut reader: Reader, store: &Store, most_record_bytes: u64) -> Result<Self> {
        let (mut seen, mut contents, mut events) = (HashSet::new(), Vec::new(), 0);
        reader.segments.most_record_bytes = most_record_bytes;
        while let Some(event) = reader.next_event()? {
            events += 1;
            for hash in event.contents() {
                let hash = Hash::from_field(hash)?;
                if seen.insert(hash) {
                    // Finding it now keeps a log that names endless made-up content from filling memory.
                    store.open(hash)?;
                    contents.push(hash);
                }
            }
        }
        let (log_bytes, is_fully_known) = (reader.segments.bytes, reader.segments.is_fully_known());
        Ok(Self {
            head: reader.head(),
            sealed: reader.seal().is_some(),
            events,
            log_bytes,
            record_bytes: reader.segments.record_bytes,
            contents,
            is_fully_known,
        })
    }
}
