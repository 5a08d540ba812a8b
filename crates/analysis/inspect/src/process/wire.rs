//! Dressing data up as the packets that might have carried it.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use etherparse::{PacketBuilder, TcpHeader, TcpOptionElement};

use crate::capture::Capture;
use crate::history::Side;

/// The most that fits in an IPv4 datagram. A TCP segment has a longer header, and is cut again.
pub const LARGEST_PAYLOAD: usize = 65_507;
const LARGEST_SEGMENT: usize = 65_495;
const HOPS: u8 = 64;
/// The widest window, so that no tool takes a long burst for a stall.
const WINDOW_SCALE: u8 = 14;

/// Arrays are by [`Side`].
pub struct Conversation {
    is_tcp: bool,
    ends: [SocketAddr; 2],
    is_open: bool,
    /// The sequence number of each side's next byte.
    next: [u32; 2],
    has_finished: [bool; 2],
}

impl Conversation {
    pub fn new(is_tcp: bool, client: SocketAddr, server: SocketAddr) -> Self {
        // A socket that is bound to no address does not say which one the kernel chose.
        let known = |own: SocketAddr, other: SocketAddr| match other.ip() {
            _ if !own.ip().is_unspecified() => own,
            ip if ip.is_loopback() => SocketAddr::new(ip, own.port()),
            IpAddr::V4(_) => SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), own.port()),
            IpAddr::V6(_) => SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), own.port()),
        };
        let ends = [known(client, server), known(server, client)];
        Self { is_tcp, ends, is_open: false, next: [0; 2], has_finished: [false; 2] }
    }

    pub fn open(&mut self, capture: &mut Capture<impl Write>) -> io::Result<()> {
        if !self.is_tcp || std::mem::replace(&mut self.is_open, true) {
            return Ok(());
        }
        // A tool tells a new connection between the same two ports by its first sequence number.
        self.next = [capture.packets as u32; 2];
        for side in [Side::Client, Side::Server] {
            let mut header = TcpHeader { syn: true, ack: side == Side::Server, ..self.header(side) };
            header.acknowledgment_number *= u32::from(header.ack);
            header.set_options(&[TcpOptionElement::WindowScale(WINDOW_SCALE)]).map_err(io::Error::other)?;
            self.segment(side, header, &[], capture)?;
        }
        self.segment(Side::Client, self.header(Side::Client), &[], capture)
    }

    pub fn send(&mut self, from: Side, payload: &[u8], capture: &mut Capture<impl Write>) -> io::Result<()> {
        if self.is_tcp {
            let mut pieces = payload.chunks(LARGEST_SEGMENT);
            return pieces.try_for_each(|piece| {
                self.segment(from, TcpHeader { psh: true, ..self.header(from) }, piece, capture)
            });
        }
        let ([source, target], mut packet) = (self.towards(from), Vec::new());
        ip(source, target).udp(source.port(), target.port()).write(&mut packet, payload).map_err(io::Error::other)?;
        capture.add(&packet)
    }

    pub fn lose(&mut self, from: Side, length: u64) {
        self.next[from as usize] = self.next[from as usize].wrapping_add(length as u32);
    }

    pub fn finish(&mut self, from: Side, capture: &mut Capture<impl Write>) -> io::Result<()> {
        if !self.is_tcp || std::mem::replace(&mut self.has_finished[from as usize], true) {
            return Ok(());
        }
        self.segment(from, TcpHeader { fin: true, ..self.header(from) }, &[], capture)?;
        self.segment(from.other(), self.header(from.other()), &[], capture)
    }

    fn towards(&self, from: Side) -> [SocketAddr; 2] {
        [from, from.other()].map(|side| self.ends[side as usize])
    }

    fn header(&self, from: Side) -> TcpHeader {
        let [source, target] = self.towards(from);
        let header = TcpHeader::new(source.port(), target.port(), self.next[from as usize], u16::MAX);
        TcpHeader { ack: true, acknowledgment_number: self.next[from.other() as usize], ..header }
    }

    fn segment(
        &mut self,
        from: Side,
        header: TcpHeader,
        payload: &[u8],
        capture: &mut Capture<impl Write>,
    ) -> io::Result<()> {
        let ([source, target], mut packet) = (self.towards(from), Vec::new());
        self.lose(from, payload.len() as u64 + u64::from(header.syn || header.fin));
        ip(source, target).tcp_header(header).write(&mut packet, payload).map_err(io::Error::other)?;
        capture.add(&packet)
    }
}

/// A visitor may come by IPv6 to a server that sees IPv4, or the reverse.
fn ip(source: SocketAddr, target: SocketAddr) -> etherparse::PacketBuilderStep<etherparse::IpHeaders> {
    let widened = |ip: IpAddr| match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    };
    match (source.ip(), target.ip()) {
        (IpAddr::V4(source), IpAddr::V4(target)) => PacketBuilder::ipv4(source.octets(), target.octets(), HOPS),
        (source, target) => PacketBuilder::ipv6(widened(source), widened(target), HOPS),
    }
}
