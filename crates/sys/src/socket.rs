//! Asking about a socket of any family.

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
