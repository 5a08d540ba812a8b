//! Where a machine's network card meets the gate.
//!
//! A machine's sockets are out of reach, so the relays and the name server talk to it from the box's network namespace,
//! which has the gate's address. Frames for that address or for a client of a published port go there, and all others
//! to the uplink.

use std::collections::HashSet;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use mio::unix::SourceFd;
use mio::{Interest, Token};
use parking_lot::Mutex;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use super::addresses::{GATE_V4, GATE_V6};
use super::frame::{Frame, finish_checksum};
use super::wire::{FrameSource, send_frame};
use super::worker::{Reactor, Worker};

/// For each client of a published UDP port: the guest's port, and the address and port that the guest sees.
pub(super) type UdpClients = Arc<Mutex<HashSet<(u16, IpAddr, u16)>>>;

pub(super) struct Switch {
    _workers: [Worker; 2],
}

impl Switch {
    /// `card` carries a frame in each message, and `namespace` is the wire to the box's namespace. Returns what is for
    /// the uplink too.
    pub fn start(
        card: &OwnedFd,
        namespace: FrameSource,
        tcp_ports: Vec<u16>,
        udp_clients: UdpClients,
    ) -> io::Result<(Self, FrameSource)> {
        let (uplink, far) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let (to_namespace, to_card) = (namespace.as_fd().try_clone_to_owned()?, card.try_clone()?);
        let outward = carry("from the guest", FrameSource::socket(card.try_clone()?), move |frame| {
            send_frame(if is_for_the_gate(frame, &tcp_ports, &udp_clients) { &to_namespace } else { &uplink }, frame);
        })?;
        let inward = carry("to the guest", namespace, move |frame| {
            finish_checksum(frame);
            send_frame(&to_card, frame);
        })?;
        Ok((Self { _workers: [outward, inward] }, FrameSource::socket(far)))
    }
}

fn carry(name: &str, mut from: FrameSource, mut handle: impl FnMut(&mut [u8]) + Send + 'static) -> io::Result<Worker> {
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
