//! Noting the two ends of each socket, which no call's arguments give in full.

use std::os::fd::AsFd;

use cordon_abi::{LONGEST_ADDRESS, errno, failed, nr, other_end};
use cordon_log::schema::{Fact, FileKind, Socket};
use cordon_sys::socket::{local_address, peer_process, remote_address};
use cordon_tracee::Tid;
use rustix::net::SocketType;
use rustix::net::sockopt::socket_type;

use super::calls::Pending;
use super::descriptors::Open;
use super::step::Step;
use cordon_monitor::Result;

impl Step<'_, '_> {
    pub fn conclude_sockets(&mut self, call: &Pending, result: i64) -> Result<()> {
        let [fd, address, length, pair, ..] = call.args;
        let given = || self.space.memory.bytes(address, LONGEST_ADDRESS.min(u64::from(length as u32)));
        match call.number {
            nr::bind if !failed(result) => self.note(Fact::Address(given())),
            nr::connect => {
                // Until the connection is made, the kernel does not say to whom.
                let wanted = given();
                if failed(result) && result != errno::result(libc::EINPROGRESS) {
                    self.note(Fact::Address(wanted));
                } else if let Some(socket) = self.look_at(fd as u32)? {
                    self.note_ends(&socket, wanted);
                    self.teach(&socket, 0)?;
                }
            }
            nr::accept | nr::accept4 if !failed(result) => {
                self.look_at(result as u32)?.inspect(|socket| self.note_ends(socket, Vec::new()));
            }
            nr::socketpair if !failed(result) => {
                for fd in self.space.memory.bytes(pair, 8).as_chunks().0 {
                    self.look_at(u32::from_le_bytes(*fd))?.inspect(|socket| self.note_ends(socket, Vec::new()));
                }
            }
            _ => {
                // A socket may get its own address with its first datagram, and TCP Fast Open needs no `connect`.
                for socket in [&call.traffic.source, &call.traffic.sink].into_iter().flatten() {
                    if self.lacks_ends(socket) {
                        self.note_ends(socket, Vec::new());
                    }
                }
                if let Some(other) = other_end(call.number, &call.args, result, &self.space.memory) {
                    self.note(Fact::Address(self.space.memory.read(other)));
                }
            }
        }
        Ok(())
    }

    /// Whether this is a socket whose ends the stream has yet to note.
    pub fn lacks_ends(&self, open: &Open) -> bool {
        open.status.kind() == FileKind::Socket && self.space.descriptors.get(&open.fd).is_some_and(|it| !it.has_ends)
    }

    fn note_ends(&mut self, socket: &Open, wanted: Vec<u8>) {
        let (fd, peer) = (socket.file.as_fd(), Tid(peer_process(socket.file.as_fd()).unwrap_or(0)));
        let peer =
            if peer == self.task.process { Some(&*self.task) } else { self.run.tasks.get(&peer).map(|it| &**it) };
        self.event.note(Fact::Socket(Socket {
            number: socket.fd,
            is_stream: matches!(socket_type(fd), Ok(SocketType::STREAM | SocketType::SEQPACKET)),
            local: local_address(fd).unwrap_or_default(),
            remote: remote_address(fd).unwrap_or(wanted),
            peer: peer.map_or(0, |task| task.pid),
        }));
        self.space.descriptors.entry(socket.fd).or_default().has_ends = true;
    }
}
