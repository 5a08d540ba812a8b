//! The thread that answers the notifications of the recorder's filter.
//!
//! Whatever it cannot vouch for fails with ENOSYS, and the agent then brings that syscall to the recorder. So no
//! failure here loses anything but speed.

use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use cordon_abi::agent::{is_plain_mode, notified};
use cordon_abi::{Args, Name, PAGE, errno, names, nr, permissions_set};
use cordon_monitor::Result;
use cordon_sys::seccomp::{Notification, Notifier};
use cordon_tracee::{Doing, Memory, Tid, procfs, take_deferred};
use parking_lot::Mutex;
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, open, openat2, statat};
use rustix::io::Errno;

use super::board::{Board, Change, NewName, Notice};
use crate::files::open_file::OpenFile;

/// Starts the thread, which ends with the last task that is under the filter.
pub fn start(notifier: OwnedFd, board: Arc<Mutex<Board>>) -> Result<()> {
    let serve = move || {
        Notifier::new(notifier)
            .serve(|call| post(call, &mut board.lock()).is_none().then_some(errno::result(errno::ENOSYS)));
    };
    Ok(std::thread::Builder::new().name("listener".into()).spawn(serve).map(drop).doing("start a thread")?)
}

/// Posts a notice of the syscall, if that may go on.
fn post(call: &Notification, board: &mut Board) -> Option<()> {
    let (tid, number, args) = (Tid(call.thread?.as_raw_pid()), call.number as u32, call.args);
    if !board.is_open_to(tid) || notified(number, &args) != Some(args) {
        return None;
    }
    let change = match names(number, &args).next() {
        Some(name) => creation(tid, name, board),
        None => mode_change(tid, number, &args),
    };
    take_deferred().ok()?;
    board.post(tid, Notice { number, args, change: change? });
    Some(())
}

/// The name must be free, in a directory that only the box can change, and lie beneath where its path starts, with no link on the way.
fn creation(tid: Tid, Name { directory, address }: Name, board: &mut Board) -> Option<Change> {
    let path = Memory::of(tid).string(address, PAGE as usize);
    let start = path.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
    let origin = match directory {
        _ if path.starts_with(b"/") => "root".into(),
        Some(fd) => format!("fd/{fd}"),
        None => "cwd".into(),
    };
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut directory = open(procfs::path(tid, &origin), flags, Mode::empty()).ok()?;
    if let way @ [_, ..] = path[..start].strip_prefix(b"/").unwrap_or(&path[..start]) {
        directory =
            openat2(directory, way, flags, Mode::empty(), ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS).ok()?;
    }
    let new = NewName { directory: OpenFile::new(!0, directory.into()).ok()?, path, start };
    // A reservation ends only after its file has been made, so it must be looked for first.
    let is_free = !new.name().is_empty()
        && new.directory.keeps_content().ok()?
        && !board.is_reserved(&new)
        && matches!(statat(new.directory.as_fd(), new.name(), AtFlags::SYMLINK_NOFOLLOW), Err(Errno::NOENT));
    is_free.then(|| Change::Creation(Arc::new(new)))
}

/// The descriptor must be open for writing, which means that its file is already the box's own.
fn mode_change(tid: Tid, number: u32, args: &Args) -> Option<Change> {
    let (fd, list) = (args[0] as u32, permissions_set(number, args, &Memory::of(tid)));
    // The link's mode is that of the descriptor.
    let is_writable = procfs::path(tid, &format!("fd/{fd}")).symlink_metadata().ok()?.permissions().mode() & 0o200 != 0;
    if !is_writable || number == nr::fsetxattr && !list.is_some_and(is_plain_mode) {
        return None;
    }
    let file = OpenFile::by_descriptor(tid, fd).ok()?.filter(|file| file.status.is_regular())?;
    Some(Change::Mode { file, list })
}
