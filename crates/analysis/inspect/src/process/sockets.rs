//! Sockets, and how the two ends of a connection find each other.
//!
//! A client's `connect`, a server's `accept` and the gate's word of a visitor reach the log in any order. Whichever
//! comes first makes the connection, and the other joins it. No program can use its end before its own call.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use cordon_abi::nr;
use cordon_log::schema::{Fact, Socket, Visitor};
use foldhash::HashMap;

use super::call::{Actor, Call};
use super::inputs::Inputs;
use super::processes::Open;
use super::state::State;
use crate::departures::Departures;
use crate::file_tree::Kind;
use crate::history::{Address, Change, Connection, How, Moment, Node, NodeId, Operation, Protocol, Side};
use crate::hosts::NAME_SERVER;
use crate::refusals::Refusals;
use crate::regenerate::Source;

/// How many of those who wait at a Unix socket are searched for the right process.
const MOST_SEARCHED: usize = 256;

#[derive(Default)]
pub struct Sockets {
    /// By the number of their inode.
    ends: HashMap<u64, End>,
    /// Connections that one side has yet to join, with the side that made them and the client's process.
    halves: HashMap<ConnectionKey, VecDeque<(NodeId, Side, u32)>>,
    datagrams: HashMap<ConnectionKey, NodeId>,
    pub departures: Departures,
    pub refusals: Refusals,
    pub socket_events: Vec<SocketEvent>,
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
enum ConnectionKey {
    /// The two ends in order, without the host if that is the box, which goes by many addresses.
    Internet([(Option<IpAddr>, u16); 2]),
    Unix(Address),
}

/// Something that one side of a connection did.
pub struct SocketEvent {
    pub at: Moment,
    pub connection: NodeId,
    pub side: Side,
    pub step: SocketOp,
}

pub enum SocketOp {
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

impl ConnectionKey {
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

impl Sockets {
    pub fn follow_call(&mut self, state: &mut State, call: &Call) {
        let mut pair = None;
        for fact in call.event.facts() {
            match fact {
                Fact::Socket(noted) => self.learn_socket(state, call, noted, &mut pair),
                Fact::Address(address) if call.number == nr::bind => bind(state, call.by, address),
                Fact::Address(address) if call.number == nr::connect => fail_to_connect(state, call, address),
                _ => {}
            }
        }
        let step = match (call.number, call.result) {
            _ if !state.in_detail => return,
            (nr::close, 0) => SocketOp::Close,
            (nr::shutdown, 0) if call.args[1] as i32 != libc::SHUT_RD => SocketOp::Shutdown,
            (_, 0) if call.from == Some(call.args[0] as u32) => SocketOp::EndOfData,
            _ => return,
        };
        if let Some(Open::Socket(inode)) = state.processes.open(call.by, call.args[0] as u32)
            && let Some(joined) = self.ends.get(&inode).and_then(|end| end.joined)
        {
            self.add_socket_event(state, joined, step);
        }
    }

    fn learn_socket(&mut self, state: &mut State, call: &Call, noted: &Socket, pair: &mut Option<NodeId>) {
        let Some(Open::Socket(inode)) = state.processes.open(call.by, noted.number) else { return };
        let (local, remote) = (Address::parse(&noted.local), Address::parse(&noted.remote));
        let known = self.ends.remove(&inode).and_then(|end| end.joined);
        let mut end = End { is_stream: noted.is_stream, local, remote, joined: known };
        match call.number {
            nr::socketpair => {
                end.joined = Some((*pair.get_or_insert_with(|| state.builder.add(Node::SocketPair)), Side::Client));
            }
            nr::accept | nr::accept4 => end.joined = self.join_stream(state, call.by, &end, Side::Server, noted.peer),
            nr::connect if !end.is_stream => {
                self.join_datagrams(state, call.by, &end.local, &end.remote, true);
            }
            _ if end.is_stream && known.is_none() => {
                end.remote = call.address().unwrap_or(end.remote);
                end.joined = self.join_stream(state, call.by, &end, Side::Client, call.by.pid);
            }
            _ => {}
        }
        self.ends.insert(inode, end);
    }

    fn join_stream(
        &mut self,
        state: &mut State,
        by: Actor,
        end: &End,
        side: Side,
        client: u32,
    ) -> Option<(NodeId, Side)> {
        let node = self.find_or_add(state, ConnectionKey::of(&end.local, &end.remote, side)?, side, client);
        self.join(state, by, node, side, &end.local, &end.remote);
        Some((node, side))
    }

    /// The connection that the other side has made, or else a new one.
    fn find_or_add(&mut self, state: &mut State, key: ConnectionKey, side: Side, client: u32) -> NodeId {
        let protocol = if matches!(key, ConnectionKey::Unix(_)) { Protocol::Unix } else { Protocol::Tcp };
        let mut halves = self.halves.remove(&key).unwrap_or_default();
        let node = if halves.front().is_some_and(|(_, made_by, _)| *made_by != side) {
            let place = halves.iter().take(MOST_SEARCHED).position(|(_, _, pid)| *pid == client).unwrap_or(0);
            halves.remove(place).expect("it was found just now").0
        } else {
            if protocol == Protocol::Tcp {
                // Two ports are only used again when the connection that had them is over.
                halves.clear();
            }
            let node = add_connection(state, protocol);
            halves.push_back((node, side, client));
            node
        };
        if !halves.is_empty() {
            self.halves.insert(key, halves);
        }
        node
    }

    /// The client is whoever is first seen to send.
    fn join_datagrams(
        &mut self,
        state: &mut State,
        by: Actor,
        local: &Address,
        other: &Address,
        sends: bool,
    ) -> Option<(NodeId, Side)> {
        let guess = if sends { Side::Client } else { Side::Server };
        let key = ConnectionKey::of(local, other, guess)?;
        let protocol = if matches!(key, ConnectionKey::Unix(_)) { Protocol::Unix } else { Protocol::Udp };
        let node = self.datagrams.get(&key).copied().unwrap_or_else(|| add_connection(state, protocol));
        self.datagrams.insert(key, node);

        let connection = state.builder.history.connection(node);
        let side = match (connection.addresses[Side::Server as usize].internet(), local.internet(), other.internet()) {
            (Some(server), Some(local), Some(other)) if local.port() == server.port() && other != server => {
                Side::Server
            }
            (Some(_), ..) => Side::Client,
            _ => guess,
        };
        if connection.programs[side as usize].is_none() {
            self.join(state, by, node, side, local, other);
        }
        Some((node, side))
    }

    fn join(&mut self, state: &mut State, by: Actor, node: NodeId, side: Side, local: &Address, remote: &Address) {
        let history = &state.builder.history;
        let server = remote.internet().filter(|_| side == Side::Client);
        let host = server.and_then(|server| history.hosts.name(server.ip(), &history.image(by.program).argv));
        let Node::Connection(connection) = &mut state.builder.history[node] else { return };
        connection.host = connection.host.take().or(host);
        connection.programs[side as usize] = Some(by.program);
        for (side, address) in [(side, local), (side.other(), remote)] {
            let known = &mut connection.addresses[side as usize];
            if *known == Address::Unnamed || known.internet().is_some_and(|it| it.ip().is_unspecified()) {
                known.clone_from(address);
            }
        }
        if side == Side::Client {
            state.builder.flow(by.program, node, How::Connect);
        }
        state.builder.enter(
            by.program,
            node,
            if side == Side::Client { Operation::Connect } else { Operation::Accept },
        );
        self.add_socket_event(state, (node, side), SocketOp::Open);
    }

    pub fn learn_visitor(&mut self, state: &mut State, visitor: &Visitor) {
        let (Ok(seen_as), Ok(from)) = (visitor.seen_as.parse::<SocketAddr>(), visitor.from.parse()) else { return };
        self.departures.note_visitor(visitor, state.builder.now.event, true);
        let key = ConnectionKey::between((Ipv4Addr::UNSPECIFIED, visitor.port as u16).into(), seen_as);
        let node = if visitor.is_stream {
            self.find_or_add(state, key, Side::Client, 0)
        } else {
            let is_unclaimed = |node: &NodeId| state.builder.history.connection(*node).visitor.is_none();
            let known = self.datagrams.get(&key).copied().filter(is_unclaimed);
            let node = known.unwrap_or_else(|| add_connection(state, Protocol::Udp));
            *self.datagrams.entry(key).insert_entry(node).get()
        };
        if let Node::Connection(connection) = &mut state.builder.history[node] {
            connection.visitor = Some(from);
        }
    }

    /// Follows the data that a call has moved through a socket, and returns the node that it went through.
    pub fn transfer(
        &mut self,
        state: &mut State,
        inputs: &Inputs,
        call: &Call,
        inode: u64,
        is_sent: bool,
    ) -> Option<NodeId> {
        let end = self.ends.get(&inode)?;
        let (node, side) = match end.joined {
            None if !end.is_stream => {
                let (local, other) = (end.local.clone(), call.address().unwrap_or_else(|| end.remote.clone()));
                self.join_datagrams(state, call.by, &local, &other, is_sent)?
            }
            joined => joined?,
        };
        let (source, mut skip) = (call.source(state.builder.now.event), 0u64);
        for length in call.lengths().into_iter().filter(|_| !call.only_peeks()) {
            self.add_socket_event(state, (node, side), SocketOp::Data { is_sent, source, skip, length });
            skip = skip.saturating_add(length);
        }
        if let Node::Connection(Connection { sent, received, addresses, .. }) = &mut state.builder.history[node] {
            let total = &mut if is_sent { sent } else { received }[side as usize];
            *total = total.saturating_add(skip);
            if !is_sent && addresses[side.other() as usize].internet().is_some_and(|it| it.port() == NAME_SERVER) {
                inputs.read_dns_answer(state, call);
            }
        }
        Some(node)
    }

    fn add_socket_event(&mut self, state: &mut State, (connection, side): (NodeId, Side), step: SocketOp) {
        if state.in_detail && matches!(state.builder.history[connection], Node::Connection(_)) {
            self.socket_events.push(SocketEvent { at: state.builder.now, connection, side, step });
        }
    }
}

/// Binding a Unix socket makes a file, unless its name is abstract and so starts with a zero.
fn bind(state: &mut State, by: Actor, address: &[u8]) {
    if let (Address::Unix(name), Some(1..)) = (Address::parse(address), address.get(2))
        && let Some(process) = state.processes.live.get(&by.pid)
    {
        let dentry = state.tree.resolve(process.view, name.as_ref(), false);
        state.make(by, &dentry, Kind::Socket, 0o777, Change::Created);
    }
}

fn fail_to_connect(state: &mut State, call: &Call, address: &[u8]) {
    // The C library tries a few Unix sockets in every program that looks up a user.
    let (address, errno) = (Address::parse(address), call.result.saturating_neg() as i32);
    let is_repeated = [libc::EALREADY, libc::EISCONN].contains(&errno) || cordon_abi::errno::restarts(call.result);
    if address != Address::Unnamed && errno != libc::ENOENT && !is_repeated {
        let history = &state.builder.history;
        let host = address.internet().and_then(|it| history.hosts.name(it.ip(), &history.image(call.by.program).argv));
        state.builder.enter(call.by.program, call.by.program, Operation::FailToConnect { address, host, errno });
    }
}

fn add_connection(state: &mut State, protocol: Protocol) -> NodeId {
    state.builder.add(Node::Connection(Connection::new(protocol, state.builder.now)))
}
