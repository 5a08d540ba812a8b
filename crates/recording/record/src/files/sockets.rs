//! Logging the addresses of both ends of each socket, which no syscall's arguments give in full.

use std::os::fd::BorrowedFd;

use cordon_abi::agent::MONITOR_ARGS;
use cordon_abi::{LONGEST_ADDRESS, Memory as _, errno, failed, nr, other_end};
use cordon_log::schema::{Fact, Socket};
use cordon_monitor::Result;
use cordon_sys::socket::{local_address, peer_process, remote_address};
use cordon_tracee::Tid;
use rustix::net::SocketType;
use rustix::net::sockopt::socket_type;

use super::inspect::look_up;
use super::open_file::OpenFile;
use crate::current::Current;
use crate::ids::TaskIds;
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
                log_addresses(current, &socket, wanted, tasks)?;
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
            // An injected syscall would keep this one from being restarted, and a write to standard output is logged
            // even as its task is killed.
            let may_inject = !errno::restarts(result) && syscall.files.channel.is_none();
            // A socket may get its own address with its first datagram, and TCP Fast Open needs no `connect`.
            for socket in syscall.files.source.iter().chain(&syscall.files.sink) {
                if current.space.descriptors.lacks_addresses(socket) && (may_inject || socket.as_socket().is_some()) {
                    log_addresses(current, socket, Vec::new(), tasks)?;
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
        log_addresses(current, &socket, Vec::new(), tasks)?;
    }
    Ok(())
}

/// An address that the socket does not have is logged as empty, except that `wanted` stands in for the remote one.
fn log_addresses(current: &mut Current, socket: &OpenFile, wanted: Vec<u8>, tasks: &Tasks) -> Result<()> {
    let found = match socket.as_socket() {
        Some(fd) => describe(fd, current.task.ids, tasks),
        None => describe_in_task(current, socket.fd)?,
    };
    let remote = if found.remote.is_empty() { wanted } else { found.remote };
    current.note(Fact::Socket(Socket { number: socket.fd, remote, ..found }));
    current.space.descriptors.addresses_logged(socket.fd);
    Ok(())
}

fn describe(fd: BorrowedFd, own: TaskIds, tasks: &Tasks) -> Socket {
    let peer = Tid(peer_process(fd).unwrap_or(0));
    let peer = if peer == own.process { Some(own) } else { tasks.get(peer).map(|task| task.ids) };
    Socket {
        number: 0,
        is_stream: socket_type(fd).is_ok_and(is_stream),
        local: local_address(fd).unwrap_or_default(),
        remote: remote_address(fd).unwrap_or_default(),
        peer: peer.map_or(0, |ids| ids.inner_pid),
    }
}

/// Has the task ask about a socket that the recorder cannot borrow. Before Linux 6.9 that is so of every socket of a
/// process whose main thread has ended.
fn describe_in_task(current: &mut Current, fd: u32) -> Result<Socket> {
    const LENGTH: u64 = MONITOR_ARGS;
    const ANSWER: u64 = MONITOR_ARGS + 8;
    let mut ask = |number: u32, option: &[u64]| {
        current.space.memory.force(LENGTH, &LONGEST_ADDRESS.to_le_bytes())?;
        let result = current.try_inject(number, &[&[fd.into()], option, &[ANSWER, LENGTH]].concat())?;
        let length = if failed(result) { 0 } else { current.space.memory.number(LENGTH, 4).min(LONGEST_ADDRESS) };
        Result::Ok(current.space.memory.bytes(ANSWER, length))
    };
    let (local, remote) = (ask(nr::getsockname, &[])?, ask(nr::getpeername, &[])?);
    let mut first_int = |name: i32| {
        let value = ask(nr::getsockopt, &[libc::SOL_SOCKET as u64, name as u64])?;
        Result::Ok(value.first_chunk().map_or(0, |int| u32::from_le_bytes(*int)))
    };
    let (kind, peer) = (SocketType::from_raw(first_int(libc::SO_TYPE)?), first_int(libc::SO_PEERCRED)?);
    Ok(Socket { number: 0, is_stream: is_stream(kind), local, remote, peer })
}

fn is_stream(kind: SocketType) -> bool {
    matches!(kind, SocketType::STREAM | SocketType::SEQPACKET)
}
