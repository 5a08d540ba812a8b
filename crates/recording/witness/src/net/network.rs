//! What the gate and the recorder each tell the witness of a box's network. A socket is known by its inode.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::address::{Ends, Way};
use super::connections::Connections;
use super::datagrams::Datagrams;
use super::reassembly::Segment;
use crate::doubt::Doubt;
use crate::findings::Findings;
use crate::stream::Claim;

const NAME_SERVER_PORT: u16 = 53;

#[derive(Debug)]
pub struct Network {
    /// Whether an address is one that the box has itself. With none, nothing crosses the gate.
    is_own: Option<fn(IpAddr) -> bool>,
    /// The TCP ports of the box's loopback at which the gate listens for the host.
    host_ports: BTreeSet<u16>,
    connections: Connections,
    datagrams: Datagrams,
    /// The peer of each datagram socket that has one.
    datagram_sockets: HashMap<u64, Option<SocketAddr>>,
    /// Why there may be traffic that no socket is known to have sent.
    unclaimed: Option<Doubt>,
    has_multipath: bool,
}

impl Network {
    pub fn new(is_own: Option<fn(IpAddr) -> bool>, host_ports: BTreeSet<u16>) -> Self {
        let (connections, datagrams, datagram_sockets) = Default::default();
        Self { is_own, host_ports, connections, datagrams, datagram_sockets, unclaimed: None, has_multipath: false }
    }

    pub fn is_open(&self) -> bool {
        self.is_own.is_some()
    }

    fn is_inside(&self, address: SocketAddr) -> bool {
        let ip = address.ip();
        ip.is_loopback() || ip.is_unspecified() || ip.is_multicast() || self.is_own.is_none_or(|is_own| is_own(ip))
    }

    /// Whether it is the gate that listens at an address in the box.
    fn is_the_gates(&self, address: SocketAddr) -> bool {
        let is_localhost = address.ip() == Ipv4Addr::LOCALHOST || address.ip() == Ipv6Addr::LOCALHOST;
        address.port() == NAME_SERVER_PORT || is_localhost && self.host_ports.contains(&address.port())
    }

    /// The gate has made a connection in the box on behalf of `peer`, and given it a number.
    pub fn open_relayed(&mut self, connection: u64, ends: Ends, peer: SocketAddr) {
        self.connections.open_relayed(connection, ends, peer);
    }

    pub fn see_relayed(&mut self, connection: u64, way: Way, bytes: &[u8]) {
        if let Some(flow) = self.connections.relayed(connection) {
            flow.streams[way as usize].see(bytes);
        }
    }

    /// The box has ended its side in good order, having acknowledged so many bytes.
    pub fn end_relayed(&mut self, connection: u64, taken: u64) {
        if let Some(flow) = self.connections.relayed(connection) {
            flow.taken = taken;
        }
    }

    pub fn close_relayed(&mut self, connection: u64) {
        self.connections.close_relayed(connection);
    }

    pub fn see_segment(&mut self, ends: Ends, way: Way, segment: &Segment) {
        self.connections.see_segment(ends, way, segment);
    }

    /// The gate has an address in the box at which it speaks for `peer` in datagrams, or with none, has given that up.
    pub fn stand_in(&mut self, address: SocketAddr, peer: Option<SocketAddr>) {
        self.datagrams.stand_in(address, peer);
    }

    pub fn see_datagram(&mut self, peer: SocketAddr, way: Way, bytes: &[u8]) {
        self.datagrams.see(peer, way, bytes);
    }

    /// Learns the addresses of a TCP socket. `has_connected` says that it has just made its connection.
    pub fn add_stream_socket(&mut self, socket: u64, local: SocketAddr, peer: SocketAddr, has_connected: bool) {
        if has_connected && self.is_inside(peer) && !self.is_the_gates(peer) {
            self.connections.add_inside(Ends { port: peer.port(), peer: local });
            self.connections.add_inside(Ends { port: local.port(), peer });
        }
        self.connections.add_socket(socket, Ends { port: local.port(), peer });
        if self.has_multipath {
            self.shut_down(Some(socket));
        }
    }

    /// Says that a socket may send its FIN with data unread, or if it is not known which, that any may.
    pub fn shut_down(&mut self, socket: Option<u64>) {
        match socket {
            Some(socket) => self.connections.of_socket(socket).into_iter().for_each(|it| it.may_be_shut_down = true),
            None => self.connections.all().for_each(|flow| flow.may_be_shut_down = true),
        }
    }

    /// Says that a program has a socket for multipath TCP, which has its own way to close.
    pub fn expect_multipath(&mut self) {
        self.has_multipath = true;
    }

    pub fn add_datagram_socket(&mut self, socket: u64, peer: Option<SocketAddr>) {
        self.datagram_sockets.insert(socket, peer);
    }

    pub fn is_for_datagrams(&self, socket: u64) -> bool {
        self.datagram_sockets.contains_key(&socket)
    }

    /// Whether a socket has a connection that may cross the gate.
    pub fn watches_stream(&mut self, socket: u64) -> bool {
        self.connections.of_socket(socket).is_some()
    }

    pub fn claim_stream(&mut self, socket: u64, way: Way, claim: Claim) {
        if let Some(flow) = self.connections.of_socket(socket) {
            flow.streams[way as usize].claim(claim);
        }
    }

    /// Takes a whole datagram, which is for the socket's own peer if it has no `address`. Returns whether it is one
    /// that crosses the gate.
    pub fn claim_datagram(&mut self, socket: u64, address: Option<SocketAddr>, way: Way, claim: Claim) -> bool {
        // Only pings and raw packets have no port.
        let peer = address.or(self.datagram_sockets.get(&socket).copied().flatten()).filter(|peer| peer.port() != 0);
        let Some(peer) = peer.filter(|peer| !self.is_inside(*peer) || self.datagrams.is_stand_in(*peer, way)) else {
            return false;
        };
        match claim.data.bytes() {
            Some(bytes) => self.datagrams.claim(peer, way, bytes, claim.span.pid),
            None if way == Way::Out => self.datagrams.excuse(1, Doubt::Copy),
            None => {}
        }
        true
    }

    /// Says that a socket may have moved data that will not be claimed: on a stream, or in so many datagrams.
    pub fn doubt(&mut self, socket: u64, datagrams: usize, doubt: Doubt) {
        if self.is_for_datagrams(socket) {
            self.datagrams.excuse(datagrams, doubt);
        } else if let Some(flow) = self.connections.of_socket(socket) {
            flow.doubt(doubt);
        }
    }

    /// Says that a program has a socket with which it can make up packets.
    pub fn expect_raw_packets(&mut self) {
        self.unclaimed = Some(Doubt::RawSocket);
    }

    /// Gives the verdicts that are ready, and forgets what is over. Every ring must just have been drained, and a
    /// socket `is_live` if a process has it or a syscall is under way on it.
    pub fn sweep(&mut self, is_live: &dyn Fn(u64) -> bool, findings: &mut Findings) {
        self.connections.sweep(is_live, self.unclaimed, findings);
        self.datagrams.sweep(false, self.unclaimed, findings);
        self.datagram_sockets.retain(|socket, _| is_live(*socket));
    }

    /// Gives the last verdicts, once the gate has closed. `doubt` holds for them all.
    pub fn finish(&mut self, doubt: Option<Doubt>, findings: &mut Findings) {
        self.connections.finish(doubt, self.unclaimed, findings);
        self.datagrams.sweep(true, doubt.or(self.unclaimed), findings);
        findings.totals.sent += self.datagrams.totals[Way::Out as usize];
        findings.totals.received += self.datagrams.totals[Way::In as usize];
    }
}
