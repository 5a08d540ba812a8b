//! What the gate tells a recorder about flows: who is behind each one through a published port, since the program may
//! see another port or family, and what has left the box, since a program knows only what it wrote. It also shows
//! each byte that crosses, since a program may lie.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cordon_base::OrLog;
use cordon_sys::socket::bytes_acknowledged;

use super::Transport;
use super::frame::Frame;
use super::refusal::Refusal;

/// A client that has come through a published port.
pub struct Visitor {
    pub transport: Transport,
    pub from: SocketAddr,
    /// The relay's end inside the box, and the port that it leads to.
    pub seen_as: SocketAddr,
    pub port: u16,
}

/// Bytes that the gate has let out. Those of a published port or a port of the host's are told of only if they were
/// held.
pub struct Departure {
    pub transport: Transport,
    /// The box's own.
    pub port: u16,
    pub peer: SocketAddr,
    pub length: usize,
    /// For a TCP segment, which may repeat an earlier one, the number of its first byte.
    pub sequence: Option<u32>,
    /// Whether it begins a connection.
    pub opens: bool,
    /// The name that the box has looked the peer up by or, later in a connection, the site that it asks for.
    pub host: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Out,
    In,
}

/// Traffic between the box and the gate. What goes in is shown before it is delivered. A `port` is the box's own, and a
/// `peer` is the address that the box sees.
pub enum Crossing<'a> {
    /// The gate has a TCP connection of its own in the box, on behalf of `client` or else of itself.
    Opened {
        connection: u64,
        port: u16,
        peer: SocketAddr,
        client: Option<SocketAddr>,
    },
    Data {
        connection: u64,
        way: Way,
        bytes: &'a [u8],
    },
    /// The box has ended its side in good order, having taken at least so many bytes.
    Ended {
        connection: u64,
        taken: u64,
    },
    Closed {
        connection: u64,
    },
    /// `sequence` is the number of its first byte.
    Segment {
        port: u16,
        peer: SocketAddr,
        way: Way,
        sequence: u32,
        syn: bool,
        /// If it ends its side, the number that it acknowledges.
        fin: Option<u32>,
        rst: bool,
        bytes: &'a [u8],
    },
    /// The gate has a UDP address in the box that stands for `client`, or with none, has given it up.
    StandIn {
        peer: SocketAddr,
        client: Option<SocketAddr>,
    },
    Datagram {
        peer: SocketAddr,
        way: Way,
        bytes: &'a [u8],
    },
}

impl<'a> Crossing<'a> {
    /// `None` for a ping.
    pub(super) fn of_frame(frame: &Frame<'a>, way: Way) -> Option<Self> {
        let (own, peer) =
            if way == Way::Out { (frame.source, frame.destination) } else { (frame.destination, frame.source) };
        let (port, bytes) = (own.port(), frame.payload());
        let Some((tcp, _)) = frame.tcp() else { return (port != 0).then_some(Self::Datagram { peer, way, bytes }) };
        let (syn, fin, rst) = (tcp.syn(), tcp.fin().then(|| tcp.acknowledgment_number()), tcp.rst());
        Some(Self::Segment {
            port,
            peer,
            way,
            sequence: tcp.sequence_number().wrapping_add(syn.into()),
            syn,
            fin,
            rst,
            bytes,
        })
    }
}

/// Shows the crossings of one of the gate's own connections, until it is dropped.
pub(super) struct ConnectionTap {
    connection: u64,
    on_event: FlowHook,
}

impl ConnectionTap {
    pub fn open(on_event: &FlowHook, port: u16, peer: SocketAddr, client: Option<SocketAddr>) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let connection = OPENED.fetch_add(1, Ordering::Relaxed);
        on_event(FlowEvent::Crossing(Crossing::Opened { connection, port, peer, client }));
        Self { connection, on_event: Arc::clone(on_event) }
    }

    pub fn show(&self, way: Way, bytes: &[u8]) {
        (self.on_event)(FlowEvent::Crossing(Crossing::Data { connection: self.connection, way, bytes }));
    }

    /// Says that a read from `socket`, which is the gate's end, has found the end of the stream and no reset.
    pub fn show_end(&self, socket: BorrowedFd) {
        let acknowledged = bytes_acknowledged(socket).or_log("look at a connection").unwrap_or(0);
        let taken = acknowledged.saturating_sub(1);
        (self.on_event)(FlowEvent::Crossing(Crossing::Ended { connection: self.connection, taken }));
    }
}

impl Drop for ConnectionTap {
    fn drop(&mut self) {
        (self.on_event)(FlowEvent::Crossing(Crossing::Closed { connection: self.connection }));
    }
}

pub enum FlowEvent<'a> {
    Crossing(Crossing<'a>),
    /// It comes before any of the visitor's data is passed on.
    Visitor(Visitor),
    Departure(Departure),
    /// It comes before the box learns of it. The box has sent from its `port` to `peer`, which may be its name server.
    Refusal {
        refusal: Refusal,
        port: u16,
        peer: SocketAddr,
    },
}

impl<'a> FlowEvent<'a> {
    pub(super) fn datagram(peer: SocketAddr, way: Way, bytes: &'a [u8]) -> Self {
        Self::Crossing(Crossing::Datagram { peer, way, bytes })
    }

    pub(super) fn stand_in(peer: SocketAddr, client: Option<SocketAddr>) -> Self {
        Self::Crossing(Crossing::StandIn { peer, client })
    }

    pub(super) fn departure(transport: Transport, port: u16, peer: SocketAddr, length: usize) -> Self {
        Self::Departure(Departure { transport, port, peer, length, sequence: None, opens: false, host: None })
    }

    /// Says that the box has made a connection to a port of the host's.
    pub(super) fn opening(port: u16, peer: SocketAddr) -> Self {
        let transport = Transport::Tcp;
        Self::Departure(Departure { transport, port, peer, length: 0, sequence: None, opens: true, host: None })
    }

    /// `None` if the frame neither opens a connection nor has data.
    pub(super) fn of_frame(frame: &Frame, host: Option<String>) -> Option<Self> {
        let opens = frame.tcp().is_some_and(|(tcp, _)| tcp.syn());
        let sequence = frame.tcp().map(|(tcp, _)| tcp.sequence_number().wrapping_add(opens.into()));
        let transport = if sequence.is_some() { Transport::Tcp } else { Transport::Udp };
        let (port, peer, length) = (frame.source.port(), frame.destination, frame.payload().len());
        (length > 0 || opens).then_some(Self::Departure(Departure {
            transport,
            port,
            peer,
            length,
            sequence,
            opens,
            host,
        }))
    }
}

/// Is called on any of the gate's threads, while traffic waits, so it must not block.
pub type FlowHook = Arc<dyn Fn(FlowEvent) + Send + Sync>;
