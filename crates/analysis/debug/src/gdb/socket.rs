//! The socket to gdb. If that breaks, gdb has left, which the next read finds out.

use std::convert::Infallible;
use std::fs::File;
use std::io::{BufReader, Bytes, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use cordon_base::OrLog;
use gdbstub::conn::Connection;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::timeline::Position;

pub struct Socket {
    socket: Arc<File>,
    incoming: Bytes<BufReader<Arc<File>>>,
    outgoing: Vec<u8>,
}

impl Socket {
    pub fn new(socket: OwnedFd) -> Self {
        let socket = Arc::new(File::from(socket));
        Self { incoming: BufReader::new(Arc::clone(&socket)).bytes(), socket, outgoing: Vec::new() }
    }

    /// `None` once gdb has left.
    pub fn next_byte(&mut self) -> Option<u8> {
        let Ok(()) = self.flush();
        self.incoming.next()?.or_log("read from gdb")
    }

    /// Says whether gdb has sent anything. During a move, that can only be an interrupt.
    pub fn interrupt_check(&self) -> impl FnMut(&Position) -> bool + use<> {
        let socket = Arc::clone(&self.socket);
        move |_| {
            poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
        }
    }
}

impl Connection for Socket {
    type Error = Infallible;

    fn write(&mut self, byte: u8) -> Result<(), Infallible> {
        self.outgoing.push(byte);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        self.socket.write_all(&self.outgoing).or_log("write to gdb");
        self.outgoing.clear();
        Ok(())
    }
}
