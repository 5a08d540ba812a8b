//! Masking the frames that a WebSocket server sends (RFC 6455, 5.2). Each keeps its header and its length.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::mask::{Masker, Spellings};

const FINAL: u8 = 0x80;
/// Any of these means an extension, such as compression.
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const MAX_CONTROL: u8 = 125;
/// How many frames may wait behind what could be the start of a key.
const MAX_WAITING: usize = 1 << 16;

/// Carries a WebSocket until the server's side has ended.
pub async fn relay(
    client: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
    spellings: &Arc<Spellings>,
) -> io::Result<()> {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_server, mut to_server) = tokio::io::split(server);
    let outward = async {
        tokio::io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await?;
        std::future::pending().await
    };
    let inward = async {
        let (mut frames, mut buffer) = (Frames::new(spellings), vec![0; 16 << 10]);
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            to_client.write_all(&frames.push(&buffer[..length])?).await?;
            to_client.flush().await?;
        }
        to_client.shutdown().await
    };
    tokio::select! {
        failed = outward => failed,
        ended = inward => ended,
    }
}

struct Frames {
    spellings: Arc<Spellings>,
    masker: Masker,
    /// What has come of the next header or, for a control frame, of the whole frame.
    head: Vec<u8>,
    /// How much has yet to come of the current frame's data.
    left: u64,
    ends_message: bool,
    /// The frames that have not left in full: what is unsent of each one's head, and how much data it is owed.
    waiting: VecDeque<(Vec<u8>, u64)>,
}

impl Frames {
    fn new(spellings: &Arc<Spellings>) -> Self {
        let (spellings, masker) = (Arc::clone(spellings), Masker::new(spellings));
        Self { spellings, masker, head: Vec::new(), left: 0, ends_message: false, waiting: VecDeque::new() }
    }

    /// Takes the server's next bytes, and returns what may be passed on.
    fn push(&mut self, mut bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut passed = Vec::new();
        while let Some((&first, rest)) = bytes.split_first() {
            let mut data = Vec::new();
            if self.left == 0 {
                bytes = rest;
                self.read_head(first)?;
            } else {
                let piece;
                (piece, bytes) = bytes.split_at(self.left.min(bytes.len() as u64) as usize);
                self.left -= piece.len() as u64;
                data = self.masker.push(piece);
            }
            if self.left == 0 && std::mem::take(&mut self.ends_message) {
                data.extend(self.masker.flush());
            }
            self.deal_out(&data, &mut passed);
        }
        Ok(passed)
    }

    fn read_head(&mut self, byte: u8) -> io::Result<()> {
        self.head.push(byte);
        let &[kind, size, ref rest @ ..] = &self.head[..] else { return Ok(()) };
        let is_control = kind & CONTROL != 0;
        // A size beyond 127 has the bit of a masked frame, which only a client may send.
        if kind & RESERVED != 0 || size > if is_control { MAX_CONTROL } else { 127 } || self.waiting.len() > MAX_WAITING
        {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a WebSocket frame cannot be searched for keys"));
        }
        match (size, rest.len()) {
            (_, length) if is_control => {
                if length == usize::from(size) {
                    self.waiting.push_back(([&[kind, size], &self.spellings.masked(rest)[..]].concat(), 0));
                    self.head.clear();
                }
                return Ok(());
            }
            (126, 2) | (127, 8) => self.left = rest.iter().fold(0, |length, &byte| length << 8 | u64::from(byte)),
            (126.., _) => return Ok(()),
            _ => self.left = size.into(),
        }
        self.ends_message = kind & FINAL != 0;
        self.waiting.push_back((std::mem::take(&mut self.head), self.left));
        Ok(())
    }

    /// Gives masked `data` to the frames that wait for it.
    fn deal_out(&mut self, mut data: &[u8], passed: &mut Vec<u8>) {
        while let Some((head, owed)) = self.waiting.front_mut() {
            let share;
            (share, data) = data.split_at((*owed).min(data.len() as u64) as usize);
            passed.append(head);
            passed.extend(share);
            *owed -= share.len() as u64;
            if *owed > 0 {
                return;
            }
            self.waiting.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mask::tests::{KEY, spellings};

    fn frame(kind: u8, data: &str) -> Vec<u8> {
        let size = match data.len() {
            length @ ..126 => vec![length as u8],
            length @ ..0x10000 => [&[126][..], &(length as u16).to_be_bytes()].concat(),
            length => [&[127][..], &length.to_be_bytes()].concat(),
        };
        [&[kind], &size[..], data.as_bytes()].concat()
    }

    #[test]
    fn frames_keep_their_shape_and_lose_the_key() {
        let conversation = |key: &str| {
            let (start, rest) = key.split_at(20);
            let [medium, long] = [200, 70_000].map(|length| format!("{}{key}", " ".repeat(length)));
            let frames = [(0x01, start), (0x89, key), (0x00, ""), (0x80, rest), (0x82, &medium), (0x81, &long)];
            [frames.map(|(kind, data)| frame(kind, data)).concat(), frame(0x81, "sk-live"), frame(0x88, "")].concat()
        };
        for size in [777, 1 << 20] {
            let (sent, mut frames) = (conversation(KEY), Frames::new(&spellings()));
            let passed = Vec::from_iter(sent.chunks(size).flat_map(|piece| frames.push(piece).unwrap()));
            assert!(passed == conversation(&"*".repeat(KEY.len())), "{size}");
        }
    }

    #[test]
    fn a_compressed_or_masked_frame_is_not_passed_on() {
        for bytes in [[0xc1, 1, b'x'], [0x81, 0x81, 0]] {
            assert!(Frames::new(&spellings()).push(&bytes).is_err());
        }
    }
}
