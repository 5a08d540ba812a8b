//! What the gate tells a recorder about flows: who is behind each one through a published port, since the program may
//! see another port or family, and what has left the box, since a program knows only what it wrote.

use std::net::SocketAddr;
use std::sync::Arc;

use super::Transport;
use super::frame::Frame;

/// A client that has come through a published port.
pub struct Visitor {
    pub transport: Transport,
    pub from: SocketAddr,
    /// The relay's end inside the box, and the port that it leads to.
    pub seen_as: SocketAddr,
    pub port: u16,
}

/// Bytes that the gate has let out. Replies through a published port are told of only if they were held.
pub struct Departure {
    pub transport: Transport,
    /// The box's own.
    pub port: u16,
    pub peer: SocketAddr,
    pub length: usize,
    /// For a TCP segment, which may repeat an earlier one: the number of its first byte, and whether it is a SYN.
    pub segment: Option<(u32, bool)>,
}

pub enum FlowEvent {
    /// It comes before any of the visitor's data is passed on.
    Visitor(Visitor),
    Departure(Departure),
}

impl FlowEvent {
    pub(super) fn departure(transport: Transport, port: u16, peer: SocketAddr, length: usize) -> Self {
        Self::Departure(Departure { transport, port, peer, length, segment: None })
    }

    /// `None` if the frame neither opens a connection nor has data.
    pub(super) fn of_frame(frame: &Frame) -> Option<Self> {
        let segment = frame.tcp().map(|(tcp, _)| (tcp.sequence_number().wrapping_add(tcp.syn().into()), tcp.syn()));
        let transport = if segment.is_some() { Transport::Tcp } else { Transport::Udp };
        let (port, peer, length) = (frame.source.port(), frame.destination, frame.payload().len());
        let is_telling = length > 0 || segment.is_some_and(|(_, opens)| opens);
        is_telling.then_some(Self::Departure(Departure { transport, port, peer, length, segment }))
    }
}

/// Is called on any of the gate's threads, while traffic waits, so it must not block.
pub type FlowHook = Arc<dyn Fn(FlowEvent) + Send + Sync>;
