//! Intercepting a box's HTTPS to some hosts.
//!
//! Such a connection's frames cross the gate as any others do, and then go to a network namespace of their own instead
//! of to passt. There every address is local, so the kernel turns them into a socket. The server is called before the
//! box's SYN is let in, so a box finds an address that is down as it would without the gate, and tries the next.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use cordon_base::OrLog;
use cordon_sys::netns::SocketMaker;
use mio::net::{TcpListener, TcpStream};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use parking_lot::Mutex;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use super::addresses::{BOX_MAC, GATE_V4, GATE_V6};
use super::filter::Filter;
use super::frame::{Frame, finish_checksum};
use super::netlink::Netlink;
use super::spec::HTTPS_PORT;
use super::wire::{FrameSource, send_frame};
use super::worker::{Reactor, Worker};
use super::{link, listener, routes};

/// Is given the socket of a connection of the box's, and one that is connected to the server which it was meant for.
/// Neither blocks.
pub type Interceptor = Box<dyn Fn(OwnedFd, OwnedFd) -> io::Result<()> + Send>;

/// How long a call may take. A box that is still trying by then begins another.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// How many frames go to the box before new connections have a turn.
const TURN: usize = 64;
/// A call's token is the box's port.
const FRAMES: Token = Token(1 << 16);
const OPENINGS: Token = Token(FRAMES.0 + 1);
const LISTENERS: Token = Token(FRAMES.0 + 2);

/// The uplink's end.
pub(super) struct Diversion {
    wire: OwnedFd,
    /// Takes each SYN to the [`Acceptor`].
    openings: OwnedFd,
    /// By address, the box's ports whose latest connection to it was diverted.
    flows: Mutex<HashMap<IpAddr, HashSet<u16>>>,
}

/// The other end, which has yet to be started.
pub(super) struct Acceptor {
    namespace: FrameSource,
    wire: OwnedFd,
    openings: FrameSource,
    listeners: Vec<TcpListener>,
    interceptor: Interceptor,
    /// By the box's port and the server.
    calls: HashMap<(u16, SocketAddr), Call>,
    /// Beyond this many calls, a SYN is dropped, and the box sends it again.
    capacity: usize,
}

struct Call {
    server: TcpStream,
    /// The box's SYN, until the server has answered.
    opening: Option<Vec<u8>>,
    began: Instant,
}

impl Diversion {
    pub fn new(
        user: Option<BorrowedFd>,
        has_ipv6: bool,
        capacity: usize,
        interceptor: Interceptor,
    ) -> io::Result<(Self, Acceptor)> {
        let inside = SocketMaker::new(user, None)?;
        let namespace = link::add_veth(&inside, user, GATE_V4, has_ipv6.then_some(GATE_V6))?;
        let (kernel, mut listeners) = (Netlink::of(&inside)?, Vec::new());
        link::bring_up_loopback(&kernel)?;
        let families: [(IpAddr, IpAddr); 2] =
            [(GATE_V4.into(), Ipv4Addr::UNSPECIFIED.into()), (GATE_V6.into(), Ipv6Addr::UNSPECIFIED.into())];
        for (own, any) in families.into_iter().filter(|(own, _)| has_ipv6 || own.is_ipv4()) {
            routes::take_all_from_wire(&kernel, own)?;
            listeners.push(TcpListener::from_std(listener::inside(&inside, (any, HTTPS_PORT).into())?));
        }
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let (near, far) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        let wire = namespace.as_fd().try_clone_to_owned()?;
        let diversion = Self { wire: wire.try_clone()?, openings: near, flows: Mutex::default() };
        let (openings, calls) = (FrameSource::socket(far), HashMap::new());
        Ok((diversion, Acceptor { namespace, wire, openings, listeners, interceptor, calls, capacity }))
    }

    /// Takes a frame that may leave the box, if it is of a connection that is intercepted. One that was opened before
    /// its address was known to be of such a host stays with passt.
    pub fn take(&self, bytes: &mut [u8], filter: &Filter) -> bool {
        let Some(frame) = Frame::parse(bytes).filter(|frame| filter.intercepts(frame.destination)) else {
            return false;
        };
        let Some(opens) = frame.tcp().map(|(tcp, _)| tcp.syn()) else { return false };
        let mut flows = self.flows.lock();
        let ports = flows.entry(frame.destination.ip()).or_default();
        if opens {
            ports.insert(frame.source.port());
        } else if !ports.contains(&frame.source.port()) {
            return false;
        }
        bytes[..BOX_MAC.len()].copy_from_slice(&BOX_MAC);
        finish_checksum(bytes);
        send_frame(if opens { &self.openings } else { &self.wire }, bytes);
        true
    }
}

impl Acceptor {
    /// `to_box` is given each frame that answers the box.
    pub fn start(mut self, to_box: impl Fn(&mut [u8]) + Send + 'static) -> io::Result<Worker> {
        Worker::start("intercepted", |registry| {
            for (source, token) in [(&self.namespace, FRAMES), (&self.openings, OPENINGS)] {
                registry.register(&mut SourceFd(&source.as_fd().as_raw_fd()), token, Interest::READABLE)?;
            }
            for listener in &mut self.listeners {
                registry.register(listener, LISTENERS, Interest::READABLE)?;
            }
            Ok(move |reactor| self.serve(reactor, &to_box))
        })
    }

    fn serve(mut self, mut reactor: Reactor, to_box: &dyn Fn(&mut [u8])) -> io::Result<()> {
        let mut has_more = false;
        while !reactor.must_stop() {
            let timeout =
                if has_more { Some(Duration::ZERO) } else { (!self.calls.is_empty()).then_some(CALL_TIMEOUT / 4) };
            for token in reactor.wait(timeout)? {
                match Token(token) {
                    FRAMES => {}
                    OPENINGS => {
                        while let Some(opening) = self.openings.receive(|bytes| bytes.to_vec()) {
                            self.call(opening, reactor.registry(), to_box);
                        }
                    }
                    LISTENERS => self.accept(reactor.registry()),
                    Token(port) => self.follow_calls(port as u16, to_box),
                }
            }
            self.calls.retain(|_, call| call.began.elapsed() < CALL_TIMEOUT);
            let pass = |bytes: &mut [u8]| {
                finish_checksum(bytes);
                to_box(bytes);
            };
            has_more = (0..TURN).all(|_| self.namespace.receive(pass).is_some());
        }
        Ok(())
    }

    fn call(&mut self, opening: Vec<u8>, registry: &Registry, to_box: &dyn Fn(&mut [u8])) {
        let Some((port, server)) = Frame::parse(&opening).map(|it| (it.source.port(), it.destination)) else { return };
        let has_room = self.calls.len() < self.capacity;
        match self.calls.entry((port, server)) {
            Entry::Occupied(mut call) => match &mut call.get_mut().opening {
                Some(earlier) => *earlier = opening,
                None => send_frame(&self.wire, &opening),
            },
            Entry::Vacant(place) if has_room => {
                let token = Token(port.into());
                let watch = |mut server| registry.register(&mut server, token, Interest::WRITABLE).map(|()| server);
                match TcpStream::connect(server).and_then(watch) {
                    Ok(server) => drop(place.insert(Call { server, opening: Some(opening), began: Instant::now() })),
                    Err(error) => refuse(&opening, &error, to_box),
                }
            }
            Entry::Vacant(_) => {}
        }
    }

    /// Lets in the SYNs from `port` whose servers have answered, and refuses those whose calls have failed.
    fn follow_calls(&mut self, port: u16, to_box: &dyn Fn(&mut [u8])) {
        self.calls.retain(|(own, _), Call { server, opening, .. }| {
            let Some(frame) = opening.as_ref().filter(|_| *own == port) else { return true };
            if server.peer_addr().is_ok() {
                send_frame(&self.wire, frame);
                *opening = None;
            } else if let Some(error) = server.take_error().unwrap_or_else(Some) {
                refuse(frame, &error, to_box);
                return false;
            }
            true
        });
    }

    /// A connection that cannot be handed over is closed.
    fn accept(&mut self, registry: &Registry) {
        for listener in &self.listeners {
            loop {
                let (client, from) = match listener.accept() {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    accepted => match accepted.or_log("accept an intercepted connection") {
                        Some(accepted) => accepted,
                        None => break,
                    },
                };
                let hand_over = || {
                    let mut call =
                        self.calls.remove(&(from.port(), client.local_addr()?)).ok_or(ErrorKind::TimedOut)?;
                    registry.deregister(&mut call.server)?;
                    (self.interceptor)(client.into(), call.server.into())
                };
                hand_over().or_log("hand over an intercepted connection");
            }
        }
    }
}

fn refuse(opening: &[u8], error: &io::Error, to_box: &dyn Fn(&mut [u8])) {
    tracing::debug!("cannot call an intercepted host: {error}");
    if let Some(mut reset) = Frame::parse(opening).and_then(|frame| frame.rejection()) {
        to_box(&mut reset);
    }
}
