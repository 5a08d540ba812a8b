//! Taking frames from a socket or a packet ring, and sending them.

use std::fmt::Display;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cordon_base::OrLog;
use cordon_sys::packet_ring::PacketRing;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::frame::MAX_FRAME;

/// Where frames wait to be taken.
pub(super) enum FrameSource {
    Ring(OwnedFd, PacketRing),
    Socket(OwnedFd, Vec<u8>),
}

impl FrameSource {
    pub fn socket(socket: OwnedFd) -> Self {
        Self::Socket(socket, vec![0; MAX_FRAME])
    }

    /// Lends `handle` the next frame, if there is one.
    pub fn receive<T>(&mut self, handle: impl FnOnce(&mut [u8]) -> T) -> Option<T> {
        match self {
            Self::Ring(_, ring) => ring.receive(handle),
            Self::Socket(socket, buffer) => {
                let (length, _) = match recv(&*socket, &mut buffer[..], RecvFlags::DONTWAIT) {
                    Err(Errno::AGAIN) => return None,
                    other => other.or_log("receive a frame")?,
                };
                (length > 0).then(|| handle(&mut buffer[..length]))
            }
        }
    }
}

impl AsFd for FrameSource {
    fn as_fd(&self) -> BorrowedFd<'_> {
        let (Self::Ring(socket, _) | Self::Socket(socket, _)) = self;
        socket.as_fd()
    }
}

/// Sends a frame, which may be lost as on any wire.
pub(super) fn send_frame(wire: &OwnedFd, frame: &[u8]) {
    may_be_lost(send(wire, frame, SendFlags::NOSIGNAL));
}

/// Takes the outcome of sending a frame or a datagram, whose sender is ready for its loss.
pub(super) fn may_be_lost(sent: Result<usize, impl Display>) {
    if let Err(error) = sent {
        tracing::debug!("a packet was dropped: {error}");
    }
}
