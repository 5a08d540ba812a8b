//! The files and sockets of a machine, which outlast each QEMU process.

use std::fs::File;
use std::os::fd::OwnedFd;

use cordon_base::{Context, OrLog, Result};
use rustix::fs::{SealFlags, fcntl_add_seals};
use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::Qemu;
use super::hardware::Engine;
use crate::sparse::memfd;

/// What stays the same when one QEMU takes over from another.
pub struct Rig {
    pub qemu: Qemu,
    pub engine: Engine,
    pub kernel: File,
    pub ram: File,
    /// A qcow2 image whose one snapshot is the state of the processor and the devices.
    pub devices: File,
    pub disk: File,
    /// The guest's `eth0`. Each message is a frame.
    pub network: OwnedFd,
    /// Init's card.
    pub link: OwnedFd,
    /// QEMU's ends of those two.
    pub(super) cards: [OwnedFd; 2],
}

impl Rig {
    pub fn new(qemu: &Qemu, engine: Engine, kernel: File, memory: u64, disk: File) -> Result<Self> {
        let ram = memfd("ram")?;
        // The guard maps the RAM, so its size is sealed.
        let seal = || Ok(fcntl_add_seals(&ram, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?);
        ram.set_len(memory).and_then(|()| seal()).cannot("make the machine's RAM")?;
        let pair = || {
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
                .cannot("make a socket")
        };
        let ((network, first), (link, second)) = (pair()?, pair()?);
        Ok(Self {
            qemu: qemu.clone(),
            engine,
            kernel,
            ram,
            devices: memfd("devices")?,
            disk,
            network,
            link,
            cards: [first, second],
        })
    }

    /// Drops the frames that are on their way to the guest.
    pub fn clear_cards(&self) {
        for card in &self.cards {
            while net::recv(card, &mut [0], net::RecvFlags::DONTWAIT).is_ok_and(|(length, _)| length > 0) {}
        }
    }

    /// Wakes whoever waits on the cards, for good.
    pub fn close_cards(&self) {
        for card in &self.cards {
            net::shutdown(card, net::Shutdown::Both).or_log("close a network card");
        }
    }
}

/// Takes each frame from a card, until that is closed.
pub fn each_frame(socket: &OwnedFd, mut handle: impl FnMut(&[u8])) {
    let mut frame = vec![0; 68 << 10];
    let receive = |frame: &mut [u8]| retry_on_intr(|| net::recv(socket, &mut *frame, net::RecvFlags::empty()));
    while let Some((length @ 1.., _)) = receive(&mut frame).or_log("receive a guest's frame") {
        handle(&frame[..length]);
    }
}
