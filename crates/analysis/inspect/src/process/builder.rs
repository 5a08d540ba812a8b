//! Writes a history, and keeps it small: a million reads of one file are one flow, and a million writes one entry.

use std::path::PathBuf;

use foldhash::{HashMap, HashSet};

use crate::history::{Change, Entry, Flow, History, How, Moment, Node, NodeId, Operation};

/// After this many, a pair's latest flow is only stretched. That may find a cause too many, but never one too few.
const MOST_REPEATS: u32 = 256;
/// A pause of this many microseconds ends a burst of writes.
const PAUSE: u64 = 1_000_000;

#[derive(Default)]
pub struct HistoryBuilder {
    pub now: Moment,
    pub history: History,
    /// For each node.
    counts: Vec<Counts>,
    latest: HashMap<(NodeId, NodeId, How), Latest>,
    reads: HashSet<(NodeId, NodeId)>,
    /// For a program and a file, their latest entry and the counts of both at that time.
    bursts: HashMap<(NodeId, NodeId), (usize, [u64; 2])>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    inflows: u64,
    /// Entries other than writes, by it or on it.
    operations: u64,
}

struct Latest {
    index: usize,
    /// The source's inflows when this flow began.
    inflows: u64,
    repeats: u32,
}

impl HistoryBuilder {
    pub fn add(&mut self, node: Node) -> NodeId {
        self.history.nodes.push(node);
        self.counts.push(Counts::default());
        NodeId(self.counts.len() as u32 - 1)
    }

    pub fn flow(&mut self, from: NodeId, to: NodeId, how: How) {
        self.flow_since(from, to, how, self.now.event);
    }

    /// While nothing new has reached the source, a flow carries nothing that the one before did not, and joins it.
    pub fn flow_since(&mut self, from: NodeId, to: NodeId, how: How, first: u64) {
        let (inflows, key) = (self.counts[from.0 as usize].inflows, (from, to, how));
        let repeats = match self.latest.get(&key) {
            Some(latest) if latest.inflows == inflows || latest.repeats == MOST_REPEATS => {
                self.history.flows[latest.index].last = self.now.event;
                return;
            }
            latest => latest.map_or(0, |it| it.repeats + 1),
        };
        let index = self.push(Flow { from, to, how, first, last: self.now.event });
        self.latest.insert(key, Latest { index, inflows, repeats });
    }

    /// Starts a flow that needs no calls, and lasts until it is given to [`Self::end_flow`].
    pub fn lasting_flow(&mut self, from: NodeId, to: NodeId, how: How) -> usize {
        self.push(Flow { from, to, how, first: self.now.event, last: u64::MAX })
    }

    pub fn end_flow(&mut self, index: usize) {
        self.history.flows[index].last = self.now.event;
    }

    fn push(&mut self, flow: Flow) -> usize {
        self.counts[flow.to.0 as usize].inflows += 1;
        self.history.flows.push(flow);
        self.history.flows.len() - 1
    }

    pub fn enter(&mut self, by: NodeId, on: NodeId, operation: Operation) {
        self.end_bursts(by);
        self.end_bursts(on);
        self.history.entries.push(Entry { at: self.now, by, on, operation });
    }

    /// Enters a read of a file, unless the program has read that before. It ends no burst of writes.
    pub fn enter_read(&mut self, by: NodeId, on: NodeId) {
        if self.reads.insert((by, on)) {
            self.history.entries.push(Entry { at: self.now, by, on, operation: Operation::Read });
        }
    }

    pub fn end_bursts(&mut self, node: NodeId) {
        self.counts[node.0 as usize].operations += 1;
    }

    /// Enters a change to a file, or adds it to the burst that is under way.
    pub fn enter_write(&mut self, by: NodeId, on: NodeId, change: Change, count: u64, path: impl FnOnce() -> PathBuf) {
        let (now, operations) = (self.now, [by, on].map(|node| self.counts[node.0 as usize].operations));
        let burst = self.bursts.get(&(by, on)).filter(|(_, then)| *then == operations && change == Change::Written);
        if let Some(Entry { at, operation: Operation::Write { bytes, .. }, .. }) =
            burst.map(|it| &mut self.history.entries[it.0])
            && now.time - at.time < PAUSE
        {
            (*at, *bytes) = (now, bytes.saturating_add(count));
            return;
        }
        self.bursts.insert((by, on), (self.history.entries.len(), operations));
        let operation = Operation::Write { path: path(), change, bytes: count, since: now.event };
        self.history.entries.push(Entry { at: now, by, on, operation });
    }

    pub fn close(mut self) -> History {
        // A hidden file is empty. One that gave data was the box's own, or a redacted copy.
        let read = HashSet::from_iter(self.reads.iter().map(|(_, file)| *file));
        self.history
            .entries
            .retain(|entry| !matches!(entry.operation, Operation::Refused { .. }) || !read.contains(&entry.on));
        self.history.entries.sort_by_key(|entry| entry.at.event);
        History { end: self.now, ..self.history }
    }
}
