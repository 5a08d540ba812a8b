//! Telling the agent which memory is known to be writable throughout.
//!
//! A read that runs into a bad page in mid-buffer writes more than it counts, and only the recorder can log that. So
//! the agent makes such a syscall only with buffers in these few ranges, which its declined syscalls teach it.

use std::ops::Range;

use cordon_abi::PAGE;
use cordon_abi::agent::{MOST_WRITABLE, WRITABLE};
use cordon_monitor::layout::{Layout, overlap};
use cordon_tracee::Memory;

use super::state::write_data;

/// How far past a buffer's start its range may reach. A heap that has grown in steps is many mappings.
const REACH: u64 = 1 << 26;

/// The one that was learnt last comes first.
#[derive(Clone, Debug, Default)]
pub struct WritableRanges(Vec<Range<u64>>);

impl WritableRanges {
    /// Adds the writable memory around each of the `buffers` that the agent could not have vouched for.
    pub fn learn(&mut self, buffers: impl Iterator<Item = Range<u64>>, layout: &Layout, memory: &Memory) {
        let mut has_changed = false;
        for buffer in buffers.filter(|it| it.start / PAGE < it.end.saturating_sub(1) / PAGE) {
            if self.0.iter().any(|known| known.start <= buffer.start && buffer.end <= known.end) {
                continue;
            }
            let start = layout.at(buffer.start).map_or(buffer.start / PAGE * PAGE, |mapping| mapping.range.start);
            let mut range = start..buffer.start + layout.writable(buffer.start, REACH);
            for known in Vec::from_iter(self.0.extract_if(.., |it| it.start <= range.end && range.start <= it.end)) {
                range = range.start.min(known.start)..range.end.max(known.end);
            }
            self.0.insert(0, range);
            self.0.truncate(MOST_WRITABLE);
            has_changed = true;
        }
        if has_changed {
            self.publish(memory);
        }
    }

    /// Takes out addresses whose mappings have changed.
    pub fn forget(&mut self, changed: &Range<u64>, memory: &Memory) {
        if self.0.iter().any(|known| overlap(known, changed)) {
            let around = |it: &Range<u64>| [it.start..it.end.min(changed.start), it.start.max(changed.end)..it.end];
            self.0 = self.0.iter().flat_map(around).filter(|it| !it.is_empty()).take(MOST_WRITABLE).collect();
            self.publish(memory);
        }
    }

    fn publish(&self, memory: &Memory) {
        let mut bytes = Vec::from_iter(self.0.iter().flat_map(|it| [it.start, it.end]).flat_map(u64::to_le_bytes));
        bytes.resize(MOST_WRITABLE * size_of::<[u64; 2]>(), 0);
        write_data(memory, WRITABLE, &bytes);
    }
}
