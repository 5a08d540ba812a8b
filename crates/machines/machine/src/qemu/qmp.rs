//! QEMU's monitor protocol: one request at a time, each with a time limit.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};

const TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_LINE: u64 = 1 << 20;

pub struct Qmp {
    socket: BufReader<UnixStream>,
    /// As much of a message as had come when a read timed out.
    line: Vec<u8>,
    /// The id of the latest request. QEMU repeats it in the answer.
    latest: u64,
    /// Whether the guest has switched itself off, or a replay has come to the end of its log.
    pub has_shut_down: bool,
}

impl Qmp {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_read_timeout(Some(TIMEOUT))?;
        Ok(Self { socket: BufReader::new(socket), line: Vec::new(), latest: 0, has_shut_down: false })
    }

    pub fn send(&mut self, command: &str, arguments: Value) -> io::Result<()> {
        self.latest += 1;
        tracing::debug!(id = self.latest, "asking QEMU to {command}");
        let request = json!({"execute": command, "arguments": arguments, "id": self.latest});
        self.socket.get_mut().write_all(format!("{request}\n").as_bytes())
    }

    /// The answer to the latest request, or why it was refused. Late answers to earlier ones are skipped.
    pub fn answer(&mut self) -> io::Result<Result<Value, String>> {
        loop {
            let mut message = self.receive()?;
            // QEMU cannot name a request that it could not parse.
            if message.get("id").is_some_and(|id| *id != self.latest) {
                continue;
            }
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
        let room = LONGEST_LINE - self.line.len() as u64;
        self.socket.by_ref().take(room).read_until(b'\n', &mut self.line)?;
        let message: Value = serde_json::from_slice(&std::mem::take(&mut self.line))?;
        self.has_shut_down |= message["event"] == "SHUTDOWN";
        Ok(message)
    }
}

impl AsFd for Qmp {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_comes_too_late_is_not_taken_for_the_next_one() {
        let (ours, mut qemu) = UnixStream::pair().unwrap();
        let mut qmp = Qmp::new(ours).unwrap();
        qmp.socket.get_ref().set_read_timeout(Some(Duration::from_millis(10))).unwrap();
        qmp.send("slow", json!({})).unwrap();
        qemu.write_all(br#"{"return": "to the fi"#).unwrap();
        assert_eq!(qmp.answer().unwrap_err().kind(), io::ErrorKind::WouldBlock);

        qmp.send("quick", json!({})).unwrap();
        qemu.write_all(b"rst\", \"id\": 1}\n{\"event\": \"SHUTDOWN\"}\n").unwrap();
        qemu.write_all(b"{\"return\": \"to the second\", \"id\": 2}\n").unwrap();
        assert_eq!(qmp.answer().unwrap(), Ok(json!("to the second")));
        assert!(qmp.has_shut_down);
    }
}
