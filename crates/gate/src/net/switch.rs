//! Where a machine's network card meets the gate.
//!
//! A machine's sockets are out of reach, so the relays and the name server talk to it from the box's network namespace,
//! which has the gate's address. Frames for that address go there, and all others to the uplink.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use cordon_sys::packet_ring::PacketRing;
use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use mio::unix::SourceFd;
use mio::{Interest, Token};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socketpair};

use super::frame::ETHERNET_HEADER;
use super::link::GATE_V4;
use super::passt::MAX_FRAME;
use super::worker::{Reactor, Worker};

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
    pub fn start(card: &OwnedFd, desk: Intake) -> io::Result<(Self, Intake)> {
        let (uplink, far) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let (to_desk, to_card) = (desk.as_fd().try_clone_to_owned()?, card.try_clone()?);
        let outward = carry("from the guest", Intake::socket(card.try_clone()?), move |frame| {
            pass(if is_for_the_gate(frame) { &to_desk } else { &uplink }, frame);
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

fn is_for_the_gate(frame: &[u8]) -> bool {
    frame.get(12..14) == Some(&[8, 0]) && frame.get(30..34) == Some(&GATE_V4.octets())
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
    let NetSlice::Ipv4(ip) = packet.net? else { return None };
    let (from, to, start) =
        (ip.header().source(), ip.header().destination(), ETHERNET_HEADER + ip.header().slice().len());
    match packet.transport? {
        TransportSlice::Tcp(tcp) => Some((start + 16, tcp.calc_checksum_ipv4(from, to).ok()?)),
        TransportSlice::Udp(udp) => {
            Some((start + 6, udp.to_header().calc_checksum_ipv4_raw(from, to, udp.payload()).ok()?))
        }
        _ => None,
    }
}
