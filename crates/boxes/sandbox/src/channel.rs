//! Typed messages, with descriptors, between cordon's processes.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use cordon_base::OrLog;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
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
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC;
        let got = retry_on_intr(|| recvmsg(&self.socket, &mut [IoSliceMut::new(&mut header)], &mut control, flags))?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        (&self.socket).read_exact(&mut header[got.bytes..])?;
        let length = u32::from_ne_bytes(header) as usize;
        if length > MAX_LENGTH {
            return Err(invalid("the message is too long"));
        }
        let mut body = vec![0; length];
        (&self.socket).read_exact(&mut body)?;
        // The kernel drops the descriptors that do not fit in this process's table.
        if got.flags.contains(ReturnFlags::CTRUNC) {
            return Err(Errno::MFILE.into());
        }
        Ok((body, descriptors))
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
pub(crate) fn readable(sources: &[BorrowedFd], timeout: Option<std::time::Duration>) -> io::Result<Vec<bool>> {
    let mut waiting: Vec<_> = sources.iter().map(|source| PollFd::new(source, PollFlags::IN)).collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    retry_on_intr(|| poll(&mut waiting, timeout.as_ref()))?;
    Ok(waiting.iter().map(|source| !source.revents().is_empty()).collect())
}
