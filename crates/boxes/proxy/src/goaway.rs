//! Noticing that an HTTP/2 server takes no more requests (RFC 9113, 6.8).
//!
//! hyper tells of that only by failing the next request, which not every client sends again. A server says it before
//! its last reply, so that a client can go elsewhere in time, and the box must hear it as early.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};
use tokio::sync::Notify;

const GOAWAY: u8 = 7;

/// Passes on what a server sends, and tells `going_away` of a GOAWAY in it.
pub struct GoAwayWatch<R> {
    server: R,
    going_away: Arc<Notify>,
    /// What has come of the next frame's header, and what has yet to come of the last frame.
    header: Vec<u8>,
    left: usize,
}

impl<R> GoAwayWatch<R> {
    pub fn new(server: R, going_away: Arc<Notify>) -> Self {
        Self { server, going_away, header: Vec::new(), left: 0 }
    }

    fn follow(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = self.left.min(bytes.len());
            self.left -= skipped;
            let Some((&next, rest)) = bytes[skipped..].split_first() else { return };
            self.header.push(next);
            bytes = rest;
            if let [high, middle, low, kind, _, _, _, _, _] = self.header[..] {
                self.left = u32::from_be_bytes([0, high, middle, low]) as usize;
                self.header.clear();
                if kind == GOAWAY {
                    self.going_away.notify_one();
                }
            }
        }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for GoAwayWatch<R> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.server).poll_read(context, buffer))?;
        self.follow(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}
