//! Typed messages, with descriptors, between cordon's processes.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) const MAX_DESCRIPTORS: usize = 32;
/// Room for the largest command line and environment, spelt as JSON.
const MAX_LENGTH: usize = 64 << 20;

/// One end of a socket that sends `Out` and receives `In`.
pub(crate) struct Channel<Out, In> {
    socket: UnixStream,
    messages: PhantomData<fn(Out) -> In>,
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self { socket: socket.into().into(), messages: PhantomData }
    }

    /// One end, and the socket from which to make the other.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        UnixStream::pair().map(|(near, far)| (Self::new(near), far.into()))
    }

    /// Gives up on a peer that is stopped halfway through a message, which must not hold up everyone else.
    pub fn impatient(self) -> Self {
        let patience = Some(std::time::Duration::from_secs(10));
        let _ = self.socket.set_read_timeout(patience).and(self.socket.set_write_timeout(patience));
        self
    }

    pub fn send(&self, message: &Out) -> io::Result<()> {
        self.send_with(message, &[])
    }

    pub fn send_with(&self, message: &Out, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let frame = [&(body.len() as u32).to_ne_bytes(), &body[..]].concat();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(Errno::TOOMANYREFS.into());
        }
        let sent = retry_on_intr(|| sendmsg(&self.socket, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL))?;
        (&self.socket).write_all(&frame[sent..])
    }

    /// The next message, or `None` once the other end is gone.
    pub fn receive(&self) -> Option<In> {
        self.receive_with().map(|(message, _)| message)
    }

    pub fn receive_with(&self) -> Option<(In, Vec<OwnedFd>)> {
        let mut header = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC;
        let got =
            retry_on_intr(|| recvmsg(&self.socket, &mut [IoSliceMut::new(&mut header)], &mut control, flags)).ok()?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        (&self.socket).read_exact(&mut header[got.bytes..]).ok()?;
        let mut body = vec![0; Some(u32::from_ne_bytes(header) as usize).filter(|&length| length <= MAX_LENGTH)?];
        (&self.socket).read_exact(&mut body).ok()?;
        Some((serde_json::from_slice(&body).ok()?, descriptors))
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Waits until some of `sources` can be read or have hung up, or for `timeout`, and says which.
pub(crate) fn readable(sources: &[BorrowedFd], timeout: Option<std::time::Duration>) -> io::Result<Vec<bool>> {
    let mut waiting: Vec<_> = sources.iter().map(|source| PollFd::new(source, PollFlags::IN)).collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    retry_on_intr(|| poll(&mut waiting, timeout.as_ref()))?;
    Ok(waiting.iter().map(|source| !source.revents().is_empty()).collect())
}
