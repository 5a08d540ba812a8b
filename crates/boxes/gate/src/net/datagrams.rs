//! Published UDP ports. Each client gets a socket of its own in the box, by which its replies are known.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::net::UdpSocket;
use mio::{Interest, Token};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use slab::Slab;

use super::dialer::{Attempt, Dialer, ReplyRoute};
use super::wire::may_be_lost;
use super::worker::{Reactor, Worker};
use super::{FlowEvent, FlowHook, Transport, Visitor, Way};
use crate::hold::{self, Destination, FlowTail, HeldPiece, Hold};

/// How many datagrams one socket moves before the others have a turn.
const TURN: usize = 64;
/// How many replies may wait for inspection.
const BATCH: usize = 256;

pub(super) struct DatagramRelay {
    _worker: Worker,
}

/// The first tokens are the published ports', and the sessions' follow.
struct Relay {
    reactor: Reactor,
    dialer: Arc<Dialer>,
    ports: Vec<(UdpSocket, u16)>,
    sessions: Slab<Session>,
    /// Beyond this many clients, the one that has been silent longest is forgotten.
    capacity: usize,
    by_client: HashMap<Client, usize>,
    hold: Hold,
    on_event: FlowHook,
    held: Vec<HeldPiece<Client>>,
}

/// The index of a published port, and the client's address.
type Client = (usize, SocketAddr);

struct Session {
    client: Client,
    socket: UdpSocket,
    /// The socket's own address.
    seen_as: SocketAddr,
    _reply_route: Option<ReplyRoute>,
    attempt: Attempt,
    /// The last datagram, until a server has answered: it may have to be sent again in the other family.
    unanswered: Option<Vec<u8>>,
    last_used: Instant,
    tail: FlowTail,
}

impl Session {
    fn send(&self, datagram: &[u8], on_event: &FlowHook) -> io::Result<usize> {
        on_event(FlowEvent::datagram(self.seen_as, Way::In, datagram));
        self.socket.send(datagram)
    }
}

/// Each family gets a socket of its own. On one for both, an IPv6 packet from anywhere could claim to be from
/// `::ffff:127.0.0.1`, and could not be told from a client on the host's loopback.
pub(super) fn listen(address: SocketAddr) -> io::Result<Vec<std::net::UdpSocket>> {
    if address.is_ipv4() {
        return Ok(vec![std::net::UdpSocket::bind(address)?]);
    }
    let socket = net::socket_with(AddressFamily::INET6, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    let is_for_both = address.ip().is_unspecified() && !sockopt::ipv6_v6only(&socket)?;
    sockopt::set_ipv6_v6only(&socket, true)?;
    net::bind(&socket, &address)?;
    let ipv4 = is_for_both.then(|| std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, address.port())));
    Ok([socket.into()].into_iter().chain(ipv4.transpose()?).collect())
}

impl DatagramRelay {
    /// Each socket comes with the box's port that it stands for.
    pub fn start(
        sockets: Vec<(std::net::UdpSocket, u16)>,
        capacity: usize,
        dialer: Arc<Dialer>,
        hold: Hold,
        on_event: FlowHook,
    ) -> io::Result<Self> {
        let worker = Worker::start("published udp", |registry| {
            let mut ports = Vec::new();
            for (socket, port) in sockets {
                socket.set_nonblocking(true)?;
                let mut socket = UdpSocket::from_std(socket);
                registry.register(&mut socket, Token(ports.len()), Interest::READABLE)?;
                ports.push((socket, port));
            }
            Ok(move |reactor| {
                Relay {
                    reactor,
                    dialer,
                    ports,
                    sessions: Slab::new(),
                    capacity,
                    by_client: HashMap::new(),
                    hold,
                    on_event,
                    held: Vec::new(),
                }
                .serve()
            })
        })?;
        Ok(Self { _worker: worker })
    }
}

impl Relay {
    fn serve(mut self) -> io::Result<()> {
        let mut buffer = vec![0; u16::MAX.into()];
        let mut busy = Vec::new();
        loop {
            // Read first, so that the last replies of a box that has stopped get one more turn.
            let stopping = self.reactor.must_stop();
            busy.extend(self.reactor.wait((stopping || !busy.is_empty()).then_some(Duration::ZERO))?);
            busy.sort_unstable();
            busy.dedup();
            // Any other error is one datagram's, which may be lost like any other.
            busy.retain(|&token| {
                (0..TURN).all(|_| !self.carry(token, &mut buffer).is_err_and(|it| it.kind() == ErrorKind::WouldBlock))
            });
            self.release();
            if stopping {
                return Ok(());
            }
        }
    }

    /// Moves one datagram. Fails with `WouldBlock` only if there is none.
    fn carry(&mut self, token: usize, buffer: &mut [u8]) -> io::Result<()> {
        let sent = if let Some(key) = token.checked_sub(self.ports.len()) {
            let session = self.sessions.get_mut(key).ok_or(ErrorKind::WouldBlock)?;
            let length = match session.socket.recv(buffer) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    self.try_elsewhere(key);
                    return Ok(());
                }
                received => received?,
            };
            let (port, address) = session.client;
            session.last_used = Instant::now();
            session.unanswered = None;
            (self.on_event)(FlowEvent::datagram(session.seen_as, Way::Out, &buffer[..length]));
            if let Some(inspector) = &self.hold {
                let (before, bytes) =
                    (session.tail.advance(&buffer[..length], &**inspector), buffer[..length].to_vec());
                self.held.push(HeldPiece {
                    destination: Destination::Reply(address),
                    before,
                    bytes,
                    label: session.client,
                });
                if self.held.len() >= BATCH {
                    self.release();
                }
                return Ok(());
            }
            self.ports[port].0.send_to(&buffer[..length], address).map(drop)
        } else {
            let (length, address) = self.ports[token].0.recv_from(buffer)?;
            if address.ip() != address.ip().to_canonical() {
                return Ok(());
            }
            self.send_in((token, address), &buffer[..length])
        };
        sent.map_err(io::Error::other)
    }

    fn release(&mut self) {
        let Some(inspector) = &self.hold else { return };
        for HeldPiece { bytes, label: (port, address), .. } in hold::admitted(&mut self.held, &**inspector) {
            (self.on_event)(FlowEvent::departure(Transport::Udp, self.ports[port].1, address, bytes.len()));
            may_be_lost(self.ports[port].0.send_to(&bytes, address));
        }
    }

    /// Returns the key of the client's session, which it opens if there is none.
    fn session(&mut self, client: Client) -> io::Result<usize> {
        if let Some(&key) = self.by_client.get(&client) {
            return Ok(key);
        }
        if self.sessions.len() >= self.capacity
            && let Some((oldest, _)) = self.sessions.iter().min_by_key(|(_, session)| session.last_used)
        {
            self.close(oldest);
        }
        self.open(client, Attempt::First)
    }

    fn open(&mut self, client: Client, attempt: Attempt) -> io::Result<usize> {
        let (port, key) = (self.ports[client.0].1, self.sessions.vacant_key());
        let mut socket = UdpSocket::from(self.dialer.dial(Transport::Udp, client.1, port, attempt)?);
        let seen_as = socket.local_addr()?;
        let _reply_route = self.dialer.reply_route(port, seen_as)?;
        self.reactor.registry().register(&mut socket, Token(self.ports.len() + key), Interest::READABLE)?;
        (self.on_event)(FlowEvent::Visitor(Visitor { transport: Transport::Udp, from: client.1, seen_as, port }));
        (self.on_event)(FlowEvent::stand_in(seen_as, Some(client.1)));
        self.by_client.insert(client, key);
        let session = Session {
            client,
            socket,
            seen_as,
            _reply_route,
            attempt,
            unanswered: Some(Vec::new()),
            last_used: Instant::now(),
            tail: FlowTail::default(),
        };
        Ok(self.sessions.insert(session))
    }

    fn close(&mut self, key: usize) -> Session {
        let session = self.sessions.remove(key);
        self.by_client.remove(&session.client);
        (self.on_event)(FlowEvent::stand_in(session.seen_as, None));
        session
    }

    fn send_in(&mut self, client: Client, datagram: &[u8]) -> io::Result<()> {
        let key = self.session(client)?;
        let session = &mut self.sessions[key];
        session.last_used = Instant::now();
        match session.send(datagram, &self.on_event) {
            // This error is about the previous datagram.
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                self.try_elsewhere(key);
                let key = self.session(client)?;
                self.sessions[key].send(datagram, &self.on_event).map(drop)
            }
            sent => {
                if let Some(last) = &mut session.unanswered {
                    datagram.clone_into(last);
                }
                sent.map(drop)
            }
        }
    }

    /// Nothing listens where the session leads. If the other family has no server either, the client starts anew.
    fn try_elsewhere(&mut self, key: usize) {
        if self.sessions[key].unanswered.is_none() {
            return;
        }
        let Session { client, attempt, unanswered, .. } = self.close(key);
        match (attempt == Attempt::First).then(|| self.open(client, Attempt::Second)) {
            Some(Ok(key)) => may_be_lost(self.sessions[key].send(&unanswered.unwrap_or_default(), &self.on_event)),
            _ => self.dialer.note_refused(Transport::Udp, client.1, self.ports[client.0].1),
        }
    }
}
