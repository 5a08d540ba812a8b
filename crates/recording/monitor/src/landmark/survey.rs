//! Gathering the state for a landmark, over one or more stops of the task.

use std::collections::{BTreeMap, HashMap};

use cordon_abi::PAGE;
use cordon_log::schema::Landmark;
use cordon_tracee::{DirtyPages, Memory, Registers, Stopped};

use super::read_pages;
use crate::Result;
use crate::arch::{JUMP_WINDOW_BYTES, RegistersExt};
use crate::layout::Layout;

/// How many pages are copied during a survey, and kept after it, to see which of their words change.
const MOST_COPIES: usize = 2048;
const COPIES_KEPT: usize = 128;
/// How many words a landmark has that changed since the previous visit, and how many that changed earlier.
const QUICK_WORDS: usize = 12;
const SLOW_WORDS: usize = 32;
/// A loop is tight if it changes no more words in a round, and has lately written no more pages that are new to it.
const TIGHT_WORDS: usize = 4;
const TIGHT_PAGES: usize = 16;

/// Pages of an address space as they were last seen.
#[derive(Debug, Default)]
pub struct PageCopies(HashMap<u64, Box<[u8]>>);

#[derive(Debug, Default)]
pub struct Survey {
    checksums: BTreeMap<u64, u32>,
    /// The pages written just before the latest look.
    latest: Vec<u64>,
    /// For each page, the words that changed just before the latest look, and before the others.
    quick: Vec<Vec<u64>>,
    slow: Vec<Vec<u64>>,
    /// The first look had no copy of a few pages, or of any, and so could not tell which of their words had changed.
    lacks_history: bool,
}

impl Survey {
    /// Takes in the pages written since the last look. Returns whether it could tell which of their words changed.
    pub fn look(
        &mut self,
        dirty: &mut DirtyPages,
        layout: &Layout,
        memory: &Memory,
        copies: &mut PageCopies,
    ) -> Result<bool> {
        let again = !self.checksums.is_empty();
        if !again && copies.0.len() > MOST_COPIES {
            // Left by surveys that a system call cut short.
            copies.0.clear();
        }
        self.latest = dirty.take(memory.through)?.into_iter().flat_map(|range| range.step_by(PAGE as usize)).collect();
        // If the program has taken the recorder's place for scratch memory, that is among its own, but not in replay.
        self.latest.retain(|page| layout.at(*page).is_some() || layout.writable(*page, 1) != 0);
        // A page that is mapped twice is marked only at the address by which it was written.
        self.latest.extend(layout.aliased().flat_map(|range| self.checksums.range(range)).map(|(page, _)| page));
        self.slow.splice(..0, self.quick.drain(..));
        let (mut sure, mut added, had_copies) = (true, 0, !copies.0.is_empty());
        read_pages(memory, &self.latest, |page, content| {
            let Some(content) = content else { return true };
            let checksum = crc32c::crc32c(content);
            let changed = self.checksums.insert(page, checksum) != Some(checksum);
            if let Some(copy) = copies.0.get_mut(&page) {
                let words = (page..).step_by(8).zip(copy.chunks(8).zip(content.chunks(8)));
                let changes = words.filter(|(_, (old, new))| old != new).map(|(address, _)| address);
                self.quick.push(changes.take(SLOW_WORDS).collect());
                copy.copy_from_slice(content);
            } else if changed && added < MOST_COPIES {
                copies.0.insert(page, content.into());
                added += 1;
                sure &= !again;
            }
            true
        });
        if !again {
            self.lacks_history = added > 0 && (added <= TIGHT_PAGES || !had_copies);
        }
        Ok(sure)
    }

    /// Whether the task may be in an inner loop whose states repeat, with the counter of an outer one still unseen.
    /// Replay would then have to sum whole pages at each repeat.
    pub fn may_lack_outer_counter(&self) -> bool {
        self.lacks_history && self.quick.iter().map(Vec::len).sum::<usize>() <= TIGHT_WORDS
    }

    /// All that may have been written, up to the latest look.
    pub fn pages(&self) -> impl Iterator<Item = u64> {
        self.checksums.keys().copied()
    }

    /// The landmark for where the task stands, which is where it stood at the latest look.
    pub fn finish(
        self,
        task: &Stopped,
        before: &Registers,
        memory: &Memory,
        copies: &mut PageCopies,
    ) -> Result<Landmark> {
        let mut addresses = spread(&self.quick, QUICK_WORDS, &[]);
        addresses.extend(spread(&self.slow, SLOW_WORDS, &addresses));
        let value = |address: u64| {
            let copy = copies.0.get(&(address - address % PAGE))?;
            copy[(address % PAGE) as usize..].first_chunk().map(|bytes| u64::from_le_bytes(*bytes))
        };
        let words = addresses.iter().filter_map(|address| Some([*address, value(*address)?])).flatten().collect();

        let hot = self.latest.iter().chain(&addresses).map(|address| address - address % PAGE);
        let kept = hot.chain(self.checksums.keys().rev().copied()).filter_map(|page| copies.0.remove_entry(&page));
        copies.0 = kept.take(COPIES_KEPT).collect();

        let distances =
            self.checksums.keys().scan(0, |last, page| Some(page / PAGE - std::mem::replace(last, page / PAGE)));
        Ok(Landmark {
            general: task.registers.0.to_vec(),
            extended: task.extended()?.0,
            code: memory.code(task.registers.ip(), JUMP_WINDOW_BYTES),
            pages: distances.collect(),
            checksums: self.checksums.into_values().collect(),
            changing: task.registers.differences(before),
            words,
        })
    }
}

/// Up to `count` words, taken from each page in turn.
fn spread(pages: &[Vec<u64>], count: usize, except: &[u64]) -> Vec<u64> {
    let mut chosen = Vec::new();
    for word in (0..SLOW_WORDS).flat_map(|rank| pages.iter().filter_map(move |words| words.get(rank))) {
        if chosen.len() == count {
            break;
        }
        if !chosen.contains(word) && !except.contains(word) {
            chosen.push(*word);
        }
    }
    chosen
}
