//! Published TCP ports: each connection to the host is relayed to a new one in the box.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_base::OrLog;
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use rustix::net::{self, sockopt};
use slab::Slab;

use super::dialer::{Attempt, Dialer};
use super::direction::{Direction, Progress};
use super::events::{ConnectionTap, Way};
use super::worker::{Reactor, Worker};
use super::{FlowEvent, FlowHook, Transport, Visitor};
use crate::hold::{Destination, Hold, Piece};

const CHUNK: usize = 128 << 10;
/// How long a slow client may go on reading what a box that has stopped sent it.
const MAX_LINGER: Duration = Duration::from_secs(5);
/// How soon to accept again after a failure.
const RETRY: Duration = Duration::from_millis(100);
const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);

pub(super) struct StreamRelay {
    _worker: Worker,
}

pub(super) fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    // Listening again gets the longest queue that the system allows.
    net::listen(&listener, i32::MAX)?;
    listener.set_nonblocking(true).map(|()| listener)
}

impl StreamRelay {
    /// Each listener comes with the box's port that it stands for.
    pub fn start(
        ports: Vec<(std::net::TcpListener, u16)>,
        capacity: usize,
        dialer: Arc<Dialer>,
        hold: Hold,
        on_event: FlowHook,
    ) -> io::Result<Self> {
        let mut ports: Vec<_> =
            ports.into_iter().map(|(listener, port)| (TcpListener::from_std(listener), port)).collect();
        let worker = Worker::start("published tcp", |registry| {
            for (listener, _) in &mut ports {
                registry.register(listener, Token(0), Interest::READABLE)?;
            }
            Ok(move |reactor| {
                Relay {
                    reactor,
                    dialer,
                    hold,
                    on_event,
                    capacity,
                    flows: Slab::new(),
                    busy: Vec::new(),
                    timers: BTreeSet::new(),
                }
                .serve(ports)
            })
        })?;
        Ok(Self { _worker: worker })
    }
}

/// Token 0 is every listener's. A flow's two sockets share the token after its key.
struct Relay {
    reactor: Reactor,
    dialer: Arc<Dialer>,
    hold: Hold,
    on_event: FlowHook,
    /// Beyond this many flows, clients wait in the listeners' queues.
    capacity: usize,
    flows: Slab<Flow>,
    /// The tokens whose turn ended with more to do.
    busy: Vec<usize>,
    /// The tokens that have kept bytes back, and until when.
    timers: BTreeSet<(Instant, usize)>,
}

impl Relay {
    fn serve(mut self, ports: Vec<(TcpListener, u16)>) -> io::Result<()> {
        let (mut chunk, mut ports) = (vec![0; CHUNK], VecDeque::from(ports));
        let mut queues = Queues::Empty;
        while !self.reactor.must_stop() {
            // A flow ends only in a turn, so clients that wait for room need no timer.
            let has_news = self.turn((queues == Queues::Failed).then_some(RETRY), &mut chunk)?;
            if has_news || queues != Queues::Empty {
                queues = self.accept_waiting(&mut ports);
            }
        }
        drop(ports);
        let deadline = Instant::now() + MAX_LINGER;
        while self.flows.iter().any(|(_, flow)| !flow.outbound.finished) && Instant::now() < deadline {
            self.turn(Some(RETRY), &mut chunk)?;
        }
        // A reply that is cut short must not look whole.
        for flow in self.flows.drain().filter(|flow| !flow.outbound.finished) {
            flow.reset();
        }
        Ok(())
    }

    /// Serves the flows that are ready, and returns whether a listener is.
    fn turn(&mut self, timeout: Option<Duration>, chunk: &mut [u8]) -> io::Result<bool> {
        let next_timer = self.timers.first().map(|(due, _)| due.saturating_duration_since(Instant::now()));
        let timeout = timeout.into_iter().chain(next_timer).min();
        let mut ready = self.reactor.wait(if self.busy.is_empty() { timeout } else { Some(Duration::ZERO) })?;
        ready.append(&mut self.busy);
        while self.timers.first().is_some_and(|(due, _)| *due <= Instant::now()) {
            ready.extend(self.timers.pop_first().map(|(_, token)| token));
        }
        ready.sort_unstable();
        ready.dedup();
        let mut held = Vec::new();
        for &token in ready.iter().filter(|&&token| token > 0) {
            let Some(flow) = self.flows.get_mut(token - 1) else { continue };
            let progress = flow.advance(&self.dialer, &self.on_event, self.reactor.registry(), Token(token), chunk);
            if progress.is_ok() && flow.outbound.held().is_some() {
                held.push(token);
            }
            self.settle(token, progress);
        }
        self.release(&held);
        Ok(ready.first() == Some(&0))
    }

    fn settle(&mut self, token: usize, progress: io::Result<Progress>) {
        match progress {
            Ok(Progress::Blocked) => {}
            Ok(Progress::More) => self.busy.push(token),
            Ok(Progress::Finished) => {
                self.flows.remove(token - 1);
            }
            Err(error) => {
                tracing::debug!("resetting a published connection: {error}");
                self.flows.remove(token - 1).reset();
            }
        }
    }

    /// Has the replies of these flows inspected together, and sends them or resets their connections.
    fn release(&mut self, tokens: &[usize]) {
        let Some(inspector) = self.hold.clone().filter(|_| !tokens.is_empty()) else { return };
        let before = Vec::from_iter(tokens.iter().map(|token| self.flows[token - 1].outbound.bytes_before()));
        let pieces = tokens.iter().map(|token| &self.flows[token - 1]).zip(&before).filter_map(|(flow, before)| {
            Some(Piece { destination: Destination::Reply(flow.peer), before, bytes: flow.outbound.held()? })
        });
        let is_admitted = inspector.admit(&Vec::from_iter(pieces));
        for &token in tokens {
            let Flow { client, peer, port, inbound, outbound, .. } = &mut self.flows[token - 1];
            let sent = if is_admitted {
                let leaving = outbound.keep_partial_match(&*inspector);
                if leaving > 0 {
                    (self.on_event)(FlowEvent::departure(Transport::Tcp, *port, *peer, leaving));
                }
                outbound.release(client)
            } else {
                Err(ErrorKind::PermissionDenied.into())
            };
            self.timers.extend(outbound.due().map(|due| (due, token)));
            let other_way = if inbound.finished { Progress::Finished } else { Progress::Blocked };
            self.settle(token, sent.map(|progress| progress.max(other_way)));
        }
    }

    /// Takes a client from each port in turn, so that a crowd at one does not keep out those at another.
    fn accept_waiting(&mut self, ports: &mut VecDeque<(TcpListener, u16)>) -> Queues {
        let (mut queues, mut fruitless) = (Queues::Empty, 0);
        while fruitless < ports.len() {
            if self.flows.len() >= self.capacity {
                return Queues::AwaitingRoom;
            }
            ports.rotate_left(1);
            fruitless += 1;
            match self.accept(&ports[0].0, ports[0].1) {
                Ok(()) => fruitless = 0,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => {
                    tracing::debug!("cannot accept a client: {error}");
                    queues = Queues::Failed;
                }
            }
        }
        queues
    }

    fn accept(&mut self, listener: &TcpListener, port: u16) -> io::Result<()> {
        let (mut client, peer) = listener.accept()?;
        let (registry, token) = (self.reactor.registry(), Token(self.flows.vacant_key() + 1));
        client.set_nodelay(true)?;
        registry.register(&mut client, token, BOTH_WAYS)?;
        let server = watch(self.dialer.dial(Transport::Tcp, peer, port, Attempt::First)?, registry, token)?;
        let (inbound, outbound) = (Direction::new(false), Direction::new(self.hold.is_some()));
        self.flows.insert(Flow {
            client,
            peer,
            server,
            port,
            dialling: Some(Attempt::First),
            tap: None,
            has_failed_inward: false,
            inbound,
            outbound,
        });
        Ok(())
    }
}

/// How the listeners' queues were left. A listener tells of a client only once.
#[derive(Clone, Copy, PartialEq)]
enum Queues {
    Empty,
    AwaitingRoom,
    Failed,
}

fn watch(server: OwnedFd, registry: &Registry, token: Token) -> io::Result<TcpStream> {
    let mut server = TcpStream::from(server);
    server.set_nodelay(true)?;
    registry.register(&mut server, token, BOTH_WAYS).map(|()| server)
}

struct Flow {
    client: TcpStream,
    peer: SocketAddr,
    server: TcpStream,
    port: u16,
    /// `None` once it is connected.
    dialling: Option<Attempt>,
    /// It is there once it is connected.
    tap: Option<ConnectionTap>,
    /// A write may have been told of the server's reset, after which a read finds what seems an orderly end.
    has_failed_inward: bool,
    inbound: Direction,
    outbound: Direction,
}

impl Flow {
    fn advance(
        &mut self,
        dialer: &Dialer,
        on_event: &FlowHook,
        registry: &Registry,
        token: Token,
        chunk: &mut [u8],
    ) -> io::Result<Progress> {
        if let Some(attempt) = self.dialling {
            // The questions are in this order because the attempt may end between them.
            if self.server.peer_addr().is_err() {
                match self.server.take_error()? {
                    None => return Ok(Progress::Blocked),
                    Some(error) if error.kind() == ErrorKind::ConnectionRefused => {
                        let again = match attempt {
                            Attempt::First => dialer.dial(Transport::Tcp, self.peer, self.port, Attempt::Second),
                            Attempt::Second => Err(error),
                        };
                        let again = again.inspect_err(|_| dialer.note_refused(Transport::Tcp, self.peer, self.port));
                        self.server = watch(again?, registry, token)?;
                        self.dialling = Some(Attempt::Second);
                        return Ok(Progress::Blocked);
                    }
                    // It was connected and has been reset, but what it sent before is still to be read.
                    Some(_) => {}
                }
            }
            self.dialling = None;
            let seen_as = self.server.local_addr()?;
            self.tap = Some(ConnectionTap::open(on_event, self.port, seen_as, Some(self.peer)));
            on_event(FlowEvent::Visitor(Visitor {
                transport: Transport::Tcp,
                from: self.peer,
                seen_as,
                port: self.port,
            }));
        }
        let Self { client, server, tap: Some(tap), has_failed_inward, inbound, outbound, .. } = self else {
            unreachable!("a flow that is connected has a tap");
        };
        // A server may answer and close without reading all that it is sent. Its answer still counts.
        let progress = inbound.pump(client, server, chunk, |bytes| tap.show(Way::In, bytes)).unwrap_or_else(|_| {
            *has_failed_inward = true;
            inbound.finish(server)
        });
        let show = |bytes: &[u8]| match bytes {
            [] if !*has_failed_inward => tap.show_end(server.as_fd()),
            _ => tap.show(Way::Out, bytes),
        };
        Ok(outbound.pump(server, client, chunk, show)?.max(progress))
    }

    /// Closes both connections so that neither peer takes it for an orderly end.
    fn reset(self) {
        for socket in [self.client, self.server] {
            sockopt::set_socket_linger(socket, Some(Duration::ZERO)).or_log("reset a connection");
        }
    }
}
