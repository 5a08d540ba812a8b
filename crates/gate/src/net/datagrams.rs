//! Published UDP ports. Each client gets a socket of its own on the box's loopback, by which its replies are known.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use cordon_sys::netns::SocketMaker;
use mio::net::UdpSocket;
use mio::{Interest, Token};
use rustix::net::{AddressFamily, SocketType};
use slab::Slab;

use super::worker::{Reactor, Worker};
use super::{Greeter, Transport, Visitor};
use crate::hold::{self, Hold, Parcel, Trail, Way};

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
    inside: Arc<SocketMaker>,
    server: Ipv4Addr,
    ports: Vec<(UdpSocket, u16)>,
    sessions: Slab<Session>,
    /// Beyond this many clients, the one that has been silent longest is forgotten.
    capacity: usize,
    by_client: HashMap<Client, usize>,
    hold: Hold,
    greet: Greeter,
    held: Vec<Parcel<Client>>,
}

/// Which published port, and from where.
type Client = (usize, SocketAddr);

struct Session {
    client: Client,
    socket: UdpSocket,
    last_used: Instant,
    trail: Trail,
}

impl DatagramRelay {
    /// Each socket comes with the box's port that it stands for.
    pub fn start(
        sockets: Vec<(std::net::UdpSocket, u16)>,
        capacity: usize,
        inside: Arc<SocketMaker>,
        server: Ipv4Addr,
        hold: Hold,
        greet: Greeter,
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
                    inside,
                    server,
                    ports,
                    sessions: Slab::new(),
                    capacity,
                    by_client: HashMap::new(),
                    hold,
                    greet,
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
            busy.extend(self.reactor.wait((stopping || !busy.is_empty()).then_some(Default::default()))?);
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
            let (length, (port, address)) = (session.socket.recv(buffer)?, session.client);
            session.last_used = Instant::now();
            if let Some(inspector) = &self.hold {
                let (before, bytes) =
                    (session.trail.advance(&buffer[..length], &**inspector), buffer[..length].to_vec());
                self.held.push(Parcel { way: Way::Reply(address), before, bytes, label: session.client });
                if self.held.len() >= BATCH {
                    self.release();
                }
                return Ok(());
            }
            self.ports[port].0.send_to(&buffer[..length], address)
        } else {
            let (length, address) = self.ports[token].0.recv_from(buffer)?;
            self.session((token, address)).and_then(|session| session.socket.send(&buffer[..length]))
        };
        sent.map(drop).map_err(io::Error::other)
    }

    fn release(&mut self) {
        let Some(inspector) = &self.hold else { return };
        for Parcel { bytes, label: (port, address), .. } in hold::admitted(&mut self.held, &**inspector) {
            let _ = self.ports[port].0.send_to(&bytes, address);
        }
    }

    fn session(&mut self, client: Client) -> io::Result<&Session> {
        if let Some(&key) = self.by_client.get(&client) {
            self.sessions[key].last_used = Instant::now();
            return Ok(&self.sessions[key]);
        }
        if self.sessions.len() >= self.capacity
            && let Some((oldest, _)) = self.sessions.iter().min_by_key(|(_, session)| session.last_used)
        {
            self.by_client.remove(&self.sessions.remove(oldest).client);
        }
        let socket = std::net::UdpSocket::from(self.inside.socket(AddressFamily::INET, SocketType::DGRAM, None)?);
        let port = self.ports[client.0].1;
        socket.connect((self.server, port))?;
        (self.greet)(Visitor { transport: Transport::Udp, from: client.1, seen_as: socket.local_addr()?, port });
        socket.set_nonblocking(true)?;
        let (mut socket, key) = (UdpSocket::from_std(socket), self.sessions.vacant_key());
        self.reactor.registry().register(&mut socket, Token(self.ports.len() + key), Interest::READABLE)?;
        self.by_client.insert(client, key);
        Ok(self.sessions.vacant_entry().insert(Session {
            client,
            socket,
            last_used: Instant::now(),
            trail: Trail::default(),
        }))
    }
}
