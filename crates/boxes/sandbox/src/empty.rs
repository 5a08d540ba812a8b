//! A box with nothing in it but one program: no host file, no network, no terminal. Replay runs in one.

use std::fs;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;

use cordon_base::{Context, Diagnostic, Result};
use cordon_sys::exec::Exec;
use cordon_sys::process::Child;
use cordon_sys::signals::{Signal, SignalSet};
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_remount, unmount};
use rustix::process::{
    DumpableBehavior, Pid, chdir, pivot_root, set_dumpable_behavior, set_parent_process_death_signal, setsid,
};

use crate::Owner;
use crate::confine::Confinement;
use crate::userns::{fork_init, settle_in};

/// Its one process waits to execute the program. That process is the box's init, so the box ends with it, and it ends
/// with the thread that made it. It has no seccomp filter: that is left to its tracer.
#[derive(Debug)]
pub struct EmptyBox {
    init: Child,
    socket: UnixStream,
}

impl EmptyBox {
    /// `program` is the content of a static executable. This process must have only one thread.
    pub fn new(program: &[u8]) -> Result<Self> {
        let (mut socket, mut far) = UnixStream::pair().cannot("make a socket")?;
        let owner = Owner::current();
        let init = fork_init(&owner, &[far.as_raw_fd()], || {
            let failure = furnish(&owner, program, &far).err().map(|error| error.to_string()).unwrap_or_default();
            let told = far.write_all(failure.as_bytes()).and_then(|()| far.shutdown(Shutdown::Write));
            if failure.is_empty() && told.is_ok() && far.read_exact(&mut [0]).is_ok() {
                Exec::new(&[c"/replay".into()], &[]).map(|exec| exec.run());
            }
            1
        })?;
        drop(far);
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

fn furnish(owner: &Owner, program: &[u8], socket: &UnixStream) -> Result<()> {
    settle_in(owner, false)?;
    let sealed = MountFlags::NOSUID | MountFlags::NODEV;
    // Any folder that every system has will do, since the mount is private.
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
    Confinement { tracing: Some(crate::Tracing::EveryCall), needs: None, pinned: false }.apply(&["/".into()].into())?;
    set_dumpable_behavior(DumpableBehavior::Dumpable).cannot("let replay trace the empty box")
}
