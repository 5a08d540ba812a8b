//! A box with nothing in it but one program: no host file, no network, no terminal. Replay runs in one.

use std::fs;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;

use cordon_base::{Context, Diagnostic, Result};
use cordon_sys::exec::Exec;
use cordon_sys::fork_server::Program;
use cordon_sys::process::Child;
use cordon_sys::signals::{Signal, SignalSet};
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_remount, unmount};
use rustix::process::{
    DumpableBehavior, Pid, chdir, pivot_root, set_dumpable_behavior, set_parent_process_death_signal, setsid,
};
use serde::{Deserialize, Serialize};

use crate::{Owner, drop_privilege, namespaces};

/// Its one process waits to execute the program. That process is the box's init, so the box ends with it, and it ends
/// with the thread that made it. It has no seccomp filter: that is left to its tracer.
#[derive(Debug)]
pub struct EmptyBox {
    init: Child,
    socket: UnixStream,
}

impl EmptyBox {
    /// `program` is the content of a static executable. This process must have one thread, or a fork server.
    pub fn new(program: &[u8]) -> Result<Self> {
        let (mut socket, far) = UnixStream::pair().cannot("make a socket")?;
        let owner = Owner::current();
        let init =
            namespaces::spawn_init(&owner, Init { owner: owner.clone(), program: program.into() }, vec![far.into()])?;
        let mut failure = String::new();
        socket.read_to_string(&mut failure).cannot("start an empty box")?;
        if failure.is_empty() { Ok(Self { init, socket }) } else { Err(Diagnostic::from_message(failure)) }
    }

    pub fn pid(&self) -> Pid {
        self.init.pid()
    }

    /// Lets the program start. Returns the other end of the socket that is its descriptors 0 to 2.
    pub fn release(mut self) -> Result<OwnedFd> {
        self.socket.write_all(&[0]).cannot("start an empty box")?;
        Ok(self.socket.into())
    }
}

#[derive(Serialize, Deserialize)]
struct Init {
    owner: Owner,
    program: Vec<u8>,
}

impl Program for Init {
    /// Writes why it has failed, if it has, shuts the socket down for writing, and waits for a byte.
    fn main(self, mut descriptors: Vec<OwnedFd>) -> u8 {
        let Some(mut socket) = descriptors.pop().map(UnixStream::from) else { return 1 };
        if let Err(error) = set_up(&self.owner, &self.program, &socket) {
            return write!(socket, "{error}").map_or(2, |()| 1);
        }
        let is_released = socket.shutdown(Shutdown::Write).and_then(|()| socket.read_exact(&mut [0])).is_ok();
        if let Some(exec) = Exec::new(&[c"/replay".into()], &[]).filter(|_| is_released) {
            exec.run();
        }
        1
    }
}

fn set_up(owner: &Owner, program: &[u8], socket: &UnixStream) -> Result<()> {
    namespaces::set_up(owner, false, None)?;
    let sealed = MountFlags::NOSUID | MountFlags::NODEV;
    // Any directory that every system has will do, since the mount is private.
    mount("empty", "/proc", "tmpfs", sealed, None).and_then(|()| chdir("/proc")).cannot("mount an empty root")?;
    let file = fs::File::options().write(true).create_new(true).mode(0o555).open("replay");
    file.and_then(|mut file| file.write_all(program)).cannot("put the program in the empty box")?;
    pivot_root(".", ".")
        .and_then(|()| unmount(".", UnmountFlags::DETACH))
        .and_then(|()| mount_remount("/", sealed | MountFlags::RDONLY, ""))
        .cannot("enter the empty root")?;

    use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
    let detached = dup2_stdin(socket).and(dup2_stdout(socket)).and(dup2_stderr(socket)).and(setsid());
    detached.and(set_parent_process_death_signal(Some(Signal::KILL))).cannot("detach the empty box")?;
    // So that its children are reaped as they end.
    SignalSet::of(&[Signal::CHILD]).ignore_only();
    drop_privilege(Some(&["/".into()].into()))?;
    set_dumpable_behavior(DumpableBehavior::Dumpable).cannot("let replay trace the empty box")
}
