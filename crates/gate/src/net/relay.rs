//! Published TCP ports: each connection to the host is relayed to a new one on the box's loopback.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_sys::netns::SocketMaker;
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketType, sockopt};
use slab::Slab;

use super::worker::{Reactor, Worker};

const CHUNK: usize = 128 << 10;
/// How many chunks one connection moves before the others have a turn.
const TURN: usize = 8;
/// How long a slow client may go on reading what a box that has stopped sent it.
const MAX_LINGER: Duration = Duration::from_secs(5);
/// How soon to accept again after running out of descriptors.
const RETRY: Duration = Duration::from_millis(100);
const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);

pub(super) struct StreamRelay {
    _worker: Worker,
}

pub(super) fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    // Again, for the longest queue that the system allows.
    net::listen(&listener, i32::MAX)?;
    listener.set_nonblocking(true).map(|()| listener)
}

impl StreamRelay {
    /// Each listener comes with the box's port that it stands for.
    pub fn start(ports: Vec<(std::net::TcpListener, u16)>, inside: Arc<SocketMaker>) -> io::Result<Self> {
        let mut ports: Vec<_> =
            ports.into_iter().map(|(listener, port)| (TcpListener::from_std(listener), port)).collect();
        let worker = Worker::start("published tcp", |registry| {
            for (listener, _) in &mut ports {
                registry.register(listener, Token(0), Interest::READABLE)?;
            }
            Ok(move |reactor| Relay { reactor, inside, flows: Slab::new(), busy: Vec::new() }.serve(ports))
        })?;
        Ok(Self { _worker: worker })
    }
}

/// Token 0 is every listener's. A flow's two sockets share the token after its key.
struct Relay {
    reactor: Reactor,
    inside: Arc<SocketMaker>,
    flows: Slab<Flow>,
    /// The tokens whose turn ended with more to do.
    busy: Vec<usize>,
}

impl Relay {
    fn serve(mut self, ports: Vec<(TcpListener, u16)>) -> io::Result<()> {
        let mut chunk = vec![0; CHUNK];
        let mut starved = false;
        while !self.reactor.must_stop() {
            if self.turn(starved.then_some(RETRY), &mut chunk)? || starved {
                starved = ports.iter().filter(|(listener, port)| self.accept(listener, *port).is_err()).count() > 0;
            }
        }
        drop(ports);
        let deadline = Instant::now() + MAX_LINGER;
        while self.flows.iter().any(|(_, flow)| !flow.outbound.finished) && Instant::now() < deadline {
            self.turn(Some(RETRY), &mut chunk)?;
        }
        Ok(())
    }

    /// Serves the flows that have news. Says whether a listener has any.
    fn turn(&mut self, timeout: Option<Duration>, chunk: &mut [u8]) -> io::Result<bool> {
        let mut ready = self.reactor.wait(if self.busy.is_empty() { timeout } else { Some(Duration::ZERO) })?;
        ready.append(&mut self.busy);
        ready.sort_unstable();
        ready.dedup();
        for &token in ready.iter().filter(|&&token| token > 0) {
            let Some(flow) = self.flows.get_mut(token - 1) else { continue };
            match flow.advance(&self.inside, self.reactor.registry(), Token(token), chunk) {
                Ok(Progress::Blocked) => {}
                Ok(Progress::More) => self.busy.push(token),
                Ok(Progress::Finished) => drop(self.flows.remove(token - 1)),
                Err(_) => self.flows.remove(token - 1).reset(),
            }
        }
        Ok(ready.first() == Some(&0))
    }

    fn accept(&mut self, listener: &TcpListener, port: u16) -> io::Result<()> {
        loop {
            let mut client = match listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                accepted => accepted?.0,
            };
            let (registry, token) = (self.reactor.registry(), Token(self.flows.vacant_key() + 1));
            client.set_nodelay(true)?;
            registry.register(&mut client, token, BOTH_WAYS)?;
            let server = dial(&self.inside, Ipv4Addr::LOCALHOST.into(), port, registry, token)?;
            let (inbound, outbound) = Default::default();
            self.flows.insert(Flow { client, server, dialling: Dialling::Ipv4(port), inbound, outbound });
        }
    }
}

fn dial(inside: &SocketMaker, address: IpAddr, port: u16, registry: &Registry, token: Token) -> io::Result<TcpStream> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = std::net::TcpStream::from(inside.socket(family, SocketType::STREAM, None)?);
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    match net::connect(&socket, &SocketAddr::new(address, port)) {
        Ok(()) | Err(Errno::INPROGRESS) => {}
        Err(error) => return Err(error.into()),
    }
    let mut socket = TcpStream::from_std(socket);
    registry.register(&mut socket, token, BOTH_WAYS).map(|()| socket)
}

struct Flow {
    client: TcpStream,
    server: TcpStream,
    dialling: Dialling,
    inbound: Direction,
    outbound: Direction,
}

/// A server that listens on `localhost` may have either of its addresses.
#[derive(Clone, Copy, PartialEq)]
enum Dialling {
    Ipv4(u16),
    Ipv6,
    Connected,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Progress {
    Finished,
    Blocked,
    More,
}

impl Flow {
    fn advance(
        &mut self,
        inside: &SocketMaker,
        registry: &Registry,
        token: Token,
        chunk: &mut [u8],
    ) -> io::Result<Progress> {
        if self.dialling != Dialling::Connected {
            // Asked in this order, since the attempt may end between the two questions.
            if self.server.peer_addr().is_err() {
                match (self.server.take_error()?, self.dialling) {
                    (None, _) => return Ok(Progress::Blocked),
                    (Some(error), Dialling::Ipv4(port)) if error.kind() == ErrorKind::ConnectionRefused => {
                        self.server = dial(inside, Ipv6Addr::LOCALHOST.into(), port, registry, token)?;
                        self.dialling = Dialling::Ipv6;
                        return Ok(Progress::Blocked);
                    }
                    (Some(error), Dialling::Ipv6) if error.kind() == ErrorKind::ConnectionRefused => return Err(error),
                    // It was connected and has been reset, but what it sent before is still to be read.
                    (Some(_), _) => {}
                }
            }
            self.dialling = Dialling::Connected;
        }
        // A server may answer and close without reading all that it is sent. Its answer still counts.
        let inbound =
            self.inbound.pump(&self.client, &self.server, chunk).unwrap_or_else(|_| self.inbound.finish(&self.server));
        Ok(self.outbound.pump(&self.server, &self.client, chunk)?.max(inbound))
    }

    /// Closes both connections so that neither peer takes it for an orderly end.
    fn reset(self) {
        for socket in [self.client, self.server] {
            let _ = sockopt::set_socket_linger(socket, Some(Duration::ZERO));
        }
    }
}

#[derive(Default)]
struct Direction {
    /// Read, but not yet written. Nothing more is read meanwhile, so a slow reader slows the writer.
    waiting: Vec<u8>,
    finished: bool,
}

impl Direction {
    fn pump(&mut self, mut from: &TcpStream, mut to: &TcpStream, chunk: &mut [u8]) -> io::Result<Progress> {
        for _ in 0..TURN {
            if self.finished {
                return Ok(Progress::Finished);
            }
            if !self.waiting.is_empty() {
                let Some(written) = unless_blocked(to.write(&self.waiting))? else { return Ok(Progress::Blocked) };
                self.waiting = self.waiting.split_off(written);
                continue;
            }
            match unless_blocked(from.read(chunk))? {
                None => return Ok(Progress::Blocked),
                Some(0) => return Ok(self.finish(to)),
                Some(length) => {
                    let written = unless_blocked(to.write(&chunk[..length]))?.unwrap_or(0);
                    self.waiting = chunk[written..length].to_vec();
                }
            }
        }
        Ok(Progress::More)
    }

    fn finish(&mut self, to: &TcpStream) -> Progress {
        // It fails only if the peer has gone, which the other direction will find.
        let _ = to.shutdown(Shutdown::Write);
        *self = Self { waiting: Vec::new(), finished: true };
        Progress::Finished
    }
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
