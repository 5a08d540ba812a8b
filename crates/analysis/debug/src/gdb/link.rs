//! The socket to gdb. If that breaks, gdb has left, which the next read finds out.

use std::convert::Infallible;
use std::fs::File;
use std::io::{BufReader, Bytes, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use gdbstub::conn::Connection;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::Position;

pub struct Link {
    socket: Arc<File>,
    incoming: Bytes<BufReader<Arc<File>>>,
    outgoing: Vec<u8>,
}

impl Link {
    pub fn new(socket: OwnedFd) -> Self {
        let socket = Arc::new(File::from(socket));
        Self { incoming: BufReader::new(Arc::clone(&socket)).bytes(), socket, outgoing: Vec::new() }
    }

    pub fn next_byte(&mut self) -> Option<u8> {
        let Ok(()) = self.flush();
        self.incoming.next()?.ok()
    }

    /// Says whether gdb has sent anything. During a move, that can only be an interrupt.
    pub fn doorbell(&self) -> impl FnMut(&Position) -> bool + use<> {
        let socket = Arc::clone(&self.socket);
        move |_| {
            poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
        }
    }
}

impl Connection for Link {
    type Error = Infallible;

    fn write(&mut self, byte: u8) -> Result<(), Infallible> {
        self.outgoing.push(byte);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        let _ = self.socket.write_all(&self.outgoing);
        self.outgoing.clear();
        Ok(())
    }
}
