//! Passing descriptors over a Unix socket.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};

/// The most descriptors that one message can carry.
pub const MAX_DESCRIPTORS: usize = 32;
const CONTROL_SIZE: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

/// Sends `bytes` with `descriptors`, and returns how many bytes went. A stream socket may take only some of the bytes;
/// the descriptors travel with the first, so there must be at least one.
///
/// It allocates nothing, so a forked child may call it. A closed peer gives `EPIPE`, and no signal.
pub fn send(socket: impl AsFd, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<usize> {
    if bytes.is_empty() {
        return Err(Errno::INVAL.into());
    }
    let mut space = [MaybeUninit::uninit(); CONTROL_SIZE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let fits = descriptors.len() <= MAX_DESCRIPTORS
        && (descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(descriptors)));
    if !fits {
        return Err(Errno::TOOMANYREFS.into());
    }
    Ok(retry_on_intr(|| sendmsg(&socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL))?)
}

/// What one [`receive`] took from a socket.
#[derive(Debug)]
pub struct Received {
    /// How many bytes came. It is 0 if the peer has closed its end.
    pub length: usize,
    /// The descriptors, which close on exec. It is `EMFILE` if the kernel dropped any for want of room. The bytes have
    /// been consumed even then, so the caller can read the rest of its message before it reports that.
    pub descriptors: io::Result<Vec<OwnedFd>>,
}

/// Reads into `buffer`, and takes the descriptors that came with those bytes.
pub fn receive(socket: impl AsFd, buffer: &mut [u8]) -> io::Result<Received> {
    let mut space = [MaybeUninit::uninit(); CONTROL_SIZE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let message = retry_on_intr(|| recvmsg(&socket, &mut [IoSliceMut::new(buffer)], &mut control, flags))?;
    let mut descriptors = Vec::new();
    for ancillary in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = ancillary {
            descriptors.extend(rights);
        }
    }
    let descriptors =
        if message.flags.contains(ReturnFlags::CTRUNC) { Err(Errno::MFILE.into()) } else { Ok(descriptors) };
    Ok(Received { length: message.bytes, descriptors })
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn descriptors_arrive_with_their_bytes_and_close_on_exec() {
        let (near, far) = UnixStream::pair().unwrap();
        let (mut reader, writer) = io::pipe().unwrap();
        assert_eq!(send(&near, b"ab", &[writer.as_fd(); MAX_DESCRIPTORS]).unwrap(), 2);
        drop((near, writer));

        let mut buffer = [0; 8];
        let received = receive(&far, &mut buffer).unwrap();
        assert_eq!(&buffer[..received.length], b"ab");
        for descriptor in received.descriptors.unwrap() {
            assert_eq!(rustix::io::fcntl_getfd(&descriptor), Ok(rustix::io::FdFlags::CLOEXEC));
            std::fs::File::from(descriptor).write_all(b"x").unwrap();
        }
        assert_eq!(reader.read_to_end(&mut Vec::new()).unwrap(), MAX_DESCRIPTORS);
        assert_eq!(receive(&far, &mut buffer).unwrap().length, 0);
    }

    #[test]
    fn a_message_that_would_lose_descriptors_is_refused() {
        let (near, far) = UnixStream::pair().unwrap();
        let errno = |sent: io::Result<usize>| sent.unwrap_err().raw_os_error();
        assert_eq!(errno(send(&near, b"a", &[far.as_fd(); MAX_DESCRIPTORS + 1])), Some(libc::ETOOMANYREFS));
        assert_eq!(errno(send(&near, b"", &[far.as_fd()])), Some(libc::EINVAL));
    }
}
