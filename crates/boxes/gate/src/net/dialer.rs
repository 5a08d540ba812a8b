//! How the relays reach a published server: from the client's own address, since servers trust by address.
//!
//! A client on the host's loopback comes to the box's loopback. Any other comes to a *service address*, an address that
//! a server has only if it listens on all of them.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_base::OrLog;
use cordon_sys::netns::SocketMaker;
use cordon_sys::proc_net::{TcpState, UdpState, tcp_sockets, udp_sockets};
use cordon_sys::socket;
use libc::{RTM_DELRULE, RTM_NEWRULE};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketType};

use super::addresses::{self, BOX_V4, BOX_V6, GATE_V4, GATE_V6, NAT64, SERVICE_ADDRESSES};
use super::link;
use super::netlink::Netlink;
use super::switch::UdpClients;
use super::{Transport, routes};

/// How often the box's sockets may be listed to explain a refusal.
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

pub(super) struct Dialer {
    inside: Arc<SocketMaker>,
    routes: Netlink,
    /// The UDP clients that a machine's switch must know of. It is `None` for a box's own processes.
    machine: Option<UdpClients>,
    has_ipv6: bool,
    stand_in_hasher: RandomState,
    loopback_only: Mutex<(BTreeSet<u16>, Option<Instant>)>,
}

/// Which address family to try. A server may listen in either, and the client's own comes first.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Attempt {
    First,
    Second,
}

/// While it lives, a server's datagrams to one client come to the relay.
pub(super) struct ReplyRoute {
    dialer: Arc<Dialer>,
    port: u16,
    seen_as: SocketAddr,
}

impl Dialer {
    /// `open` are the published addresses that are not loopback.
    pub fn to_box(inside: Arc<SocketMaker>, open: &[IpAddr]) -> io::Result<Self> {
        let dialer = Self::new(inside, None, true)?;
        let [ipv4, ipv6] = SERVICE_ADDRESSES;
        if !open.is_empty() {
            routes::add_service_address(&dialer.routes, ipv4)?;
            match routes::add_service_address(&dialer.routes, ipv6) {
                // A kernel may lack IPv6.
                Err(error) if !open.iter().any(IpAddr::is_ipv6) => {
                    tracing::debug!("the box has no IPv6 service address: {error}")
                }
                other => other?,
            }
        }
        Ok(dialer)
    }

    pub fn to_machine(inside: Arc<SocketMaker>, clients: UdpClients, has_ipv6: bool) -> io::Result<Self> {
        let dialer = Self::new(inside, Some(clients), has_ipv6)?;
        routes::take_all_from_wire(&dialer.routes, GATE_V4.into())?;
        if has_ipv6 {
            routes::take_all_from_wire(&dialer.routes, GATE_V6.into())?;
        }
        Ok(dialer)
    }

    fn new(inside: Arc<SocketMaker>, machine: Option<UdpClients>, has_ipv6: bool) -> io::Result<Self> {
        let routes = Netlink::of(&inside)?;
        Ok(Self {
            inside,
            routes,
            machine,
            has_ipv6,
            stand_in_hasher: RandomState::new(),
            loopback_only: Mutex::default(),
        })
    }

    /// Returns a non-blocking socket that has begun to connect to `port` on behalf of `client`.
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

    /// Returns the address that the server is to see, and the one at which it is called.
    fn ends(&self, client: IpAddr, attempt: Attempt) -> Option<(IpAddr, IpAddr)> {
        let by_ipv6 = (client.is_ipv6() && self.has_ipv6) == (attempt == Attempt::First);
        // A client with one of the gate's addresses would pass for the box itself.
        if by_ipv6 && !self.has_ipv6 || addresses::is_own(client) {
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
            IpAddr::V6(client) => {
                Ipv4Addr::from_bits(240 << 24 | self.stand_in_hasher.hash_one(client) as u32 >> 5).into()
            }
        };
        let to = match self.machine {
            Some(_) => pick(BOX_V4, BOX_V6),
            None if client.is_loopback() => loopback,
            None => SERVICE_ADDRESSES[usize::from(by_ipv6)],
        };
        Some((from, to))
    }

    /// Routes replies to the UDP socket at `seen_as`, which [`Self::dial`] has made. `None` if they find it unaided.
    pub fn reply_route(self: &Arc<Self>, port: u16, seen_as: SocketAddr) -> io::Result<Option<ReplyRoute>> {
        match &self.machine {
            Some(clients) => {
                clients.lock().insert((port, seen_as.ip(), seen_as.port()));
            }
            None if seen_as.ip().is_loopback() => return Ok(None),
            None => self.routes.add(RTM_NEWRULE, &routes::rule_for_replies(port, seen_as))?,
        }
        Ok(Some(ReplyRoute { dialer: Arc::clone(self), port, seen_as }))
    }

    /// Notes that no server took `client`, if the reason is that the server listens on loopback alone.
    pub fn note_refused(&self, transport: Transport, client: SocketAddr, port: u16) {
        let (ports, last_look) = &mut *self.loopback_only.lock();
        let is_due = last_look.is_none_or(|at| at.elapsed() >= BETWEEN_LOOKS);
        if client.ip().to_canonical().is_loopback() || ports.contains(&port) || !is_due {
            return;
        }
        if self.listens_on_loopback(transport, port).or_log("list the box's sockets") == Some(true) {
            ports.insert(port);
        }
        *last_look = Some(Instant::now());
    }

    fn listens_on_loopback(&self, transport: Transport, port: u16) -> io::Result<bool> {
        let ends = [SocketAddr::from((Ipv4Addr::LOCALHOST, port)), (Ipv6Addr::LOCALHOST, port).into()];
        Ok(match transport {
            Transport::Tcp => tcp_sockets(self.inside.pid())?
                .iter()
                .any(|socket| socket.state == TcpState::Listen && ends.contains(&socket.local_address)),
            Transport::Udp => udp_sockets(self.inside.pid())?
                .iter()
                .any(|socket| socket.state == UdpState::Close && ends.contains(&socket.local_address)),
        })
    }

    /// The ports for which [`Self::note_refused`] has found that reason.
    pub fn loopback_only(&self) -> Vec<u16> {
        self.loopback_only.lock().0.iter().copied().collect()
    }
}

impl Drop for ReplyRoute {
    fn drop(&mut self) {
        let Self { dialer, port, seen_as } = self;
        match &dialer.machine {
            Some(clients) => {
                clients.lock().remove(&(*port, seen_as.ip(), seen_as.port()));
            }
            // A rule that stays only keeps datagrams in the box.
            None => {
                dialer
                    .routes
                    .delete(RTM_DELRULE, &routes::rule_for_replies(*port, *seen_as))
                    .or_log("delete a routing rule");
            }
        }
    }
}
