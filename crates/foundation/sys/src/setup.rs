//! The few calls for furnishing new namespaces that rustix lacks.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::mount::MountAttrFlags;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::thread::UnshareFlags;

/// Adds `attributes` to a mount, and leaves its others as they are.
pub fn restrict_mount(mount: BorrowedFd, attributes: MountAttrFlags) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: attributes.bits().into(), attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (fd, size) = (mount.as_raw_fd(), size_of_val(&change));
    // SAFETY: the kernel reads the empty string and `size` bytes of `change`.
    let set = unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), libc::AT_EMPTY_PATH, &change, size) };
    crate::check(set).map(drop)
}

/// Brings up `lo` in this process's network namespace.
pub fn bring_up_loopback() -> io::Result<()> {
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    let mut request =
        libc::ifreq { ifr_name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ } };
    // SAFETY: SIOCSIFFLAGS takes an ifreq, and uses only its name and flags.
    crate::check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &mut request) }.into()).map(drop)
}

fn unshare_namespaces(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: the hazard of `unshare` is a descriptor table that other threads no longer share, and no namespace's flag
    // touches that.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

/// Moves this thread to a new, empty network namespace.
pub fn unshare_network() -> io::Result<()> {
    unshare_namespaces(UnshareFlags::NEWNET)
}

/// Moves this process, which must have one thread, to a new user namespace and a mount namespace that this owns.
pub fn unshare_user_and_mounts() -> io::Result<()> {
    unshare_namespaces(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)
}

/// Gives the calling thread, and whatever it starts from now on, a mount namespace of its own.
pub fn unshare_mounts() -> io::Result<()> {
    unshare_namespaces(UnshareFlags::NEWNS)
}
