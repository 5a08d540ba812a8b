//! Logging the addresses of both ends of each socket, which no syscall's arguments give in full.

use cordon_abi::{LONGEST_ADDRESS, errno, failed, nr, other_end};
use cordon_log::schema::{Fact, Socket};
use cordon_monitor::Result;
use cordon_sys::socket::{local_address, peer_process, remote_address};
use cordon_tracee::Tid;
use rustix::net::SocketType;
use rustix::net::sockopt::socket_type;

use super::inspect::look_up;
use super::open_file::OpenFile;
use crate::current::Current;
use crate::syscall::Syscall;
use crate::tasks::Tasks;

/// Logs what a syscall that has ended shows of sockets. Returns the one that it has connected, if any, which the agent
/// may be granted from here on.
pub fn finish(current: &mut Current, syscall: &Syscall, result: i64, tasks: &Tasks) -> Result<Option<OpenFile>> {
    let [fd, address, length, pair, ..] = syscall.args;
    let given = || current.space.memory.bytes(address, LONGEST_ADDRESS.min(u64::from(length as u32)));
    match syscall.number {
        nr::bind if !failed(result) => current.note(Fact::Address(given())),
        nr::connect => {
            // Until the connection is made, the kernel does not say to whom.
            let wanted = given();
            if failed(result) && result != errno::result(libc::EINPROGRESS) {
                current.note(Fact::Address(wanted));
            } else if let Some(socket) = look_up(current, fd as u32)? {
                log_addresses(current, &socket, wanted, tasks);
                return Ok(Some(socket));
            }
        }
        nr::accept | nr::accept4 if !failed(result) => log_new_socket(current, result as u32, tasks)?,
        nr::socketpair if !failed(result) => {
            for fd in current.space.memory.bytes(pair, 8).as_chunks().0 {
                log_new_socket(current, u32::from_le_bytes(*fd), tasks)?;
            }
        }
        _ => {
            // A socket may get its own address with its first datagram, and TCP Fast Open needs no `connect`.
            for socket in syscall.files.source.iter().chain(&syscall.files.sink) {
                if current.space.descriptors.lacks_addresses(socket) {
                    log_addresses(current, socket, Vec::new(), tasks);
                }
            }
            if let Some(other) = other_end(syscall.number, &syscall.args, result, &current.space.memory) {
                current.note(Fact::Address(current.space.memory.read(other)));
            }
        }
    }
    Ok(None)
}

fn log_new_socket(current: &mut Current, fd: u32, tasks: &Tasks) -> Result<()> {
    if let Some(socket) = look_up(current, fd)? {
        log_addresses(current, &socket, Vec::new(), tasks);
    }
    Ok(())
}

/// An address that the socket does not have is logged as empty, except that `wanted` stands in for the remote one.
fn log_addresses(current: &mut Current, socket: &OpenFile, wanted: Vec<u8>, tasks: &Tasks) {
    let (fd, own) = (socket.as_fd(), current.task.ids);
    let peer = Tid(peer_process(fd).unwrap_or(0));
    let peer = if peer == own.process { Some(own) } else { tasks.get(peer).map(|task| task.ids) };
    current.note(Fact::Socket(Socket {
        number: socket.fd,
        is_stream: matches!(socket_type(fd), Ok(SocketType::STREAM | SocketType::SEQPACKET)),
        local: local_address(fd).unwrap_or_default(),
        remote: remote_address(fd).unwrap_or(wanted),
        peer: peer.map_or(0, |ids| ids.inner_pid),
    }));
    current.space.descriptors.addresses_logged(socket.fd);
}
