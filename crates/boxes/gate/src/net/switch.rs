//! Where a machine's network card meets the gate.
//!
//! A machine's sockets are out of reach, so the relays and the name server talk to it from the box's network namespace,
//! which has the gate's address. Frames for that address or for a client of a published port go there, and all others
//! to the uplink.

use std::collections::HashSet;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use cordon_sys::packet_ring::PacketRing;
use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use mio::unix::SourceFd;
use mio::{Interest, Token};
use parking_lot::Mutex;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socketpair};

use super::frame::{ETHERNET_HEADER, Frame};
use super::link::{GATE_V4, GATE_V6};
use super::passt::MAX_FRAME;
use super::worker::{Reactor, Worker};

/// For each client of a published UDP port: the guest's port, and the address and port that the guest sees.
pub(super) type UdpClients = Arc<Mutex<HashSet<(u16, IpAddr, u16)>>>;

/// Where frames wait to be taken.
pub(super) enum Intake {
    Ring(OwnedFd, PacketRing),
    Socket(OwnedFd, Vec<u8>),
}

impl Intake {
    fn socket(socket: OwnedFd) -> Self {
        Self::Socket(socket, vec![0; MAX_FRAME])
    }

    /// Lends `handle` the next frame, if there is one.
    pub fn receive<T>(&mut self, handle: impl FnOnce(&mut [u8]) -> T) -> Option<T> {
        match self {
            Self::Ring(_, ring) => ring.receive(handle),
            Self::Socket(socket, buffer) => {
                let (length, _) = recv(&*socket, &mut buffer[..], RecvFlags::DONTWAIT).ok()?;
                (length > 0).then(|| handle(&mut buffer[..length]))
            }
        }
    }
}

impl AsFd for Intake {
    fn as_fd(&self) -> BorrowedFd<'_> {
        let (Self::Ring(socket, _) | Self::Socket(socket, _)) = self;
        socket.as_fd()
    }
}

pub(super) struct Switch {
    _workers: [Worker; 2],
}

impl Switch {
    /// `card` carries a frame in each message, and `desk` is the wire to the box's namespace. Returns what is for the
    /// uplink too.
    pub fn start(
        card: &OwnedFd,
        desk: Intake,
        tcp_ports: Vec<u16>,
        udp_clients: UdpClients,
    ) -> io::Result<(Self, Intake)> {
        let (uplink, far) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let (to_desk, to_card) = (desk.as_fd().try_clone_to_owned()?, card.try_clone()?);
        let outward = carry("from the guest", Intake::socket(card.try_clone()?), move |frame| {
            pass(if is_for_the_gate(frame, &tcp_ports, &udp_clients) { &to_desk } else { &uplink }, frame);
        })?;
        let inward = carry("to the guest", desk, move |frame| {
            finish_checksum(frame);
            pass(&to_card, frame);
        })?;
        Ok((Self { _workers: [outward, inward] }, Intake::socket(far)))
    }
}

fn carry(name: &str, mut from: Intake, mut handle: impl FnMut(&mut [u8]) + Send + 'static) -> io::Result<Worker> {
    Worker::start(name, |registry| {
        registry.register(&mut SourceFd(&from.as_fd().as_raw_fd()), Token(0), Interest::READABLE)?;
        Ok(move |mut reactor: Reactor| {
            while !reactor.must_stop() {
                if from.receive(&mut handle).is_none() {
                    reactor.wait(None)?;
                }
            }
            Ok(())
        })
    })
}

/// Like any wire, these may lose a frame.
fn pass(to: &OwnedFd, frame: &[u8]) {
    let _ = send(to, frame, SendFlags::NOSIGNAL);
}

fn is_for_the_gate(frame: &[u8], tcp_ports: &[u16], udp_clients: &UdpClients) -> bool {
    // The uplink would drop it. It may be a fragment of a reply, or say that nothing listens.
    let Some(frame) = Frame::parse(frame) else { return true };
    let (port, to) = (frame.source.port(), frame.destination);
    [IpAddr::V4(GATE_V4), IpAddr::V6(GATE_V6)].contains(&to.ip())
        || match frame.tcp() {
            Some(_) => tcp_ports.contains(&port),
            None => udp_clients.lock().contains(&(port, to.ip(), to.port())),
        }
}

/// The kernel leaves this to a network card.
fn finish_checksum(frame: &mut [u8]) {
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
