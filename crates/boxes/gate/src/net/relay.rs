//! Published TCP ports and ports of the host's: each connection on one side is relayed to a new one on the other.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_base::OrLog;
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use rustix::net::sockopt;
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

/// Where the connections of a listener lead.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lead {
    /// From the host to this port of the box's.
    Published(u16),
    /// From the box's loopback to the same port of the host's.
    ToHost,
}

impl StreamRelay {
    pub fn start(
        ports: Vec<(std::net::TcpListener, Lead)>,
        capacity: usize,
        dialer: Arc<Dialer>,
        hold: Hold,
        on_event: FlowHook,
    ) -> io::Result<Self> {
        let mut ports: Vec<_> =
            ports.into_iter().map(|(listener, lead)| (TcpListener::from_std(listener), lead)).collect();
        let worker = Worker::start("relayed tcp", |registry| {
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
    fn serve(mut self, ports: Vec<(TcpListener, Lead)>) -> io::Result<()> {
        let (mut chunk, mut ports) = (vec![0; CHUNK], VecDeque::from(ports));
        let mut queues = Queues::Empty;
        while !self.reactor.must_stop() {
            // A flow ends only in a turn, so clients that wait for room need no timer.
            let has_news = self.turn((queues == Queues::Failed).then_some(RETRY), &mut chunk)?;
            if has_news || queues != Queues::Empty {
                queues = self.accept_waiting(&mut ports);
            }
        }
        // A program may have connected, written and ended before its connection was taken.
        ports.retain(|(_, lead)| *lead == Lead::ToHost);
        self.accept_waiting(&mut ports);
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
                tracing::debug!("resetting a relayed connection: {error}");
                self.flows.remove(token - 1).reset();
            }
        }
    }

    /// Has what these flows bring out of the box inspected together, and sends it or resets their connections.
    fn release(&mut self, tokens: &[usize]) {
        let Some(inspector) = self.hold.clone().filter(|_| !tokens.is_empty()) else { return };
        let before = Vec::from_iter(tokens.iter().map(|token| self.flows[token - 1].outbound.bytes_before()));
        let pieces = tokens.iter().map(|token| &self.flows[token - 1]).zip(&before).filter_map(|(flow, before)| {
            Some(Piece { destination: flow.destination(), before, bytes: flow.outbound.held()? })
        });
        let is_admitted = inspector.admit(&Vec::from_iter(pieces));
        for &token in tokens {
            let Flow { outside, peer, port, inbound, outbound, .. } = &mut self.flows[token - 1];
            let sent = if is_admitted {
                let leaving = outbound.keep_partial_match(&*inspector);
                if leaving > 0 {
                    (self.on_event)(FlowEvent::departure(Transport::Tcp, *port, *peer, leaving));
                }
                outbound.release(outside)
            } else {
                Err(ErrorKind::PermissionDenied.into())
            };
            self.timers.extend(outbound.due().map(|due| (due, token)));
            let other_way = if inbound.finished { Progress::Finished } else { Progress::Blocked };
            self.settle(token, sent.map(|progress| progress.max(other_way)));
        }
    }

    /// Takes a client from each port in turn, so that a crowd at one does not keep out those at another.
    fn accept_waiting(&mut self, ports: &mut VecDeque<(TcpListener, Lead)>) -> Queues {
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

    fn accept(&mut self, listener: &TcpListener, lead: Lead) -> io::Result<()> {
        let (accepted, from) = listener.accept()?;
        let (registry, token) = (self.reactor.registry(), Token(self.flows.vacant_key() + 1));
        let accepted = watch(accepted.into(), registry, token)?;
        let (outside, inside, peer, port, tap) = match lead {
            Lead::Published(port) => {
                let server = watch(self.dialer.dial(Transport::Tcp, from, port, Attempt::First)?, registry, token)?;
                (accepted, server, from, port, None)
            }
            Lead::ToHost => {
                let (peer, port) = (accepted.local_addr()?, from.port());
                let tap = ConnectionTap::open(&self.on_event, port, peer, None);
                // A connection tells the host something even with no data.
                if let Some(inspector) = &self.hold {
                    (self.on_event)(FlowEvent::opening(port, peer));
                    if !inspector.admit(&[Piece { destination: Destination::Outbound(peer), before: &[], bytes: &[] }])
                    {
                        return Ok(sockopt::set_socket_linger(accepted, Some(Duration::ZERO))?);
                    }
                }
                (watch(dial_host(peer, Attempt::First)?, registry, token)?, accepted, peer, port, Some(tap))
            }
        };
        let (inbound, outbound) = (Direction::new(false), Direction::new(self.hold.is_some()));
        let (dialling, has_failed_inward) = (Some(Attempt::First), false);
        self.flows.insert(Flow {
            lead,
            outside,
            inside,
            peer,
            port,
            dialling,
            tap,
            has_failed_inward,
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

fn watch(socket: OwnedFd, registry: &Registry, token: Token) -> io::Result<TcpStream> {
    let mut socket = TcpStream::from(socket);
    socket.set_nodelay(true)?;
    registry.register(&mut socket, token, BOTH_WAYS).map(|()| socket)
}

/// Begins to connect to the host's loopback, for a box that has called `wanted` on its own.
fn dial_host(wanted: SocketAddr, attempt: Attempt) -> io::Result<OwnedFd> {
    let by_ipv6 = wanted.is_ipv6() == (attempt == Attempt::First);
    let address: IpAddr = if by_ipv6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
    match TcpStream::connect((address, wanted.port()).into()) {
        // The host may lack IPv6, which a box has nonetheless.
        Err(_) if attempt == Attempt::First => dial_host(wanted, Attempt::Second),
        dialled => dialled.map(OwnedFd::from),
    }
}

struct Flow {
    lead: Lead,
    outside: TcpStream,
    inside: TcpStream,
    /// Who is outside, and the box's own port.
    peer: SocketAddr,
    port: u16,
    /// `None` once it is connected.
    dialling: Option<Attempt>,
    /// It is there once the box has its end.
    tap: Option<ConnectionTap>,
    /// A write may have been told of the box's reset, after which a read finds what seems an orderly end.
    has_failed_inward: bool,
    inbound: Direction,
    outbound: Direction,
}

impl Flow {
    fn destination(&self) -> Destination {
        if self.lead == Lead::ToHost { Destination::Outbound(self.peer) } else { Destination::Reply(self.peer) }
    }

    fn advance(
        &mut self,
        dialer: &Dialer,
        on_event: &FlowHook,
        registry: &Registry,
        token: Token,
        chunk: &mut [u8],
    ) -> io::Result<Progress> {
        if !self.finish_dialling(dialer, registry, token)? {
            return Ok(Progress::Blocked);
        }
        let Self { outside, inside, peer, port, tap, has_failed_inward, inbound, outbound, .. } = self;
        let tap = match tap {
            Some(tap) => tap,
            None => {
                let seen_as = inside.local_addr()?;
                let tap = tap.insert(ConnectionTap::open(on_event, *port, seen_as, Some(*peer)));
                on_event(FlowEvent::Visitor(Visitor { transport: Transport::Tcp, from: *peer, seen_as, port: *port }));
                tap
            }
        };
        // A server may answer and close without reading all that it is sent. Its answer still counts.
        let progress = match inbound.pump(outside, inside, chunk, |bytes| tap.show(Way::In, bytes)) {
            // A reply that is cut short must not look whole.
            Err(error) if self.lead == Lead::ToHost && inside.peer_addr().is_ok() => return Err(error),
            Err(_) => {
                *has_failed_inward = true;
                inbound.finish(inside)
            }
            Ok(progress) => progress,
        };
        let show = |bytes: &[u8]| match bytes {
            [] if !*has_failed_inward => tap.show_end(inside.as_fd()),
            _ => tap.show(Way::Out, bytes),
        };
        Ok(outbound.pump(inside, outside, chunk, show)?.max(progress))
    }

    /// Returns whether the server has been reached. If it refuses, the other address family is tried.
    fn finish_dialling(&mut self, dialer: &Dialer, registry: &Registry, token: Token) -> io::Result<bool> {
        let Some(attempt) = self.dialling else { return Ok(true) };
        let server = if self.lead == Lead::ToHost { &mut self.outside } else { &mut self.inside };
        // The questions are in this order because the attempt may end between them.
        if server.peer_addr().is_err() {
            match server.take_error()? {
                None => return Ok(false),
                Some(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    let again = match (attempt, self.lead) {
                        (Attempt::First, Lead::ToHost) => dial_host(self.peer, Attempt::Second),
                        (Attempt::First, Lead::Published(port)) => {
                            dialer.dial(Transport::Tcp, self.peer, port, Attempt::Second)
                        }
                        (Attempt::Second, _) => Err(error),
                    };
                    let again = again.inspect_err(|_| dialer.note_refused(Transport::Tcp, self.peer, self.port));
                    *server = watch(again?, registry, token)?;
                    self.dialling = Some(Attempt::Second);
                    return Ok(false);
                }
                // It was connected and has been reset, but what it sent before is still to be read.
                Some(_) => {}
            }
        }
        self.dialling = None;
        Ok(true)
    }

    /// Closes both connections so that neither peer takes it for an orderly end.
    fn reset(self) {
        for socket in [self.outside, self.inside] {
            sockopt::set_socket_linger(socket, Some(Duration::ZERO)).or_log("reset a connection");
        }
    }
}
