//! Forking on behalf of a process that has threads.
//!
//! A copy of a process with several threads may find any lock held for ever, so [`fork`] refuses to make one. A process
//! that must fork later calls [`start`] while it still has one thread. That leaves a small single-threaded copy of it,
//! the fork server, which does the forking for [`spawn`] from then on.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::OnceLock;

use cordon_base::status::OWN_ERROR;
use parking_lot::Mutex;
use rustix::process::Pid;
use rustix::thread::UnshareFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::channel::Channel;
use crate::process::{Child, fork, fork_sibling, leave_caller, trim_heap};

/// What a new process is to do. The value must hold all that the process needs, since it may be a copy of the fork
/// server and not of the caller.
pub trait Program: Serialize + DeserializeOwned {
    /// Runs in the new process, which has one thread, descriptors 0-2 and `descriptors`. Returns its exit status.
    fn main(self, descriptors: Vec<OwnedFd>) -> u8;
}

/// Decodes a program and runs it.
type Entry = fn(&str, Vec<OwnedFd>) -> u8;

#[derive(Serialize, Deserialize)]
struct Request {
    /// The address of an [`Entry`].
    entry: usize,
    namespaces: u32,
    program: String,
}

/// The new process's id, or an errno.
type Reply = Result<i32, i32>;

static SERVER: OnceLock<Mutex<Channel<Request, Reply>>> = OnceLock::new();

/// Starts the fork server, which ends with this process. This process must have one thread, and must make no
/// [`fork`] afterwards whose child calls [`spawn`].
pub fn start() -> io::Result<()> {
    let (channel, far) = Channel::pair()?;
    fork(UnshareFlags::empty(), &[far.as_raw_fd()], || serve(&Channel::new(far)).map_or(OWN_ERROR, |()| 0))?;
    SERVER.set(Mutex::new(channel)).map_err(|_| io::Error::other("there is a fork server already"))
}

/// Runs `program` in a new child of this process, in new `namespaces`.
///
/// With a fork server, any thread may call this, and the child's parent is the thread that called [`start`]. Without
/// one, this process must have one thread.
pub fn spawn<P: Program>(namespaces: UnshareFlags, program: P, descriptors: Vec<OwnedFd>) -> io::Result<Child> {
    let Some(server) = SERVER.get() else {
        return fork(namespaces, &numbers(&descriptors), || program.main(descriptors));
    };
    let entry: Entry = |json, descriptors| serde_json::from_str::<P>(json).map_or(OWN_ERROR, |it| it.main(descriptors));
    let request =
        Request { entry: entry as usize, namespaces: namespaces.bits(), program: serde_json::to_string(&program)? };
    let server = server.lock();
    server.send_with(&request, &Vec::from_iter(descriptors.iter().map(AsFd::as_fd)))?;
    let (reply, _) = server.try_receive()?.ok_or_else(|| io::Error::other("the fork server has been killed"))?;
    let pid = reply.map_err(io::Error::from_raw_os_error)?;
    Child::new(Pid::from_raw(pid).ok_or(io::ErrorKind::InvalidData)?)
}

fn serve(channel: &Channel<Reply, Request>) -> io::Result<()> {
    leave_caller()?;
    trim_heap();
    while let Some((request, descriptors)) = channel.try_receive()? {
        // SAFETY: only `spawn` writes to the channel, in the process of which this one is a copy. Code is at the same
        // addresses in both.
        let entry = unsafe { std::mem::transmute::<usize, Entry>(request.entry) };
        let namespaces = UnshareFlags::from_bits_retain(request.namespaces);
        let forked = fork_sibling(namespaces, &numbers(&descriptors), || entry(&request.program, descriptors));
        channel.send(&forked.map(Pid::as_raw_pid).map_err(|error| error.raw_os_error().unwrap_or(libc::EIO)))?;
    }
    Ok(())
}

fn numbers(descriptors: &[OwnedFd]) -> Vec<RawFd> {
    descriptors.iter().map(AsRawFd::as_raw_fd).collect()
}
