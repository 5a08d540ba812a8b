//! The canary heaps of the guest's programs, read through their page tables and checked as a box's are.

use std::collections::HashMap;
use std::ops::Range;

use cordon_abi::heap::{Canary, Layout, Place, Tier, WINDOW, word};
use cordon_guard::ranges::{intersection, split_aligned};
use cordon_guard::scanners::heap::{self, Pages};
use cordon_guard::{Finding, Trigger};
use cordon_introspect::{AddressSpace, PAGE, Result, Task, View};
use zerocopy::{FromBytes, IntoBytes};

use super::check::{Check, Rules, Suspicion};

/// How much is copied at a time.
const BATCH: u64 = 16 * PAGE;

/// Nothing outside says which pages are dirty. But a process that has not run has written none.
#[derive(Default)]
struct Heaps {
    /// For each address space that has passed, what its threads had done by then, unless one was running.
    passed: HashMap<u64, Option<Progress>>,
    /// For the others, the pages that were found wrong, where that is known.
    suspect: HashMap<u64, Vec<Range<u64>>>,
}

/// Each thread's process, and how often the thread has left the CPU.
type Progress = Vec<(u32, u64)>;

pub fn start(_: &View, _: &Rules) -> Result<Box<dyn Check>> {
    Ok(Box::new(Heaps::default()))
}

impl Check for Heaps {
    fn audit(&mut self, view: &View, trigger: Trigger) -> Result<Vec<Suspicion>> {
        let (before, mut suspect) = (std::mem::take(&mut self.passed), std::mem::take(&mut self.suspect));
        let (mut memories, mut suspicions) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for thread in view.threads()? {
            if let Some(id) = thread.memory_id()? {
                memories.entry(id).or_default().push(thread);
            }
        }
        for (id, threads) in memories {
            let progress = progress(&threads)?;
            match (trigger, before.get(&id)) {
                (Trigger::Recheck, Some(earlier)) => {
                    self.passed.insert(id, earlier.clone());
                }
                (Trigger::Output, Some(earlier @ Some(_))) if *earlier == progress => {
                    self.passed.insert(id, progress);
                }
                _ => {
                    let only = suspect.remove(&id).filter(|_| trigger == Trigger::Recheck);
                    let progress = progress.filter(|_| only.is_none());
                    let found = examine(threads[0], only);
                    if found.is_empty() {
                        self.passed.insert(id, progress);
                    } else if found.iter().all(|it| it.is_settled && !it.finding.pages.is_empty()) {
                        self.suspect.insert(id, found.iter().map(|it| it.finding.pages.clone()).collect());
                    }
                    suspicions.extend(found);
                }
            }
        }
        Ok(suspicions)
    }

    fn forget(&mut self) {
        *self = Self::default();
    }
}

/// Returns `None` if a thread is running.
fn progress(threads: &[Task]) -> Result<Option<Progress>> {
    // The kernel counts a context switch before the thread leaves the CPU.
    let of = |it: &Task| Ok(if it.is_on_cpu()? { None } else { Some((it.pid()?, it.switches()?)) });
    threads.iter().map(of).collect()
}

fn examine(thread: Task, only: Option<Vec<Range<u64>>>) -> Vec<Suspicion> {
    let pid = thread.pid().ok();
    match thread.memory().and_then(|space| check_heap(space.afresh(), only)) {
        Ok(findings) => findings.into_iter().map(|finding| Suspicion { pid, ..finding.into() }).collect(),
        // It has ended since it was listed.
        Err(_) if thread.memory_id() == Ok(None) => Vec::new(),
        Err(error) => {
            let finding = Finding::new(format!("a program's memory cannot be read: {error}"));
            vec![Suspicion { finding, pid, is_settled: false }]
        }
    }
}

fn check_heap(space: AddressSpace, only: Option<Vec<Range<u64>>>) -> Result<Vec<Finding>> {
    let mut present = space.present(WINDOW)?;
    let word = |layout: Layout, index: usize| space.word(layout.base + 8 * index as u64);
    let starts =
        present.iter().map(|run| Layout { base: run.start }).filter(|it| it.base % Tier::Medium.slab_size() == 0);
    let Some(layout) = starts.into_iter().find(|it| word(*it, word::SIGNATURE) == Ok(it.signature())) else {
        return Ok(Vec::new());
    };
    let canary = Canary(word(layout, word::CANARY)?);
    if let Some(only) = only.map(rangemap::RangeSet::from_iter) {
        present = present.iter().flat_map(|run| only.overlapping(run).filter_map(|it| intersection(it, run))).collect();
    }
    let mut memory = Memory { space, layout, present };
    Ok(heap::check(layout, canary, &mut memory).expect("no reading of a guest's pages fails"))
}

struct Memory<'a> {
    space: AddressSpace<'a>,
    layout: Layout,
    present: Vec<Range<u64>>,
}

impl Memory<'_> {
    /// The page of the tables that describes a place may be in swap, and then there is nothing to judge that by.
    fn is_described(&self, address: u64) -> bool {
        self.layout.place(address).is_some_and(|place| {
            let entry = match place {
                Place::Slab(tier, index) => self.layout.shapes(tier) + 4 * index,
                Place::Cell(order, index) => self.layout.cells(order) + 8 * index,
            };
            self.space.translate(entry).is_ok()
        })
    }
}

impl Pages for Memory<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        self.space.word(address).ok()
    }

    fn read<T: FromBytes + IntoBytes + Clone>(&self, address: u64, count: u64) -> cordon_tracee::Result<Vec<T>> {
        let mut values = vec![T::new_zeroed(); count as usize];
        let bytes = values.as_mut_bytes();
        for page in split_aligned(address..address + bytes.len() as u64, PAGE) {
            self.space
                .read_some(page.start, &mut bytes[(page.start - address) as usize..(page.end - address) as usize]);
        }
        Ok(values)
    }

    fn read_each(
        &self,
        ranges: impl IntoIterator<Item = Range<u64>>,
        mut visit: impl FnMut(u64, &[u64]),
    ) -> cordon_tracee::Result<()> {
        let mut buffer = [0u64; BATCH as usize / 8];
        for Range { mut start, end } in ranges.into_iter().flat_map(|range| split_aligned(range, BATCH)) {
            while start < end {
                let length = self.space.read_some(start, &mut buffer.as_mut_bytes()[..(end - start) as usize]);
                if length > 0 {
                    visit(start, &buffer[..length / 8]);
                }
                start = ((start + length as u64) | (PAGE - 1)) + 1;
            }
        }
        Ok(())
    }

    fn written_in_slabs(&mut self, range: Range<u64>) -> cordon_tracee::Result<Vec<Range<u64>>> {
        let runs = self.present.iter().filter_map(|run| intersection(run, &range));
        Ok(runs
            .flat_map(|run| split_aligned(run, Tier::Small.slab_size()))
            .filter(|part| self.is_described(part.start))
            .collect())
    }

    fn written_in_cells(&mut self, range: Range<u64>) -> cordon_tracee::Result<Vec<Range<u64>>> {
        self.written_in_slabs(range)
    }

    fn dismiss(&mut self, _: Range<u64>, _: &[Range<u64>]) -> cordon_tracee::Result<()> {
        Ok(())
    }
}
