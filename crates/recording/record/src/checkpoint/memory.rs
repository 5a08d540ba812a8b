//! Memory, as the actions that build it again.
//!
//! It is cut into chunks at fixed addresses. The pages of a chunk that are the process's own go to the store as one
//! content, which later checkpoints name again for as long as the chunk is not written.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use cordon_log::schema::{Act, Amend, Map, Resize};
use cordon_log::{Content, Store};
use cordon_monitor::Result;
use cordon_monitor::layout::{Backing, Layout, Mapping, OWN, SCRATCH, span};
use cordon_tracee::{DirtyPages, Memory, private_pages, procfs};

use crate::files::open_file::read_at;
use crate::memory::dirty::DirtyTracker;
use crate::memory::objects::Objects;

const CHUNK: u64 = 128 << 10;
/// Nothing says which pages of a shared object have changed, so it is read whole each time.
const MOST_SHARED: u64 = 256 << 20;

/// What an address space keeps from one checkpoint to the next.
#[derive(Debug, Default)]
pub struct Chunks {
    dirty: Option<DirtyPages>,
    /// By its runs of pages, each chunk that is in the store, or with no content, is all zeros.
    stored: HashMap<Vec<Range<u64>>, Option<Content>>,
}

impl Chunks {
    /// Stores what has changed, and returns the actions that build the whole address space but for its shared objects.
    pub fn save(
        &mut self,
        layout: &Layout,
        memory: &Memory,
        tracker: &DirtyTracker,
        store: &Store,
    ) -> Result<Vec<Act>> {
        let (Self { dirty, stored }, tid) = (self, memory.through);
        // If this fails halfway, the next checkpoint reads everything.
        let mut known = std::mem::take(stored);
        if dirty.is_none() {
            *dirty = tracker.another();
        }
        let written =
            dirty.as_mut().map(|it| it.watch(tid, &[OWN, SCRATCH]).and_then(|()| it.take(tid))).transpose()?;
        let (own, areas) = (private_pages(tid)?, procfs::areas(tid)?);

        let (mut acts, mut floor) = (Vec::new(), 0);
        for mapping in layout.iter() {
            // The layout does not know how far the stack has grown.
            let grown =
                areas.iter().filter(|_| mapping.grows_down).find(|area| area.range.contains(&mapping.range.start));
            let range = grown.map_or(mapping.range.start, |area| area.range.start.max(floor))..mapping.range.end;
            floor = range.end;
            acts.extend(mapping_acts(mapping, &range));
            for runs in chunks(&own, &range).into_iter().filter(|_| !mapping.shared) {
                // Only what is writable is watched.
                let is_clean = |written: &Vec<Range<u64>>| runs.iter().all(|run| within(written, run).next().is_none());
                let is_unchanged = mapping.allows(libc::PROT_WRITE) && written.as_ref().is_some_and(is_clean);
                let content = match known.remove(&runs).filter(|_| is_unchanged) {
                    Some(content) => content,
                    None => put(&read(memory, &runs)?, mapping.backing == Backing::Zeros, store)?,
                };
                let mut offset = 0;
                for (run, content) in runs.iter().filter_map(|run| Some((run, content?))) {
                    acts.push(Act::write(run.start, content.part(offset, run.end - run.start)));
                    offset += run.end - run.start;
                }
                stored.insert(runs, content);
            }
        }
        Ok(acts)
    }
}

/// The actions that build the `wanted` objects, which `spaces` map. Returns `None` if they are too large.
pub fn save_objects(
    wanted: &BTreeSet<u32>,
    objects: &Objects,
    spaces: &[(&Layout, &Memory)],
    store: &Store,
) -> Result<Option<Vec<Act>>> {
    let (mut acts, mut total) = (Vec::new(), 0u64);
    for (object, size) in wanted.iter().filter_map(|object| Some((*object, objects.size(*object)?))) {
        total = total.saturating_add(size);
        if total > MOST_SHARED {
            return Ok(None);
        }
        acts.push(Act::Resize(Resize { object, size }));
        let mut amend = |offset: u64, bytes: &[u8]| {
            let content = put(bytes, true, store)?;
            acts.extend(content.map(|content| Act::Amend(Amend { object, offset, data: content.whole() })));
            Result::Ok(())
        };
        if let Some(file) = objects.file(object) {
            (0..size)
                .step_by(CHUNK as usize)
                .try_for_each(|at| amend(at, &read_at(file, at, CHUNK.min(size - at))?))?;
            continue;
        }
        // An object with no file can be read only where it is mapped.
        let mut seen = HashSet::new();
        for (memory, mapping) in spaces.iter().flat_map(|(layout, memory)| layout.iter().map(move |it| (memory, it))) {
            let length = (mapping.range.end - mapping.range.start).min(size.saturating_sub(mapping.offset));
            if mapping.object() == Some(object) && seen.insert((mapping.offset, length)) {
                for done in (0..length).step_by(CHUNK as usize) {
                    let start = mapping.range.start + done;
                    let piece = start..start + CHUNK.min(length - done);
                    amend(mapping.offset + done, &read(memory, &[piece])?)?;
                }
            }
        }
    }
    Ok(Some(acts))
}

fn mapping_acts(mapping: &Mapping, range: &Range<u64>) -> impl Iterator<Item = Act> {
    let map = Map {
        address: range.start,
        length: range.end - range.start,
        protection: mapping.protection as u32 & 0b111,
        shared: mapping.shared,
        grows_down: mapping.grows_down,
        content: if let Backing::Content(hash) = mapping.backing { hash.0.to_vec() } else { Vec::new() },
        object: mapping.object().unwrap_or(0),
        offset: if mapping.backing == Backing::Zeros { 0 } else { mapping.offset },
        path: mapping.path.as_deref().unwrap_or_default().to_vec(),
    };
    [Act::Map(map)].into_iter().chain(mapping.fork_advice().map(|(advice, _)| Act::Advise(span(range, advice as u64))))
}

/// The parts of `runs`, which are in order, that lie in `range`.
fn within<'a>(runs: &'a [Range<u64>], range: &'a Range<u64>) -> impl Iterator<Item = Range<u64>> + 'a {
    let later = runs[runs.partition_point(|run| run.end <= range.start)..].iter();
    later.take_while(|run| run.start < range.end).map(|run| run.start.max(range.start)..run.end.min(range.end))
}

/// The same, cut and grouped by chunk.
fn chunks(runs: &[Range<u64>], range: &Range<u64>) -> Vec<Vec<Range<u64>>> {
    let cut = |run: Range<u64>| {
        let starts = (run.start - run.start % CHUNK..run.end).step_by(CHUNK as usize);
        starts.map(move |start| start.max(run.start)..(start + CHUNK).min(run.end))
    };
    let pieces = Vec::from_iter(within(runs, range).flat_map(cut));
    pieces.chunk_by(|one, next| one.start / CHUNK == next.start / CHUNK).map(<[_]>::to_vec).collect()
}

/// Reads runs of pages, whatever their protection.
fn read(memory: &Memory, runs: &[Range<u64>]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for run in runs {
        let piece = memory.code(run.start, (run.end - run.start) as usize);
        if (piece.len() as u64) < run.end - run.start {
            // Its task has been killed, or the file that it maps has been cut short. Either way this checkpoint is
            // left out, which loses nothing.
            cordon_tracee::take_deferred()?;
            return Err(cordon_tracee::Error::Gone.into());
        }
        bytes.extend(piece);
    }
    Ok(bytes)
}

/// Stores bytes. Zeros need no content where they would be put `over_zeros`. Fails as if the task had gone once the box
/// has been killed, since no task can end until the checkpoint does.
fn put(bytes: &[u8], over_zeros: bool, store: &Store) -> Result<Option<Content>> {
    if store.is_cancelled() {
        return Err(cordon_tracee::Error::Gone.into());
    }
    let is_needless = over_zeros && bytes.chunks(4096).all(|page| *page == [0; 4096][..page.len()]);
    Ok((!is_needless).then(|| store.put_bytes(bytes)).transpose()?)
}

#[cfg(test)]
mod tests {
    use cordon_base::Cancellation;
    use cordon_log::Tuning;

    use super::*;

    #[test]
    fn nothing_more_is_saved_once_the_box_has_been_killed() {
        let store = Store::at("unused".into(), Tuning::default()).cancelled_by(Cancellation::when(|| true));
        assert!(put(b"page", false, &store).is_err_and(|error| error.is_gone()));
    }
}
