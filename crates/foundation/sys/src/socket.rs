//! What rustix cannot ask of a socket, or set on one.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::check;

type Query = unsafe extern "C" fn(libc::c_int, *mut libc::sockaddr, *mut libc::socklen_t) -> libc::c_int;

/// The bytes of its own `sockaddr`.
pub fn local_address(socket: BorrowedFd) -> io::Result<Vec<u8>> {
    address(socket, libc::getsockname)
}

/// The bytes of the `sockaddr` that it is connected to.
pub fn remote_address(socket: BorrowedFd) -> io::Result<Vec<u8>> {
    address(socket, libc::getpeername)
}

fn address(socket: BorrowedFd, query: Query) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0u8; size_of::<libc::sockaddr_storage>()];
    let mut length = bytes.len() as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes, and asks for no alignment.
    check(unsafe { query(socket.as_raw_fd(), bytes.as_mut_ptr().cast(), &mut length) }.into())?;
    bytes.truncate(length as usize);
    Ok(bytes)
}

/// The process that made the other end of a Unix socket. It is 0 for other families, which rustix cannot express.
pub fn peer_process(socket: BorrowedFd) -> io::Result<i32> {
    let (mut peer, mut length) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    let (fd, value) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the kernel writes at most `length` bytes, and any bytes make a `ucred`.
    check(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut length) }.into())?;
    Ok(peer.pid)
}

/// How much a TCP socket's peer has acknowledged, with a SYN and a FIN counted as a byte each.
pub fn bytes_acknowledged(socket: BorrowedFd) -> io::Result<u64> {
    // The start of `struct tcp_info`, as far as `tcpi_bytes_acked`.
    let mut words = [0u64; 16];
    let (fd, value, mut length) = (socket.as_raw_fd(), words.as_mut_ptr().cast(), size_of_val(&words) as u32);
    // SAFETY: the kernel writes at most `length` bytes.
    check(unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, value, &mut length) }.into())?;
    Ok(words[15])
}

/// Lets a socket take an address that its namespace does not have.
pub fn set_transparent(socket: BorrowedFd) -> io::Result<()> {
    // It is one flag for both families.
    set_option(socket, libc::SOL_IP, libc::IP_TRANSPARENT, &[1])
}

/// Has a socket use only the interface with this index.
pub fn bind_to_interface(socket: BorrowedFd, index: u32) -> io::Result<()> {
    set_option(socket, libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, &[index])
}

/// Has `bind` leave the choice of a port to `connect`, which can share one among connections to different places.
pub fn defer_port(socket: BorrowedFd) -> io::Result<()> {
    set_option(socket, libc::SOL_IP, libc::IP_BIND_ADDRESS_NO_PORT, &[1])
}

/// Has the kernel choose this port, if it is among those that it chooses from. 0 undoes that. Needs Linux 6.3.
pub fn prefer_port(socket: BorrowedFd, port: u16) -> io::Result<()> {
    const IP_LOCAL_PORT_RANGE: i32 = 51;
    set_option(socket, libc::SOL_IP, IP_LOCAL_PORT_RANGE, &[u32::from(port) << 16 | u32::from(port)])
}

pub(crate) fn set_option(socket: BorrowedFd, level: i32, name: i32, words: &[u32]) -> io::Result<()> {
    // SAFETY: the kernel only reads `words`, whose size it is given.
    let set =
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, words.as_ptr().cast(), size_of_val(words) as u32) };
    check(set.into()).map(drop)
}
