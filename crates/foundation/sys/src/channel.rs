//! Typed messages, with descriptors, between cordon's processes.

use std::io::{self, ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use cordon_base::OrLog;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::scm_rights;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Room for the largest command line and environment, spelt as JSON.
const MAX_LENGTH: usize = 64 << 20;

/// One end of a socket that sends `Out` and receives `In`.
pub struct Channel<Out, In> {
    socket: UnixStream,
    messages: PhantomData<fn(Out) -> In>,
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self { socket: socket.into().into(), messages: PhantomData }
    }

    /// Returns one end, and the socket from which to make the other.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        UnixStream::pair().map(|(near, far)| (Self::new(near), far.into()))
    }

    /// The same socket, for a conversation that goes on with other messages.
    pub fn cast<O: Serialize, I: DeserializeOwned>(self) -> Channel<O, I> {
        Channel::new(self.socket)
    }

    /// Makes a send or a receive fail if the peer stalls, so that one stopped peer cannot hold up all the others.
    pub fn with_timeout(self) -> io::Result<Self> {
        self.socket.set_read_timeout(Some(TIMEOUT))?;
        self.socket.set_write_timeout(Some(TIMEOUT))?;
        Ok(self)
    }

    /// As [`Self::with_timeout`], for a peer that may have nothing to say for any length of time.
    pub fn with_send_timeout(self) -> io::Result<Self> {
        self.socket.set_write_timeout(Some(TIMEOUT))?;
        Ok(self)
    }

    pub fn send(&self, message: &Out) -> io::Result<()> {
        self.send_with(message, &[])
    }

    pub fn send_with(&self, message: &Out, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let frame = [&(body.len() as u32).to_ne_bytes(), &body[..]].concat();
        let sent = scm_rights::send(&self.socket, &frame, descriptors)?;
        (&self.socket).write_all(&frame[sent..])
    }

    /// Ends the conversation in both directions, so that each end sees a hang-up.
    pub fn hang_up(&self) -> io::Result<()> {
        self.socket.shutdown(std::net::Shutdown::Both)
    }

    /// The next message, or `None` if none will come: the other end is gone, or the channel has failed, which is logged.
    /// A caller must never take that for success.
    pub fn receive(&self) -> Option<In> {
        self.receive_with().map(|(message, _)| message)
    }

    /// As [`Self::receive`], with the descriptors that came with the message.
    pub fn receive_with(&self) -> Option<(In, Vec<OwnedFd>)> {
        self.try_receive().or_log(format_args!("receive a {}", std::any::type_name::<In>()))?
    }

    /// The next message and its descriptors. `None` is proof that the other end has closed its socket.
    pub fn try_receive(&self) -> io::Result<Option<(In, Vec<OwnedFd>)>> {
        let (body, descriptors) = match self.read_frame() {
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                return Ok(None);
            }
            frame => frame?,
        };
        // The parser's own error would quote the message, which may hold a credential.
        let message = serde_json::from_slice(&body).map_err(|_| invalid("the message is of an unknown kind"))?;
        Ok(Some((message, descriptors)))
    }

    fn read_frame(&self) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
        let mut header = [0; 4];
        let received = scm_rights::receive(&self.socket, &mut header)?;
        (&self.socket).read_exact(&mut header[received.length..])?;
        let length = u32::from_ne_bytes(header) as usize;
        if length > MAX_LENGTH {
            return Err(invalid("the message is too long"));
        }
        let mut body = vec![0; length];
        (&self.socket).read_exact(&mut body)?;
        Ok((body, received.descriptors?))
    }
}

fn invalid(cause: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Waits until some of `sources` can be read or have hung up, or for `timeout`, and says which.
pub fn readable(sources: &[BorrowedFd], timeout: Option<Duration>) -> io::Result<Vec<bool>> {
    let mut waiting: Vec<_> = sources.iter().map(|source| PollFd::new(source, PollFlags::IN)).collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    retry_on_intr(|| poll(&mut waiting, timeout.as_ref()))?;
    Ok(waiting.iter().map(|source| !source.revents().is_empty()).collect())
}
