//! How the relays reach a published server: from the client's own address, since servers trust by address.
//!
//! A client on the host's loopback comes to the box's loopback. Any other comes to a *door*, an address that a server
//! has only if it listens on all of them.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_sys::netns::SocketMaker;
use cordon_sys::socket;
use libc::{RTM_DELRULE, RTM_NEWRULE};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketType};

use super::link::{self, BOX_V4, BOX_V6, DOORS, GATE_V4, GATE_V6, NAT64};
use super::netlink::Netlink;
use super::switch::UdpClients;
use super::{Refusal, Transport, routes};

/// How often the box's sockets may be listed to explain a refusal.
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

pub(super) struct Entrance {
    inside: Arc<SocketMaker>,
    routes: Netlink,
    /// `None` for a box's own processes.
    machine: Option<UdpClients>,
    has_ipv6: bool,
    stand_ins: RandomState,
    kept_out: Mutex<(BTreeSet<u16>, Option<Instant>)>,
}

/// A server may listen in either family. The client's own is tried first.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Attempt {
    First,
    Second,
}

/// While it lives, a server's datagrams to one client come to the relay.
pub(super) struct WayBack {
    entrance: Arc<Entrance>,
    port: u16,
    seen_as: SocketAddr,
}

impl Entrance {
    /// `open` are the published addresses that are not loopback.
    pub fn to_box(inside: Arc<SocketMaker>, open: &[IpAddr]) -> io::Result<Self> {
        let entrance = Self::new(inside, None, true)?;
        let [ipv4, ipv6] = DOORS;
        if !open.is_empty() {
            routes::open_door(&entrance.routes, ipv4)?;
            // A kernel may lack IPv6.
            let opened = routes::open_door(&entrance.routes, ipv6);
            opened.or_else(|error| if open.iter().any(IpAddr::is_ipv6) { Err(error) } else { Ok(()) })?;
        }
        Ok(entrance)
    }

    pub fn to_machine(inside: Arc<SocketMaker>, clients: UdpClients, has_ipv6: bool) -> io::Result<Self> {
        let entrance = Self::new(inside, Some(clients), has_ipv6)?;
        routes::take_all_from_machine(&entrance.routes, GATE_V4.into())?;
        if has_ipv6 {
            routes::take_all_from_machine(&entrance.routes, GATE_V6.into())?;
        }
        Ok(entrance)
    }

    fn new(inside: Arc<SocketMaker>, machine: Option<UdpClients>, has_ipv6: bool) -> io::Result<Self> {
        let (routes, stand_ins, kept_out) = (Netlink::of(&inside)?, RandomState::new(), Mutex::default());
        Ok(Self { inside, routes, machine, has_ipv6, stand_ins, kept_out })
    }

    /// A socket that does not block, and has begun to connect to `port` on behalf of `client`.
    pub fn dial(&self, transport: Transport, client: SocketAddr, port: u16, attempt: Attempt) -> io::Result<OwnedFd> {
        let address = client.ip().to_canonical();
        let (from, to) = self.ends(address, attempt).ok_or(ErrorKind::ConnectionRefused)?;
        let family = if to.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let kind = if transport == Transport::Tcp { SocketType::STREAM } else { SocketType::DGRAM };
        let socket = self.inside.socket(family, kind, None)?;
        rustix::io::ioctl_fionbio(&socket, true)?;
        if !address.is_loopback() {
            socket::set_transparent(socket.as_fd())?;
            // A link-local address needs an interface. On `lo`, the kernel also reuses ports in TIME_WAIT.
            let interface = if self.machine.is_some() { link::INDEX } else { link::LOOPBACK_INDEX };
            socket::bind_to_interface(socket.as_fd(), interface)?;
        }
        if from != to {
            socket::defer_port(socket.as_fd())?;
            net::bind(&socket, &SocketAddr::new(from, 0))?;
        }
        let connect = || match net::connect(&socket, &SocketAddr::new(to, port)) {
            Err(Errno::INPROGRESS) => Ok(()),
            outcome => outcome,
        };
        // A socket can connect to itself. And a recording tells loopback's clients apart by their ports alone.
        let may_keep_port = client.port() != port && (from == to || !from.is_loopback());
        if may_keep_port && socket::prefer_port(socket.as_fd(), client.port()).is_ok() {
            if connect().is_ok() {
                return Ok(socket);
            }
            socket::prefer_port(socket.as_fd(), 0)?;
        }
        Ok(connect().map(|()| socket)?)
    }

    /// The address that the server is to see, and the one at which it is called.
    fn ends(&self, client: IpAddr, attempt: Attempt) -> Option<(IpAddr, IpAddr)> {
        let by_ipv6 = (client.is_ipv6() && self.has_ipv6) == (attempt == Attempt::First);
        // A client with one of the gate's addresses would pass for the box itself.
        if by_ipv6 && !self.has_ipv6 || link::is_own(client) {
            return None;
        }
        let pick = |ipv4: Ipv4Addr, ipv6: Ipv6Addr| if by_ipv6 { IpAddr::V6(ipv6) } else { IpAddr::V4(ipv4) };
        let loopback = pick(Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST);
        let from = match client {
            // A guest would send its replies to its own loopback.
            _ if client.is_loopback() && self.machine.is_some() => pick(GATE_V4, GATE_V6),
            _ if client.is_ipv6() == by_ipv6 => client,
            _ if client.is_loopback() => loopback,
            IpAddr::V4(client) => Ipv6Addr::from_bits(NAT64.to_bits() | u128::from(client.to_bits())).into(),
            // No host has an address in 240.0.0.0/5, so no server trusts one.
            IpAddr::V6(client) => Ipv4Addr::from_bits(240 << 24 | self.stand_ins.hash_one(client) as u32 >> 5).into(),
        };
        let to = match self.machine {
            Some(_) => pick(BOX_V4, BOX_V6),
            None if client.is_loopback() => loopback,
            None => DOORS[usize::from(by_ipv6)],
        };
        Some((from, to))
    }

    /// For the UDP socket at `seen_as`, which [`Self::dial`] has made. `None` if replies find it unaided.
    pub fn way_back(self: &Arc<Self>, port: u16, seen_as: SocketAddr) -> io::Result<Option<WayBack>> {
        match &self.machine {
            Some(clients) => drop(clients.lock().insert((port, seen_as.ip(), seen_as.port()))),
            None if seen_as.ip().is_loopback() => return Ok(None),
            None => self.routes.add(RTM_NEWRULE, &routes::rule_for_replies(port, seen_as))?,
        }
        Ok(Some(WayBack { entrance: Arc::clone(self), port, seen_as }))
    }

    /// Notes that no server took `client`, if the reason is that the server listens on loopback alone.
    pub fn note_refused(&self, transport: Transport, client: SocketAddr, port: u16) {
        let (ports, last_look) = &mut *self.kept_out.lock();
        let is_due = last_look.is_none_or(|at| at.elapsed() >= BETWEEN_LOOKS);
        if client.ip().to_canonical().is_loopback() || ports.contains(&port) || !is_due {
            return;
        }
        // The states are "listening" and "not connected".
        let (tables, state) =
            if transport == Transport::Tcp { (["tcp", "tcp6"], "0A") } else { (["udp", "udp6"], "07") };
        let loopback = ["0100007F", "00000000000000000000000001000000"].map(|address| format!("{address}:{port:04X}"));
        let listens = |row: &str| {
            let mut columns = row.split_whitespace();
            columns.nth(1).is_some_and(|local| loopback.iter().any(|it| it == local)) && columns.nth(1) == Some(state)
        };
        if tables.iter().filter_map(|name| self.inside.table(name).ok()).any(|table| table.lines().any(listens)) {
            ports.insert(port);
        }
        *last_look = Some(Instant::now());
    }

    pub fn refusals(&self) -> Vec<Refusal> {
        self.kept_out.lock().0.iter().copied().map(Refusal::LoopbackOnly).collect()
    }
}

impl Drop for WayBack {
    fn drop(&mut self) {
        let Self { entrance, port, seen_as } = self;
        match &entrance.machine {
            Some(clients) => drop(clients.lock().remove(&(*port, seen_as.ip(), seen_as.port()))),
            // A rule that stays only keeps datagrams in the box.
            None => drop(entrance.routes.delete(RTM_DELRULE, &routes::rule_for_replies(*port, *seen_as))),
        }
    }
}
