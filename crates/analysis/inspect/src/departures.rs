//! How much of what programs sent has left the box. A call that sends succeeds once the kernel has the bytes, and only
//! the gate knows whether it let them out.

use std::net::SocketAddr;

use cordon_log::schema::{AlarmSources, Departure, Visitor};
use foldhash::HashMap;

use crate::history::{Connection, History, Node, Protocol, Side};
use crate::hosts::NAME_SERVER;

/// Whether it is TCP, the box's own port, and the other side.
type Ends = (bool, u16, SocketAddr);

#[derive(Default)]
pub struct Departures {
    /// For a visitor's true address, the one that the box saw.
    seen_as: HashMap<Ends, SocketAddr>,
    /// By what the box saw. Ports are used again, so there may be several, the earliest first.
    flows: HashMap<Ends, Vec<Flow>>,
}

#[derive(Default)]
struct Flow {
    opened: u64,
    is_visitors: bool,
    bytes: u64,
    host: Option<String>,
    /// For TCP segments, the numbers of the first byte and of the one after the last that left.
    sequence: Option<(u32, u32)>,
}

impl Departures {
    /// A visitor that `is_new` has a connection of its own, even if an earlier one had the same ends.
    pub fn note_visitor(&mut self, visitor: &Visitor, event: u64, is_new: bool) {
        let (Ok(seen_as), Ok(from)) = (visitor.seen_as.parse(), visitor.from.parse()) else { return };
        self.seen_as.insert((visitor.is_stream, visitor.port as u16, from), seen_as);
        let flows = self.flows.entry((visitor.is_stream, visitor.port as u16, seen_as)).or_default();
        if is_new || flows.is_empty() {
            flows.push(Flow { opened: event, is_visitors: true, ..Flow::default() });
        }
    }

    pub fn count(&mut self, departure: &Departure, event: u64) {
        let &Departure { is_stream, port, ref peer, length, sequence, opens, ref host } = departure;
        let Ok(peer) = peer.parse() else { return };
        let peer = self.seen_as.get(&(is_stream, port as u16, peer)).copied().unwrap_or(peer);
        let flows = self.flows.entry((is_stream, port as u16, peer)).or_default();
        if flows
            .last()
            .is_none_or(|flow| opens && (sequence.is_none() || flow.sequence.map(|(first, _)| first) != sequence))
        {
            flows.push(Flow { opened: event, ..Flow::default() });
        }
        let flow = flows.last_mut().expect("there is one now");
        if host.is_some() {
            flow.host.clone_from(host);
        }
        let fresh = sequence.map_or(length, |start| {
            let (_, next) = flow.sequence.get_or_insert((start, start));
            let fresh = (start.wrapping_add(length).wrapping_sub(*next) as i32).max(0) as u32;
            *next = next.wrapping_add(fresh);
            fresh
        });
        flow.bytes = flow.bytes.saturating_add(fresh.into());
    }

    /// Gives each connection the name that the gate knew it by, which is surer than one from what programs have read.
    pub fn name_hosts(&self, history: &mut History) {
        for node in &mut history.nodes {
            if let Node::Connection(connection) = node
                && let Some(host) = self.flow(connection, Side::Client).and_then(|flow| flow.host.as_ref())
            {
                connection.host = Some(host.clone());
            }
        }
    }

    /// Counts as withheld what has been sent on a connection and has not left, and returns how much that is.
    pub fn settle(&self, connection: &mut Connection, watch: AlarmSources) -> u64 {
        let Some(side) = connection.inside() else { return 0 };
        let Some(left) = self.of(connection, side, watch) else { return 0 };
        let kept = connection.sent[side as usize].saturating_sub(left);
        connection.sent[side as usize] -= kept;
        connection.withheld = connection.withheld.saturating_add(kept);
        kept
    }

    /// `None` if the gate does not count this connection's bytes.
    fn of(&self, connection: &Connection, side: Side, watch: AlarmSources) -> Option<u64> {
        let (own, peer) = ends(connection, side)?;
        let is_local = peer.ip().is_loopback() || peer.ip().is_unspecified() || peer.ip() == own.ip();
        match self.flow(connection, side) {
            Some(flow) => (watch.has_guard || !flow.is_visitors).then_some(flow.bytes),
            None => (side == Side::Client && (!is_local || peer.port() == NAME_SERVER)).then_some(0),
        }
    }

    /// The gate's flow for a connection whose `side` is in the box.
    fn flow(&self, connection: &Connection, side: Side) -> Option<&Flow> {
        let (own, peer) = ends(connection, side)?;
        let flows = self.flows.get(&(connection.protocol == Protocol::Tcp, own.port(), peer))?;
        let later = flows.partition_point(|flow| flow.opened < connection.opened.event);
        let nearby = flows.iter().skip(later.saturating_sub(1)).take(2);
        nearby.min_by_key(|flow| flow.opened.abs_diff(connection.opened.event))
    }
}

/// The address of `side`, and that of the other.
fn ends(connection: &Connection, side: Side) -> Option<(SocketAddr, SocketAddr)> {
    let [own, peer] = [side, side.other()].map(|side| connection.addresses[side as usize].internet());
    own.zip(peer).filter(|(own, _)| own.port() != 0)
}
