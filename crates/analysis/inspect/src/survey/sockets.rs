//! Sockets, and how the two ends of a connection find each other.
//!
//! A client's `connect`, a server's `accept` and the gate's word of a visitor reach the log in any order. Whichever
//! comes first makes the connection, and the other joins it. No program can use its end before its own call.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use cordon_abi::{MMSGHDR, MSGHDR, nr};
use cordon_log::schema::{Act, Fact, Socket, Visitor};
use foldhash::HashMap;

use super::descriptors::Open;
use super::tree::Kind;
use super::{Actor, Call, Survey};
use crate::history::{Address, Change, Connection, Deed, How, Moment, Node, NodeId, Protocol, Side};
use crate::hosts::NAME_SERVER;
use crate::regenerate::Source;

/// How many of those who wait at a Unix socket are searched for the right process.
const MOST_SEARCHED: usize = 256;

#[derive(Default)]
pub struct Sockets {
    /// By the number of their inode.
    ends: HashMap<u64, End>,
    /// Connections that one side has yet to join, with the side that made them and the client's process.
    halves: HashMap<Meeting, VecDeque<(NodeId, Side, u32)>>,
    datagrams: HashMap<Meeting, NodeId>,
    pub passages: Vec<Passage>,
}

#[derive(Default)]
struct End {
    is_stream: bool,
    local: Address,
    remote: Address,
    /// For all but datagrams, which may go anywhere.
    joined: Option<(NodeId, Side)>,
}

/// What both sides know of a connection.
#[derive(PartialEq, Eq, Hash)]
enum Meeting {
    /// The two ends in order, without the host if that is the box, which goes by many addresses.
    Internet([(Option<IpAddr>, u16); 2]),
    Unix(Address),
}

/// Something that one side of a connection did.
pub struct Passage {
    pub at: Moment,
    pub connection: NodeId,
    pub side: Side,
    pub step: Step,
}

pub enum Step {
    Open,
    /// `length` bytes, after the first `skip` of those that a call moved.
    Data {
        is_sent: bool,
        source: Option<Source>,
        skip: u64,
        length: u64,
    },
    /// It will send no more.
    Shutdown,
    /// It closed one of its descriptors, of which it may have others.
    Close,
    /// It found that the other side will send no more.
    EndOfData,
}

impl Meeting {
    fn of(local: &Address, remote: &Address, side: Side) -> Option<Self> {
        match (local.internet(), remote.internet(), if side == Side::Server { local } else { remote }) {
            (Some(local), Some(remote), _) => Some(Self::between(local, remote)),
            (_, _, server @ Address::Unix(_)) => Some(Self::Unix(server.clone())),
            _ => None,
        }
    }

    fn between(local: SocketAddr, remote: SocketAddr) -> Self {
        let host = Some(remote.ip()).filter(|ip| !ip.is_loopback() && !ip.is_unspecified() && *ip != local.ip());
        let mut ends = [(None, local.port()), (host, remote.port())];
        ends.sort();
        Self::Internet(ends)
    }
}

impl Call<'_> {
    fn address(&self) -> Option<Address> {
        self.event.facts().find_map(|fact| if let Fact::Address(it) = fact { Some(Address::parse(it)) } else { None })
    }

    /// The length of each message that it moved.
    fn lengths(&self) -> Vec<u64> {
        if !matches!(self.number, nr::sendmmsg | nr::recvmmsg) {
            return vec![self.result as u64];
        }
        let lengths = self.event.acts().filter_map(|act| {
            let Act::Write(write) = act else { return None };
            let place = write.address.checked_sub(self.args[1])?;
            let is_length = place % MMSGHDR == MSGHDR && place / MMSGHDR < self.result as u64;
            Some(u32::from_le_bytes(write.data.bytes[..].try_into().ok().filter(|_| is_length)?).into())
        });
        lengths.collect()
    }

    fn only_peeks(&self) -> bool {
        let flags = match self.number {
            nr::recvfrom | nr::recvmmsg => self.args[3],
            nr::recvmsg => self.args[2],
            _ => 0,
        };
        flags as i32 & libc::MSG_PEEK != 0
    }
}

impl Survey<'_> {
    pub(super) fn follow_sockets(&mut self, call: &Call) {
        let mut pair = None;
        for fact in call.event.facts() {
            match fact {
                Fact::Socket(noted) => self.learn_socket(call, noted, &mut pair),
                Fact::Address(address) if call.number == nr::bind => self.bind(call.by, address),
                Fact::Address(address) if call.number == nr::connect => self.fail_to_connect(call, address),
                _ => {}
            }
        }
        let step = match (call.number, call.result) {
            _ if !self.in_detail => return,
            (nr::close, 0) => Step::Close,
            (nr::shutdown, 0) if call.args[1] as i32 != libc::SHUT_RD => Step::Shutdown,
            (_, 0) if call.from == Some(call.args[0] as u32) => Step::EndOfData,
            _ => return,
        };
        if let Some(Open::Socket(inode)) = self.open(call.by, call.args[0] as u32)
            && let Some(joined) = self.sockets.ends.get(&inode).and_then(|end| end.joined)
        {
            self.add_passage(joined, step);
        }
    }

    /// Binding a Unix socket makes a file, unless its name is abstract and so starts with a zero.
    fn bind(&mut self, by: Actor, address: &[u8]) {
        if let (Address::Unix(name), Some(1..)) = (Address::parse(address), address.get(2))
            && let Some(process) = self.processes.live.get(&by.pid)
        {
            let spot = self.tree.resolve(process.view, name.as_ref(), false);
            self.make(by, &spot, Kind::Socket, 0o777, Change::Created);
        }
    }

    fn fail_to_connect(&mut self, call: &Call, address: &[u8]) {
        // The C library tries a few Unix sockets in every program that looks up a user.
        let (address, errno) = (Address::parse(address), call.result.saturating_neg() as i32);
        let is_repeated = [libc::EALREADY, libc::EISCONN].contains(&errno) || cordon_abi::errno::restarts(call.result);
        if address != Address::Unnamed && errno != libc::ENOENT && !is_repeated {
            self.ledger.enter(call.by.program, call.by.program, Deed::FailToConnect { address, errno });
        }
    }

    fn learn_socket(&mut self, call: &Call, noted: &Socket, pair: &mut Option<NodeId>) {
        let Some(Open::Socket(inode)) = self.open(call.by, noted.number) else { return };
        let (local, remote) = (Address::parse(&noted.local), Address::parse(&noted.remote));
        let known = self.sockets.ends.remove(&inode).and_then(|end| end.joined);
        let mut end = End { is_stream: noted.is_stream, local, remote, joined: known };
        match call.number {
            nr::socketpair => {
                end.joined = Some((*pair.get_or_insert_with(|| self.ledger.add(Node::SocketPair)), Side::Client));
            }
            nr::accept | nr::accept4 => end.joined = self.join_stream(call.by, &end, Side::Server, noted.peer),
            nr::connect if !end.is_stream => drop(self.join_datagrams(call.by, &end.local, &end.remote, true)),
            _ if end.is_stream && known.is_none() => {
                end.remote = call.address().unwrap_or(end.remote);
                end.joined = self.join_stream(call.by, &end, Side::Client, call.by.pid);
            }
            _ => {}
        }
        self.sockets.ends.insert(inode, end);
    }

    fn join_stream(&mut self, by: Actor, end: &End, side: Side, client: u32) -> Option<(NodeId, Side)> {
        let node = self.meet(Meeting::of(&end.local, &end.remote, side)?, side, client);
        self.join(by, node, side, &end.local, &end.remote);
        Some((node, side))
    }

    /// The connection that the other side has made, or else a new one.
    fn meet(&mut self, meeting: Meeting, side: Side, client: u32) -> NodeId {
        let protocol = if matches!(meeting, Meeting::Unix(_)) { Protocol::Unix } else { Protocol::Tcp };
        let mut halves = self.sockets.halves.remove(&meeting).unwrap_or_default();
        let node = if halves.front().is_some_and(|(_, made_by, _)| *made_by != side) {
            let place = halves.iter().take(MOST_SEARCHED).position(|(_, _, pid)| *pid == client).unwrap_or(0);
            halves.remove(place).expect("it was found just now").0
        } else {
            if protocol == Protocol::Tcp {
                // Two ports are only used again when the connection that had them is over.
                halves.clear();
            }
            let node = self.add_connection(protocol);
            halves.push_back((node, side, client));
            node
        };
        self.sockets.halves.extend((!halves.is_empty()).then_some((meeting, halves)));
        node
    }

    /// The client is whoever is first seen to send.
    fn join_datagrams(&mut self, by: Actor, local: &Address, other: &Address, sends: bool) -> Option<(NodeId, Side)> {
        let guess = if sends { Side::Client } else { Side::Server };
        let meeting = Meeting::of(local, other, guess)?;
        let protocol = if matches!(meeting, Meeting::Unix(_)) { Protocol::Unix } else { Protocol::Udp };
        let node = self.sockets.datagrams.get(&meeting).copied().unwrap_or_else(|| self.add_connection(protocol));
        self.sockets.datagrams.insert(meeting, node);

        let connection = self.ledger.history.connection(node);
        let side = match (connection.addresses[Side::Server as usize].internet(), local.internet(), other.internet()) {
            (Some(server), Some(local), Some(other)) if local.port() == server.port() && other != server => {
                Side::Server
            }
            (Some(_), ..) => Side::Client,
            _ => guess,
        };
        if connection.programs[side as usize].is_none() {
            self.join(by, node, side, local, other);
        }
        Some((node, side))
    }

    fn add_connection(&mut self, protocol: Protocol) -> NodeId {
        self.ledger.add(Node::Connection(Connection::new(protocol, self.ledger.now)))
    }

    fn join(&mut self, by: Actor, node: NodeId, side: Side, local: &Address, remote: &Address) {
        let history = &self.ledger.history;
        let server = remote.internet().filter(|_| side == Side::Client);
        let host = server.and_then(|server| history.hosts.name(server.ip(), &history.image(by.program).argv));
        let Node::Connection(connection) = &mut self.ledger.history[node] else { return };
        connection.host = connection.host.take().or(host);
        connection.programs[side as usize] = Some(by.program);
        for (side, address) in [(side, local), (side.other(), remote)] {
            let known = &mut connection.addresses[side as usize];
            if *known == Address::Unnamed || known.internet().is_some_and(|it| it.ip().is_unspecified()) {
                known.clone_from(address);
            }
        }
        if side == Side::Client {
            self.ledger.flow(by.program, node, How::Connect);
        }
        self.ledger.enter(by.program, node, if side == Side::Client { Deed::Connect } else { Deed::Accept });
        self.add_passage((node, side), Step::Open);
    }

    pub(super) fn learn_visitor(&mut self, visitor: &Visitor) {
        let (Ok(seen_as), Ok(from)) = (visitor.seen_as.parse::<SocketAddr>(), visitor.from.parse()) else { return };
        self.departures.greet(visitor, self.ledger.now.event, true);
        let meeting = Meeting::between((Ipv4Addr::UNSPECIFIED, visitor.port as u16).into(), seen_as);
        let node = if visitor.is_stream {
            self.meet(meeting, Side::Client, 0)
        } else {
            let is_unclaimed = |node: &NodeId| self.ledger.history.connection(*node).visitor.is_none();
            let known = self.sockets.datagrams.get(&meeting).copied().filter(is_unclaimed);
            let node = known.unwrap_or_else(|| self.add_connection(Protocol::Udp));
            *self.sockets.datagrams.entry(meeting).insert_entry(node).get()
        };
        if let Node::Connection(connection) = &mut self.ledger.history[node] {
            connection.visitor = Some(from);
        }
    }

    /// Follows the data that a call has moved through a socket, and returns the node that it went through.
    pub(super) fn pass(&mut self, call: &Call, inode: u64, is_sent: bool) -> Option<NodeId> {
        let end = self.sockets.ends.get(&inode)?;
        let (node, side) = match end.joined {
            None if !end.is_stream => {
                let (local, other) = (end.local.clone(), call.address().unwrap_or_else(|| end.remote.clone()));
                self.join_datagrams(call.by, &local, &other, is_sent)?
            }
            joined => joined?,
        };
        let (source, mut skip) = (call.source(self.ledger.now.event), 0u64);
        for length in call.lengths().into_iter().filter(|_| !call.only_peeks()) {
            self.add_passage((node, side), Step::Data { is_sent, source, skip, length });
            skip = skip.saturating_add(length);
        }
        if let Node::Connection(Connection { sent, received, addresses, .. }) = &mut self.ledger.history[node] {
            let total = &mut if is_sent { sent } else { received }[side as usize];
            *total = total.saturating_add(skip);
            if !is_sent && addresses[side.other() as usize].internet().is_some_and(|it| it.port() == NAME_SERVER) {
                self.hear_name_server(call);
            }
        }
        Some(node)
    }

    fn add_passage(&mut self, (connection, side): (NodeId, Side), step: Step) {
        if self.in_detail && matches!(self.ledger.history[connection], Node::Connection(_)) {
            self.sockets.passages.push(Passage { at: self.ledger.now, connection, side, step });
        }
    }
}
