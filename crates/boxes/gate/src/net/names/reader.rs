//! Following what a box sends on one connection, and keeping back each part that names a site until it is whole.

use std::collections::VecDeque;

use super::check::{Allows, Fault, WEB_PORTS};
use super::http::{self, Body};
use super::tls;

/// The longest head, line or ClientHello.
const MAX_PART: usize = 128 << 10;
/// What a PostgreSQL client sends before TLS, but for the last byte.
const POSTGRES_ASKS_TO_ENCRYPT: [u8; 7] = [0, 0, 0, 8, 4, 210, 22];

pub struct Reader {
    /// The part that is not whole yet.
    part: Vec<u8>,
    /// How much of that has been let go, while it may have been of a protocol that waits for an answer to it.
    early: usize,
    progress: Progress,
}

struct Progress {
    expected: Expected,
    /// How many bytes pass unread before that.
    unread: u64,
    /// How much of the part has been searched for its end.
    searched: usize,
    /// The content of the records that have been searched.
    hello: Vec<u8>,
    is_web: bool,
    asked_to_upgrade: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Expected {
    PartialMatch,
    Request,
    ChunkSize,
    ChunkEnd,
    Trailer,
    Hello,
    /// A server may ask for a second ClientHello, and take the name from that.
    Record,
    /// A protocol that names no site.
    Anything,
}

/// What has become of the bytes at hand.
enum Step {
    /// This many may go.
    Pass(usize),
    Hold,
    /// They may go, but are to be read again with those that follow.
    Undecided,
}

impl Reader {
    pub fn new(port: u16) -> Self {
        let (expected, is_web) = (Expected::PartialMatch, WEB_PORTS.contains(&port));
        let progress =
            Progress { expected, unread: 0, searched: 0, hello: Vec::new(), is_web, asked_to_upgrade: false };
        Self { part: Vec::new(), early: 0, progress }
    }

    /// How many bytes it keeps back.
    pub fn held(&self) -> usize {
        self.part.len() - self.early
    }

    /// Takes the stream's next bytes, and adds to `passed` all that may now go.
    pub fn read(&mut self, bytes: &[u8], passed: &mut VecDeque<u8>, allows: Allows) -> Result<(), Fault> {
        self.part.extend(bytes);
        let (mut done, mut free) = (0, self.early);
        while done < self.part.len() {
            match self.progress.step(&self.part[done..], allows)? {
                Step::Pass(length) => (done, self.progress.searched) = (done + length, 0),
                Step::Hold => break,
                Step::Undecided => {
                    free = self.part.len();
                    break;
                }
            }
        }
        let free = free.max(done);
        passed.extend(&self.part[self.early..free]);
        self.early = free - done;
        if done > 0 {
            self.part = self.part.split_off(done);
        }
        if self.part.len() > MAX_PART { Err(Fault::NoName) } else { Ok(()) }
    }

    /// Is shown each segment of the server's. Only the server's word ends HTTP, as for a WebSocket.
    pub fn hear(&mut self, reply: &[u8]) {
        let progress = &mut self.progress;
        if progress.asked_to_upgrade && progress.expected == Expected::Request && reply.starts_with(b"HTTP/1.1 101") {
            (progress.expected, progress.is_web, progress.searched) = (Expected::PartialMatch, false, 0);
        }
    }
}

impl Progress {
    fn step(&mut self, bytes: &[u8], allows: Allows) -> Result<Step, Fault> {
        if self.unread > 0 {
            let length = self.unread.min(bytes.len() as u64);
            self.unread -= length;
            return Ok(Step::Pass(length as usize));
        }
        match self.expected {
            Expected::Anything => Ok(Step::Pass(bytes.len())),
            Expected::PartialMatch | Expected::Request if bytes[0].is_ascii_whitespace() => Ok(Step::Pass(1)),
            Expected::PartialMatch => Ok(self.open(bytes)),
            Expected::Request => self.request(bytes, allows),
            Expected::ChunkSize | Expected::ChunkEnd | Expected::Trailer => self.chunk_line(bytes),
            Expected::Hello => self.hello(bytes, allows),
            Expected::Record => Ok(self.record(bytes)),
        }
    }

    fn then(&mut self, expected: Expected, length: usize) -> Step {
        self.expected = expected;
        Step::Pass(length)
    }

    /// Tells the protocol from its first bytes.
    fn open(&mut self, bytes: &[u8]) -> Step {
        let undecided = if self.is_web { Step::Hold } else { Step::Undecided };
        match bytes {
            [20..=23, 3, ..] | [tls::HANDSHAKE, _, _, _, _, tls::CLIENT_HELLO, ..] => self.then(Expected::Hello, 0),
            [20..=23, ..] if bytes.len() < 6 => undecided,
            // Some offer ssh on port 443. A web server hangs up on it.
            [b'S', b'S', b'H', b'-', b'1' | b'2', b'.', ..] if self.is_web => self.ssh(bytes),
            _ if b"SSH-2".starts_with(bytes) => undecided,
            _ if self.is_web => self.then(Expected::Request, 0),
            _ if POSTGRES_ASKS_TO_ENCRYPT.starts_with(bytes) => undecided,
            _ if bytes.starts_with(&POSTGRES_ASKS_TO_ENCRYPT) => Step::Pass(POSTGRES_ASKS_TO_ENCRYPT.len() + 1),
            _ => self.first_line(bytes),
        }
    }

    /// `SSH-2.0-x` is also a method that HTTP allows, so its line must not go on as a request.
    fn ssh(&mut self, bytes: &[u8]) -> Step {
        match self.first_line(bytes) {
            Step::Undecided => Step::Hold,
            decided => decided,
        }
    }

    fn first_line(&mut self, bytes: &[u8]) -> Step {
        const VERSION: &[u8] = b"HTTP/";
        let start = &bytes[..bytes.len().min(64)];
        let start = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let mut words = start.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let is_token = |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
        if !words.next().is_some_and(|method| method.iter().all(is_token)) {
            return self.then(Expected::Anything, 0);
        }
        let has_target =
            words.next().is_some_and(|it| [&b"/"[..], b"http:", b"https:"].iter().any(|to| it.starts_with(to)));
        let fresh = &bytes[self.searched.saturating_sub(VERSION.len())..];
        let line = fresh.split(|&byte| byte == b'\n').next().unwrap_or_default();
        self.searched = bytes.len();
        if has_target || line.windows(VERSION.len()).any(|word| word.eq_ignore_ascii_case(VERSION)) {
            self.then(Expected::Request, 0)
        } else if line.len() < fresh.len() || bytes.len() > MAX_PART {
            self.then(Expected::Anything, 0)
        } else {
            Step::Undecided
        }
    }

    fn request(&mut self, bytes: &[u8], allows: Allows) -> Result<Step, Fault> {
        let searched = std::mem::replace(&mut self.searched, bytes.len());
        let is_end = |&at: &usize| bytes[..at].ends_with(b"\n\r\n") || bytes[..at].ends_with(b"\n\n");
        let Some(end) = (searched + 1..=bytes.len()).find(is_end) else {
            // What is not HTTP at all is refused at once.
            return if searched == 0 { http::check_head(bytes, allows).map(|_| Step::Hold) } else { Ok(Step::Hold) };
        };
        let head = http::check_head(&bytes[..end], allows)?.ok_or(Fault::NoName)?;
        (self.is_web, self.asked_to_upgrade) = (true, head.asks_to_upgrade);
        match head.body {
            Body::Length(length) => self.unread = length,
            Body::Chunks => self.expected = Expected::ChunkSize,
            Body::Tunnel => self.expected = Expected::PartialMatch,
        }
        Ok(Step::Pass(end))
    }

    fn chunk_line(&mut self, bytes: &[u8]) -> Result<Step, Fault> {
        let searched = std::mem::replace(&mut self.searched, bytes.len());
        let Some(last) = (searched..bytes.len()).find(|&at| bytes[at] == b'\n') else { return Ok(Step::Hold) };
        let next = match (self.expected, &bytes[..=last]) {
            (Expected::ChunkSize, line) => {
                self.unread = http::chunk_size(line)?;
                if self.unread == 0 { Expected::Trailer } else { Expected::ChunkEnd }
            }
            (Expected::ChunkEnd, b"\r\n") => Expected::ChunkSize,
            (Expected::Trailer, b"\r\n") => Expected::Request,
            (Expected::Trailer, line) => http::check_trailer(line).map(|()| Expected::Trailer)?,
            _ => return Err(Fault::NoName),
        };
        Ok(self.then(next, last + 1))
    }

    fn hello(&mut self, bytes: &[u8], allows: Allows) -> Result<Step, Fault> {
        while let Some(record) =
            tls::record_length(&bytes[self.searched..]).and_then(|it| bytes[self.searched..].get(..it))
        {
            if record[0] != tls::HANDSHAKE {
                return Err(Fault::NoName);
            }
            self.hello.extend(&record[tls::RECORD_HEADER..]);
            self.searched += record.len();
            if tls::check_hello(&self.hello, allows)? {
                self.hello = Vec::new();
                return Ok(self.then(Expected::Record, self.searched));
            }
        }
        Ok(Step::Hold)
    }

    fn record(&mut self, bytes: &[u8]) -> Step {
        let Some(length) = tls::record_length(bytes) else { return Step::Hold };
        if bytes[0] == tls::HANDSHAKE {
            let Some(start) = bytes.get(tls::RECORD_HEADER..length.min(tls::RECORD_HEADER + 5)) else {
                return Step::Hold;
            };
            if tls::begins_hello(start) {
                return self.then(Expected::Hello, 0);
            }
        }
        self.unread = length as u64;
        Step::Pass(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n";
    const BAD: &str = "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n";

    /// Whether all of the stream passes. That must not depend on how it is cut.
    fn passes(port: u16, stream: impl AsRef<[u8]>) -> bool {
        let (stream, allows) = (stream.as_ref(), |name: &str| name == "a.test" || name.ends_with(".a.test"));
        let outcomes = [1, 2, 7, usize::MAX].map(|size| {
            let (mut reader, mut passed) = (Reader::new(port), VecDeque::new());
            let read = stream.chunks(size).try_for_each(|piece| reader.read(piece, &mut passed, &allows));
            read.is_ok() && passed == stream
        });
        assert_eq!(outcomes, [outcomes[0]; 4], "{}", stream.escape_ascii());
        outcomes[0]
    }

    fn hello(names: &[&str], record_size: usize) -> Vec<u8> {
        let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
        let extension = |name: &&str| [vec![0, 0], sized(&sized(&[vec![0], sized(name.as_bytes())].concat()))].concat();
        let extensions = Vec::from_iter(names.iter().flat_map(extension));
        let body = [&[3; 34][..], &[0, 0, 2, 0x13, 1, 1, 0], &sized(&extensions)].concat();
        let message = [vec![1, 0], sized(&body)].concat();
        message.chunks(record_size).flat_map(|piece| [vec![22, 3, 1], sized(piece)].concat()).collect()
    }

    #[test]
    fn every_request_must_name_an_allowed_site_in_one_way() {
        let post = |rest: &str| format!("POST http://A.test.:80/ HTTP/1.1\r\nhost: x.a.test:80\r\n{rest}");
        let sized = post(&format!("Content-Length: {}\r\n\r\n{BAD}", BAD.len()));
        let chunked =
            post(&format!("Transfer-Encoding: chunked\r\n\r\n{:x};a\r\n{BAD}\r\n0\r\nSum: 1\r\n\r\n", BAD.len()));
        let upgrade = post("Upgrade: websocket\r\n\r\n");
        let refused = [
            "GET / HTTP/1.0\r\n\r\n".into(),
            "GET /\r\n".into(),
            "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(),
            GOOD.replace("GET /", "GET http://b.test/"),
            GOOD.replace("GET /", "GET http://a.test@b.test/"),
            GOOD.replace("GET /", "CONNECT b.test:80"),
            GOOD.replace("a.test", "b.test:.a.test"),
            BAD.replace("GET", "\r\nSSH-2.0-x"),
            post("Host: b.test\r\n\r\n"),
            post("Host : b.test\r\n\r\n"),
            post(" b.test\r\n\r\n"),
            post("Content-Length: +0\r\n\r\n"),
            post("Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
            post("Transfer-Encoding: chunked\r\n\r\n0\n\r\n"),
        ];
        for port in [80, 8000] {
            for first in ["", GOOD, &sized, &chunked, &upgrade, "CONNECT a.test:80 HTTP/1.1\r\n\r\n"] {
                assert!(passes(port, [first, GOOD].concat()), "{first}");
                assert!(!passes(port, [first, BAD].concat()), "{first}");
            }
            refused.iter().for_each(|request| assert!(!passes(port, request), "{request}"));
        }
    }

    #[test]
    fn every_hello_must_name_an_allowed_site() {
        let (data, postgres) = (vec![20, 3, 3, 0, 1, 1, 23, 3, 3, 0, 2, 22, 22], vec![0, 0, 0, 8, 4, 210, 22, 47]);
        for (port, size) in [(443, 1), (443, 999), (8443, 3), (8443, 999)] {
            let good = [hello(&["a.test"], size), data.clone()].concat();
            assert!(passes(port, good.repeat(2)));
            for names in [&["b.test"][..], &[], &["a.test", "b.test"], &["b.test\0.a.test"]] {
                assert!(!passes(port, hello(names, size)), "{names:?}");
                assert!(!passes(port, [good.clone(), hello(names, size)].concat()), "{names:?}");
            }
        }
        assert!(passes(5432, [postgres.clone(), hello(&["a.test"], 999)].concat()));
        assert!(!passes(5432, [postgres, hello(&["b.test"], 999)].concat()));
    }

    #[test]
    fn protocols_with_no_name_pass_at_once_except_to_web_ports() {
        for opening in ["PING", "GET key\r\n", "EHLO me\r\n", "*1\r\n$4\r\n", "\0", "\x16", "\x10\x0c\0\x04MQTT"] {
            assert!(passes(7, opening) && !passes(443, opening), "{opening}");
        }
        assert!([22, 443].iter().all(|&port| passes(port, "SSH-2.0-OpenSSH_9.2p1 Debian\r\n\0\0\x05")));
    }
}
