//! Running this program from a copy in memory that nobody can change.
//!
//! A script that begins `#!/proc/self/exe` has the kernel run the program that executes it. If that is a child of cordon's,
//! the script's author then holds cordon's own file on the host, and can change its mode.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, memfd_create};
use rustix::io::Errno;

use crate::tree::fd_path;

const OWN_PROGRAM: &str = "/proc/self/exe";
const SEALS: SealFlags = SealFlags::SEAL.union(SealFlags::SHRINK).union(SealFlags::GROW).union(SealFlags::WRITE);

static IS_SEALED: std::sync::OnceLock<bool> = std::sync::OnceLock::new();

/// The answer is kept, so a child gives that of its parent.
pub fn is_running_sealed() -> bool {
    let look =
        || File::open(OWN_PROGRAM).is_ok_and(|own| fcntl_get_seals(own).is_ok_and(|seals| seals.contains(SEALS)));
    *IS_SEALED.get_or_init(look)
}

/// Starts this program afresh from such a copy, with the same arguments.
pub fn run_again_sealed() -> io::Result<Infallible> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut copy = File::from(match memfd_create("cordon", flags | MemfdFlags::EXEC) {
        // Before Linux 6.3 there is no such flag, and each can be executed.
        Err(Errno::INVAL) => memfd_create("cordon", flags),
        made => made,
    }?);
    io::copy(&mut File::open(OWN_PROGRAM)?, &mut copy)?;
    fcntl_add_seals(&copy, SEALS)?;
    let mut arguments = std::env::args_os();
    Err(Command::new(fd_path(&copy)).arg0(arguments.next().unwrap_or_default()).args(arguments).exec())
}
