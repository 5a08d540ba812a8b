//! Sockets in another network namespace.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use cordon_base::OrLog;
use parking_lot::Mutex;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType};
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::scm_rights;

/// Makes sockets that belong to another network namespace.
///
/// A socket stays in the namespace where it was made, whoever holds it. But an ordinary user can enter a box's network
/// only by way of its user namespace, for good and with one thread. So a small child does that, and sends sockets back.
pub struct SocketMaker {
    channel: Mutex<OwnedFd>,
    child: Pid,
}

impl SocketMaker {
    /// Starts a child in the namespace `net`, or else a new one. That belongs to the user namespace `user`, or else the
    /// caller's.
    pub fn new(user: Option<BorrowedFd>, net: Option<BorrowedFd>) -> io::Result<Self> {
        let (ours, theirs) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        // SAFETY: the child makes only system calls, so it needs no lock that another thread may have held.
        let forked = unsafe { libc::fork() };
        if forked < 0 {
            return Err(io::Error::last_os_error());
        }
        let Some(child) = Pid::from_raw(forked) else {
            serve(theirs.as_fd(), enter(user, net, theirs.as_raw_fd()));
            // SAFETY: always sound. Never returning keeps the parent's destructors away from the closed descriptors.
            unsafe { libc::_exit(0) }
        };
        Ok(Self { channel: Mutex::new(ours), child })
    }

    /// A process in the namespace, through which /proc shows its sockets.
    pub fn pid(&self) -> Pid {
        self.child
    }

    /// Makes a blocking socket in the namespace.
    pub fn socket(&self, family: AddressFamily, kind: SocketType, protocol: Option<Protocol>) -> io::Result<OwnedFd> {
        let request = [family.as_raw().into(), kind.as_raw(), protocol.map_or(0, |it| it.as_raw().get())];
        let channel = self.channel.lock();
        retry_on_intr(|| net::send(&*channel, request.map(u32::to_ne_bytes).as_flattened(), SendFlags::NOSIGNAL))?;
        let mut errno = [0; 4];
        let reply = scm_rights::receive(&*channel, &mut errno)?;
        match reply.descriptors?.pop() {
            Some(socket) => Ok(socket),
            None if reply.length == 0 => Err(Errno::PIPE.into()),
            None => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno))),
        }
    }
}

impl Drop for SocketMaker {
    fn drop(&mut self) {
        if net::shutdown(self.channel.get_mut(), Shutdown::Both).or_log("end the maker of sockets").is_none() {
            return;
        }
        match retry_on_intr(|| waitpid(Some(self.child), WaitOptions::empty())) {
            // Something else in this process has reaped it.
            Err(Errno::CHILD) => {}
            other => {
                other.or_log("wait for the maker of sockets");
            }
        }
    }
}

fn enter(user: Option<BorrowedFd>, net: Option<BorrowedFd>, channel: RawFd) -> rustix::io::Result<()> {
    // A new session keeps it from the terminal's signals, so it ends when its channel closes and not before.
    rustix::process::setsid()?;
    let entered = user.map_or(Ok(()), |user| move_into_link_name_space(user, Some(LinkNameSpaceType::User)));
    let entered = entered.and_then(|()| match net {
        Some(net) => move_into_link_name_space(net, Some(LinkNameSpaceType::Network)),
        // SAFETY: the hazard of `unshare` is a descriptor table that other threads no longer share, and this keeps it.
        None => unsafe { unshare_unsafe(UnshareFlags::NEWNET) },
    });
    for (first, last) in [(0, channel - 1), (channel + 1, RawFd::MAX)].into_iter().filter(|(first, last)| first <= last)
    {
        // SAFETY: the owners of these descriptors are in frames that the child never returns to.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
    }
    entered
}

fn serve(channel: BorrowedFd, entered: rustix::io::Result<()>) {
    let mut request = [[0; 4]; 3];
    while let Ok((12, _)) = retry_on_intr(|| net::recv(channel, request.as_flattened_mut(), RecvFlags::empty())) {
        let [family, kind, protocol] = request.map(u32::from_ne_bytes);
        let (family, kind) = (AddressFamily::from_raw(family as u16), SocketType::from_raw(kind));
        let protocol = protocol.try_into().ok().map(Protocol::from_raw);
        let sent = match entered.and_then(|()| net::socket(family, kind, protocol)) {
            Ok(socket) => scm_rights::send(channel, &0_i32.to_ne_bytes(), &[socket.as_fd()]),
            Err(errno) => scm_rights::send(channel, &errno.raw_os_error().to_ne_bytes(), &[]),
        };
        if sent.is_err() {
            return;
        }
    }
}

/// Has `command` find its standard input at descriptor 3 as well, and inherit nothing above that.
pub fn stdin_as_descriptor_3(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes only system calls. It runs just before exec, so that what it displaces is used no more;
    // the pipe by which a failed exec is reported was made after standard input and so lies above 3.
    unsafe {
        command.pre_exec(|| {
            libc::syscall(libc::SYS_close_range, 3, RawFd::MAX, libc::CLOSE_RANGE_CLOEXEC);
            if libc::dup2(0, 3) < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
        })
    }
}
