//! QEMU's monitor protocol: one request at a time, each with a time limit.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_LINE: u64 = 1 << 20;

pub struct Qmp {
    socket: BufReader<UnixStream>,
    /// Whether the guest has switched itself off, or a replay has come to the end of its log.
    pub has_shut_down: bool,
}

impl Qmp {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { socket: BufReader::new(socket), has_shut_down: false })
    }

    pub fn send(&mut self, command: &str, arguments: Value) -> io::Result<()> {
        self.socket.get_mut().write_all(format!("{}\n", json!({"execute": command, "arguments": arguments})).as_bytes())
    }

    /// The answer to the oldest request, or why it was refused.
    pub fn answer(&mut self) -> io::Result<Result<Value, String>> {
        loop {
            let mut message = self.receive()?;
            if let Some(answer) = message.get_mut("return") {
                return Ok(Ok(answer.take()));
            } else if let Some(refusal) = message["error"]["desc"].as_str() {
                return Ok(Err(refusal.into()));
            }
        }
    }

    /// Takes in the events that have come, without a word to QEMU.
    pub fn catch_up(&mut self) -> io::Result<()> {
        let now = Timespec::default();
        while !self.socket.buffer().is_empty() || poll(&mut [PollFd::new(self, PollFlags::IN)], Some(&now))? > 0 {
            self.receive()?;
        }
        Ok(())
    }

    fn receive(&mut self) -> io::Result<Value> {
        let mut line = Vec::new();
        self.socket.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        let message: Value = serde_json::from_slice(&line)?;
        self.has_shut_down |= message["event"] == "SHUTDOWN";
        Ok(message)
    }
}

impl AsFd for Qmp {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().as_fd()
    }
}
