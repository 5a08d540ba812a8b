//! The frames that crossed a guest's network card.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};

use cordon_log::schema::{AlarmSources, Visitor};
use etherparse::{NetSlice, SlicedPacket, TransportSlice};

use crate::departures::Departures;
use crate::history::{Address, Connection, Entry, History, Node, NodeId, Operation, Protocol, Side};
use crate::hosts::NAME_SERVER;

/// The one program in a machine's history.
pub const GUEST: NodeId = NodeId(0);

/// Sorts frames into connections.
#[derive(Default)]
pub struct Traffic {
    /// By whether it is TCP, the guest's address, and the other.
    open: HashMap<(bool, SocketAddr, SocketAddr), Flow>,
    /// The true clients, by whether they came by TCP, the address that the guest saw, and its port.
    visitors: HashMap<(bool, SocketAddr, u32), VecDeque<SocketAddr>>,
    pub departures: Departures,
    /// The guest's frames with data since the last settlement: the event, the connection, and how much it had sent by
    /// then.
    unsettled: Vec<(u64, NodeId, u64)>,
}

struct Flow {
    node: NodeId,
    guest: Side,
    first: Option<u32>,
    /// By [`Side`], the sequence number after the last byte seen, so that one sent again is not counted again.
    next: [Option<u32>; 2],
}

struct Packet<'a> {
    ends: [SocketAddr; 2],
    payload: &'a [u8],
    /// `None` for UDP.
    sequence: Option<u32>,
    opens: bool,
}

impl<'a> Packet<'a> {
    fn parse(frame: &'a [u8]) -> Option<Self> {
        let packet = SlicedPacket::from_ethernet(frame).ok()?;
        let [from, to]: [IpAddr; 2] = match packet.net? {
            NetSlice::Ipv4(ip) => [ip.header().source_addr().into(), ip.header().destination_addr().into()],
            NetSlice::Ipv6(ip) => [ip.header().source_addr().into(), ip.header().destination_addr().into()],
            NetSlice::Arp(_) => return None,
        };
        let (ports, payload, sequence, opens) = match &packet.transport? {
            TransportSlice::Tcp(tcp) => {
                let sequence = tcp.sequence_number().wrapping_add(tcp.syn().into());
                ([tcp.source_port(), tcp.destination_port()], tcp.payload(), Some(sequence), tcp.syn() && !tcp.ack())
            }
            TransportSlice::Udp(udp) => ([udp.source_port(), udp.destination_port()], udp.payload(), None, false),
            _ => return None,
        };
        Some(Self { ends: [(from, ports[0]).into(), (to, ports[1]).into()], payload, sequence, opens })
    }
}

impl Traffic {
    pub fn follow(&mut self, history: &mut History, frame: &[u8], is_sent: bool) {
        let Some(Packet { ends: [from, to], payload, sequence, opens }) = Packet::parse(frame) else { return };
        if !is_sent && from.port() == NAME_SERVER {
            history.hosts.read_answer(payload.get(if sequence.is_some() { 2 } else { 0 }..).unwrap_or_default());
        }
        let length = payload.len() as u32;
        let key = if is_sent { (sequence.is_some(), from, to) } else { (sequence.is_some(), to, from) };
        if self.open.get(&key).is_none_or(|flow| opens && flow.first != sequence) {
            let (node, at) = (NodeId(history.nodes.len() as u32), history.end);
            let (guest, operation) =
                if is_sent { (Side::Client, Operation::Connect) } else { (Side::Server, Operation::Accept) };
            let protocol = if sequence.is_some() { Protocol::Tcp } else { Protocol::Udp };
            history.nodes.push(Node::Connection(Connection {
                addresses: [from, to].map(Address::Internet),
                programs: [is_sent, !is_sent].map(|is_guest| is_guest.then_some(GUEST)),
                host: history.hosts.name(to.ip(), &[]).filter(|_| is_sent),
                ..Connection::new(protocol, at)
            }));
            history.entries.push(Entry { at, by: GUEST, on: node, operation });
            self.open.insert(key, Flow { node, guest, first: sequence, next: [None; 2] });
        }
        let Some(flow) = self.open.get_mut(&key) else { return };
        let sender = if is_sent { flow.guest } else { flow.guest.other() };
        let fresh = sequence.map_or(length, |sequence| {
            let next = flow.next[sender as usize].get_or_insert(sequence);
            let beyond = (sequence.wrapping_add(length).wrapping_sub(*next) as i32).max(0) as u32;
            let fresh = if length == 0 { 0 } else { beyond };
            *next = next.wrapping_add(fresh);
            fresh
        });
        let event = history.end.event;
        if let Node::Connection(connection) = &mut history[flow.node] {
            let counts = if is_sent { &mut connection.sent } else { &mut connection.received };
            counts[flow.guest as usize] += u64::from(fresh);
            // A segment that is sent again ends before the last byte so far.
            let behind = sequence.zip(flow.next[sender as usize]);
            let behind = behind.map_or(0, |(sequence, next)| next.wrapping_sub(sequence).wrapping_sub(length));
            let end = counts[flow.guest as usize].saturating_sub(behind.into());
            if is_sent && length > 0 {
                self.unsettled.push((event, flow.node, end));
            }
        }
    }

    /// What has not left by now never will: the run is over, or has been rolled back.
    pub fn settle(&mut self, history: &mut History, watch: AlarmSources) {
        for (event, node, end) in std::mem::take(&mut self.unsettled) {
            let Node::Connection(connection) = &mut history[node] else { continue };
            let Some(guest) = connection.inside() else { continue };
            let kept = self.departures.settle(connection, watch);
            // A guest that has been taken back uses those sequence numbers again.
            if let [Some(own), Some(peer)] =
                [guest, guest.other()].map(|it| connection.addresses[it as usize].internet())
                && let Some(flow) = self.open.get_mut(&(true, own, peer)).filter(|flow| flow.node == node)
            {
                flow.next[guest as usize] = flow.next[guest as usize].map(|next| next.wrapping_sub(kept as u32));
            }
            if end > connection.sent[guest as usize] {
                history.withheld_frames.push(event);
            }
        }
    }

    pub fn note_visitor(&mut self, visitor: &Visitor, event: u64) {
        self.departures.note_visitor(visitor, event, visitor.is_stream);
        if let (Ok(seen_as), Ok(from)) = (visitor.seen_as.parse(), visitor.from.parse()) {
            self.visitors.entry((visitor.is_stream, seen_as, visitor.port)).or_default().push_back(from);
        }
    }

    /// Last, since the gate may tell of a visitor after its first frames.
    pub fn name_visitors(mut self, history: &mut History) {
        for node in &mut history.nodes {
            if let Node::Connection(it) = node
                && let [Some(client), Some(server)] = it.addresses.each_ref().map(Address::internet)
            {
                let waiting = self.visitors.get_mut(&(it.protocol == Protocol::Tcp, client, server.port().into()));
                it.visitor = waiting.and_then(VecDeque::pop_front);
            }
        }
    }
}
