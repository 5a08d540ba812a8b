//! Reading an Ethernet frame as far as the filter needs, and answering one that it refuses.

use std::net::{IpAddr, SocketAddr};

use etherparse::icmpv4::DestUnreachableHeader;
use etherparse::icmpv6::DestUnreachableCode;
use etherparse::{
    Icmpv4Type, Icmpv6Type, IpHeaders, IpNumber, NetSlice, PacketBuilder, PacketBuilderStep, SlicedPacket, TcpHeader,
    TcpSlice, TransportSlice,
};

use super::addresses::{BOX_MAC, BOX_V4, BOX_V6, GATE_MAC};

pub(super) const ETHERNET_HEADER: usize = 14;
/// An Ethernet header, and the longest IP packet.
pub(super) const MAX_FRAME: usize = ETHERNET_HEADER + 65535;
const HOP_LIMIT: u8 = 64;

/// A frame of TCP, UDP or ping. A ping's ports are 0.
pub(super) struct Frame<'a> {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    bytes: &'a [u8],
    transport: TransportSlice<'a>,
}

impl<'a> Frame<'a> {
    /// Returns `None` for any other frame, and for whatever passt might read differently: VLAN tags, fragments, IP
    /// options and extension headers.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let packet = SlicedPacket::from_ethernet(bytes).ok().filter(|packet| packet.link_exts.is_empty())?;
        let (source, destination, next): (IpAddr, IpAddr, _) = match packet.net? {
            NetSlice::Ipv4(ip) if ip.header().options().is_empty() => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into(), ip.header().protocol())
            }
            NetSlice::Ipv6(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into(), ip.header().next_header())
            }
            _ => return None,
        };
        let transport = packet.transport?;
        let (from, to) = match (&transport, next) {
            (TransportSlice::Tcp(tcp), IpNumber::TCP) => (tcp.source_port(), tcp.destination_port()),
            (TransportSlice::Udp(udp), IpNumber::UDP) => (udp.source_port(), udp.destination_port()),
            (TransportSlice::Icmpv4(icmp), IpNumber::ICMP) if matches!(icmp.type_u8(), 0 | 8) => (0, 0),
            (TransportSlice::Icmpv6(icmp), IpNumber::IPV6_ICMP) if matches!(icmp.type_u8(), 128 | 129) => (0, 0),
            _ => return None,
        };
        Some(Self { source: (source, from).into(), destination: (destination, to).into(), bytes, transport })
    }

    /// The TCP segment, if that is what the frame holds, and where in the frame it begins.
    pub fn tcp(&self) -> Option<(&TcpSlice<'a>, usize)> {
        let TransportSlice::Tcp(tcp) = &self.transport else { return None };
        Some((tcp, ETHERNET_HEADER + if self.source.is_ipv4() { 20 } else { 40 }))
    }

    pub fn payload(&self) -> &'a [u8] {
        match &self.transport {
            TransportSlice::Tcp(tcp) => tcp.payload(),
            TransportSlice::Udp(udp) => udp.payload(),
            TransportSlice::Icmpv4(icmp) => icmp.payload(),
            TransportSlice::Icmpv6(icmp) => icmp.payload(),
            _ => &[],
        }
    }

    /// Makes the answer that has the sender fail at once rather than time out.
    pub fn rejection(&self) -> Option<Vec<u8>> {
        let ip = packet([GATE_MAC, BOX_MAC], self.destination, self.source)?;
        let quoted = &self.bytes[ETHERNET_HEADER..self.bytes.len().min(128)];
        let mut answer = Vec::new();
        let written = match &self.transport {
            TransportSlice::Tcp(tcp) if tcp.syn() => {
                let reset = ip.tcp(self.destination.port(), self.source.port(), 0, 0).rst();
                reset.ack(tcp.sequence_number().wrapping_add(1)).write(&mut answer, &[])
            }
            TransportSlice::Tcp(_) => return None,
            _ if self.source.is_ipv4() => {
                ip.icmpv4(Icmpv4Type::DestinationUnreachable(DestUnreachableHeader::Port)).write(&mut answer, quoted)
            }
            _ => ip.icmpv6(Icmpv6Type::DestinationUnreachable(DestUnreachableCode::Port)).write(&mut answer, quoted),
        };
        written.ok().map(|()| answer)
    }

    /// Makes the two resets that end the connection of a segment bound for a machine: the machine's, and the sender's.
    pub fn resets(&self) -> Option<[Vec<u8>; 2]> {
        let (tcp, _) = self.tcp()?;
        let reset = |cards, from: SocketAddr, to: SocketAddr, sequence| {
            let mut frame = Vec::new();
            packet(cards, from, to)?
                .tcp(from.port(), to.port(), sequence, 0)
                .rst()
                .write(&mut frame, &[])
                .ok()
                .map(|()| frame)
        };
        Some([
            reset([GATE_MAC, BOX_MAC], self.source, self.destination, tcp.sequence_number())?,
            // With no ARP, a machine sends every frame to its own card's address.
            reset([BOX_MAC, BOX_MAC], self.destination, self.source, tcp.acknowledgment_number())?,
        ])
    }
}

/// A TCP segment of the gate's making.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub sequence: u32,
    pub acknowledged: u32,
    pub window: u16,
    pub ends: bool,
    pub resets: bool,
}

impl Segment {
    /// Makes a segment with the same addresses and numbers, and no flag but ACK.
    pub fn like(frame: &Frame, tcp: &TcpSlice) -> Self {
        let (sequence, acknowledged, window) = (tcp.sequence_number(), tcp.acknowledgment_number(), tcp.window_size());
        Self { from: frame.source, to: frame.destination, sequence, acknowledged, window, ends: false, resets: false }
    }

    pub fn frame(self, payload: &[u8]) -> Option<Vec<u8>> {
        let mut header = TcpHeader::new(self.from.port(), self.to.port(), self.sequence, self.window);
        header.ack = true;
        header.acknowledgment_number = self.acknowledged;
        header.fin = self.ends;
        header.rst = self.resets;
        let is_outward = [IpAddr::V4(BOX_V4), IpAddr::V6(BOX_V6)].contains(&self.from.ip());
        let cards = if is_outward { [BOX_MAC, GATE_MAC] } else { [GATE_MAC, BOX_MAC] };
        let mut frame = Vec::new();
        packet(cards, self.from, self.to)?.tcp_header(header).write(&mut frame, payload).ok().map(|()| frame)
    }
}

fn packet([sender, receiver]: [[u8; 6]; 2], from: SocketAddr, to: SocketAddr) -> Option<PacketBuilderStep<IpHeaders>> {
    let ethernet = PacketBuilder::ethernet2(sender, receiver);
    match (from.ip(), to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => Some(ethernet.ipv4(from.octets(), to.octets(), HOP_LIMIT)),
        (IpAddr::V6(from), IpAddr::V6(to)) => Some(ethernet.ipv6(from.octets(), to.octets(), HOP_LIMIT)),
        _ => None,
    }
}

/// Computes the TCP or UDP checksum, which the kernel leaves to a network card.
pub(super) fn finish_checksum(frame: &mut [u8]) {
    if let Some((at, sum)) = checksum(frame) {
        frame[at..][..2].copy_from_slice(&sum.to_be_bytes());
    }
}

/// Where a frame's TCP or UDP checksum goes, and what it is.
fn checksum(frame: &[u8]) -> Option<(usize, u16)> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    let (net, transport) = (packet.net?, packet.transport?);
    let (at, sum) = match (&net, &transport) {
        (NetSlice::Ipv4(ip), TransportSlice::Tcp(tcp)) => {
            (ip.header().slice().len() + 16, tcp.calc_checksum_ipv4(ip.header().source(), ip.header().destination()))
        }
        (NetSlice::Ipv6(ip), TransportSlice::Tcp(tcp)) => {
            (ip.header().slice().len() + 16, tcp.calc_checksum_ipv6(ip.header().source(), ip.header().destination()))
        }
        (NetSlice::Ipv4(ip), TransportSlice::Udp(udp)) => {
            (ip.header().slice().len() + 6, udp.to_header().calc_checksum_ipv4(&ip.header().to_header(), udp.payload()))
        }
        (NetSlice::Ipv6(ip), TransportSlice::Udp(udp)) => {
            (ip.header().slice().len() + 6, udp.to_header().calc_checksum_ipv6(&ip.header().to_header(), udp.payload()))
        }
        _ => return None,
    };
    Some((ETHERNET_HEADER + at, sum.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn datagram() -> Vec<u8> {
        let mut frame = Vec::new();
        let ip = PacketBuilder::ethernet2(BOX_MAC, GATE_MAC).ipv4([192, 0, 0, 2], [203, 0, 113, 7], HOP_LIMIT);
        ip.udp(1000, 53).write(&mut frame, b"question").unwrap();
        frame
    }

    #[test]
    fn only_whole_plain_packets_are_read() {
        let frame = datagram();
        assert_eq!(Frame::parse(&frame).unwrap().destination, "203.0.113.7:53".parse().unwrap());
        (0..frame.len()).for_each(|length| assert!(Frame::parse(&frame[..length]).is_none(), "cut at {length}"));

        let mut fragment = frame.clone();
        fragment[ETHERNET_HEADER + 6] = 0x20;
        assert!(Frame::parse(&fragment).is_none());
        let tagged = [&frame[..12], &[0x81, 0, 0, 1], &frame[12..]].concat();
        assert!(Frame::parse(&tagged).is_none());
    }
}
