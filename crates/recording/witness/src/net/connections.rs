//! The table of TCP connections, in which the gate's view of each meets the recorder's.
//!
//! Both know a connection by its ends, which are used again once it is over. So only the latest with those ends can be
//! found by them.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use cordon_log::schema::{Subject, Testimony};

use super::address::{Ends, Way};
use super::flow::{Flow, Passage};
use super::reassembly::Segment;
use crate::doubt::Doubt;
use crate::findings::Findings;
use crate::stream::Stream;

/// Beyond this many that no process has and the gate has not closed, the oldest are forgotten.
const MOST_IDLE: usize = 1 << 16;
/// Beyond this, all the bytes that wait to be compared are replaced by hashes.
const MOST_MEMORY: usize = 128 << 20;
/// A socket that is on its way from one process to another is in no table of the recorder's. It gets this many sweeps.
const GRACE: u32 = 2;

#[derive(Debug, Default)]
pub(super) struct Connections {
    /// By a number that rises.
    flows: BTreeMap<u64, Flow>,
    last: u64,
    by_ends: HashMap<Ends, u64>,
    by_socket: HashMap<u64, u64>,
    /// By the number that the gate has given a connection which it relays.
    relayed: HashMap<u64, u64>,
}

impl Connections {
    /// The number of the latest flow with these ends if it `fits`, and otherwise of a new one.
    fn find_or_add(&mut self, ends: Ends, fits: impl Fn(&Flow) -> bool) -> (u64, &mut Flow) {
        let found = self.by_ends.get(&ends).copied().filter(|number| fits(&self.flows[number]));
        let number = found.unwrap_or_else(|| {
            self.last += 1;
            self.by_ends.insert(ends, self.last);
            self.last
        });
        (number, self.flows.entry(number).or_insert_with(|| Flow::new(ends)))
    }

    fn open(&mut self, ends: Ends) -> (u64, &mut Flow) {
        let (number, flow) = self.find_or_add(ends, |flow| flow.passage == Passage::Awaited);
        flow.passage = Passage::Open;
        (number, flow)
    }

    pub fn open_relayed(&mut self, connection: u64, ends: Ends, peer: SocketAddr) {
        let (number, flow) = self.open(ends);
        flow.peer = peer;
        self.relayed.insert(connection, number);
    }

    pub fn relayed(&mut self, connection: u64) -> Option<&mut Flow> {
        self.flows.get_mut(self.relayed.get(&connection)?)
    }

    pub fn close_relayed(&mut self, connection: u64) {
        if let Some(flow) = self.relayed.remove(&connection).and_then(|number| self.flows.get_mut(&number)) {
            flow.passage = Passage::Closed;
        }
    }

    /// A segment of no known connection is a late copy, and leads nowhere.
    pub fn see_segment(&mut self, ends: Ends, way: Way, segment: &Segment) {
        let flow = self.by_ends.get(&ends).and_then(|number| self.flows.get_mut(number));
        let first = flow.as_ref().and_then(|flow| flow.reassemblies[Way::Out as usize].as_ref()).map(|it| it.first);
        if way == Way::Out && segment.opens && first != Some(segment.sequence) {
            self.open(ends).1.see_segment(way, segment);
        } else if let Some(flow) = flow.filter(|_| first.is_some()) {
            flow.see_segment(way, segment);
        }
    }

    /// Learns the ends of a socket in the box.
    pub fn add_socket(&mut self, socket: u64, ends: Ends) {
        if self.of_socket(socket).is_some_and(|flow| flow.ends == ends && flow.passage != Passage::Closed) {
            return;
        }
        let (number, flow) = self.find_or_add(ends, |flow| match flow.socket {
            Some(known) => {
                known == socket || flow.is_unused() && matches!(flow.passage, Passage::Awaited | Passage::Open)
            }
            None => flow.passage != Passage::Closed || flow.streams[Way::Out as usize].seen() > 0,
        });
        (flow.socket, flow.idle_sweeps) = (Some(socket), 0);
        self.by_socket.insert(socket, number);
    }

    /// Learns that a program in the box has made the connection that a server there will see with these ends.
    pub fn add_inside(&mut self, ends: Ends) {
        let flow = self.find_or_add(ends, |flow| flow.passage == Passage::Awaited).1;
        (flow.passage, flow.streams) = (Passage::Inside, Default::default());
    }

    /// The flow of a socket, unless that stays in the box.
    pub fn of_socket(&mut self, socket: u64) -> Option<&mut Flow> {
        self.flows.get_mut(self.by_socket.get(&socket)?).filter(|flow| flow.passage != Passage::Inside)
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Flow> {
        self.flows.values_mut()
    }

    /// Gives the verdicts that are ready, and forgets the flows that are over. `doubt` holds for a flow that no socket
    /// is known to have made.
    pub fn sweep(&mut self, is_live: &dyn Fn(u64) -> bool, doubt: Option<Doubt>, findings: &mut Findings) {
        let (mut memory, mut idle) = (0, self.flows.values().filter(|flow| flow.idle_sweeps > GRACE).count());
        self.flows.retain(|_, flow| {
            flow.idle_sweeps = if flow.socket.is_some_and(is_live) { 0 } else { flow.idle_sweeps.saturating_add(1) };
            let is_idle = flow.idle_sweeps > GRACE;
            if is_idle && flow.passage == Passage::Open && idle > MOST_IDLE {
                idle -= 1;
                let testimony = Testimony { name: flow.name(), ..Testimony::default() };
                findings.add(Subject::Sent, Some(Doubt::Overflow), testimony);
            } else if !is_idle || flow.passage == Passage::Open {
                // Until the recorder has seen the socket, the syscall that connects it may still be under way.
                if is_idle && flow.socket.is_some() {
                    flow.expect_quiet();
                }
                flow.report(findings);
                memory += flow.streams.iter_mut().map(Stream::trim).sum::<usize>();
                return true;
            }
            flow.doubt_if_unclaimed(doubt);
            flow.retire(findings);
            false
        });
        if memory > MOST_MEMORY {
            self.flows.values_mut().flat_map(|flow| &mut flow.streams).for_each(Stream::fold);
        }
        self.by_ends.retain(|_, number| self.flows.contains_key(number));
        self.by_socket.retain(|_, number| self.flows.contains_key(number));
    }

    /// Gives the last verdicts. `doubt` holds for them all, and `unclaimed` as in [`Self::sweep`].
    pub fn finish(&mut self, doubt: Option<Doubt>, unclaimed: Option<Doubt>, findings: &mut Findings) {
        for mut flow in std::mem::take(self).flows.into_values() {
            doubt.into_iter().for_each(|doubt| flow.doubt(doubt));
            flow.doubt_if_unclaimed(unclaimed);
            flow.retire(findings);
        }
    }
}
