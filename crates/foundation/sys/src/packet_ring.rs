//! Receiving an interface's frames through shared memory.
//!
//! A packet socket's ordinary queue is capped by `net.core.rmem_max`, often at a few frames, and drops the rest of a
//! burst. A ring has no such cap.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicU32, Ordering};

use cordon_base::OrLog;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use crate::socket::set_option;

const SLOT: usize = 1 << 16;
const SLOTS: usize = 256;

pub struct PacketRing {
    slots: NonNull<u8>,
    next: usize,
}

// SAFETY: the mapping belongs to this value alone, and to no thread.
unsafe impl Send for PacketRing {}

impl PacketRing {
    /// The longest frame that a slot holds, with room to spare for its header.
    pub const MAX_FRAME: usize = SLOT - 128;

    /// Makes a packet socket receive every frame that comes in at the interface with this index, and send out of it.
    pub fn attach(socket: impl AsFd, index: u32) -> io::Result<Self> {
        let (socket, size, count) = (socket.as_fd(), SLOT as u32, SLOTS as u32);
        set_option(socket, libc::SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, &[1])?;
        set_option(socket, libc::SOL_PACKET, libc::PACKET_VERSION, &[libc::tpacket_versions::TPACKET_V2 as u32])?;
        // `struct tpacket_req`: blocks and frames, here one and the same.
        set_option(socket, libc::SOL_PACKET, libc::PACKET_RX_RING, &[size, count, size, count])?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choosing disturbs nothing.
        let slots = unsafe { mmap(null_mut(), SLOT * SLOTS, access, MapFlags::SHARED, socket, 0) }?;
        let ring = Self { slots: NonNull::new(slots.cast()).ok_or(io::ErrorKind::OutOfMemory)?, next: 0 };

        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
            sll_ifindex: index as i32,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        // SAFETY: the kernel only reads `address`, whose size it is given.
        let bound =
            unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as u32) };
        crate::check(bound.into()).map(|_| ring)
    }

    /// Lends `handle` the next frame, if there is one. The socket becomes readable when one arrives.
    pub fn receive<T>(&mut self, handle: impl FnOnce(&mut [u8]) -> T) -> Option<T> {
        // SAFETY: `next` is below `SLOTS`, so the slot is within the mapping. It is page-aligned, and begins with a
        // status word that the kernel too treats as atomic.
        let (slot, status) = unsafe {
            let slot = self.slots.add(self.next * SLOT);
            (slot, AtomicU32::from_ptr(slot.cast().as_ptr()))
        };
        if status.load(Ordering::Acquire) & libc::TP_STATUS_USER == 0 {
            return None;
        }
        // SAFETY: the kernel leaves the slot alone until its status is reset. It has written a header there, which
        // places the frame after itself and within the slot.
        let frame = unsafe {
            let header = slot.cast::<libc::tpacket2_hdr>().read();
            std::slice::from_raw_parts_mut(slot.add(header.tp_mac.into()).as_ptr(), header.tp_snaplen as usize)
        };
        let result = handle(frame);
        status.store(libc::TP_STATUS_KERNEL, Ordering::Release);
        self.next = (self.next + 1) % SLOTS;
        Some(result)
    }
}

impl Drop for PacketRing {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no frame is on loan.
        unsafe { munmap(self.slots.as_ptr().cast(), SLOT * SLOTS) }.or_log("unmap shared memory");
    }
}
