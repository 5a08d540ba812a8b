//! New file systems for the namespaces that a box with `--nested` has made.
//!
//! The kernel would let such a namespace mount the cgroups that the box shares with its caller, and for root, a `/proc`
//! through which the host's settings can be written. A filter cannot read which kind a `mount` asks for. So each that would
//! make a file system goes to the mounter, a process outside the box, which makes only the harmless kinds.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use cordon_base::os_text;
use cordon_sys::channel::Channel;
use cordon_sys::fork_server::{self, Program};
use cordon_sys::process::fork;
use parking_lot::Mutex;
use rustix::fs::{CWD, Mode, OFlags, open};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::process::{DumpableBehavior, Gid, Uid, chroot, fchdir, set_dumpable_behavior};
use rustix::thread::{self, CapabilitySet, UnshareFlags};
use serde::{Deserialize, Serialize};

use super::mount_api::{INERT, attach, new_mount};
use super::own::seal_proc;

/// What a thread has given to `mount`.
#[derive(Serialize, Deserialize)]
pub(crate) struct MountRequest {
    pub thread: i32,
    #[serde(with = "os_text")]
    pub target: PathBuf,
    #[serde(with = "os_text")]
    pub kind: OsString,
    pub flags: u64,
    #[serde(with = "os_text")]
    pub options: OsString,
}

/// The supervisor's end of its channel to the mounter, which answers each request with an errno or 0.
pub struct Mounter(Mutex<Channel<MountRequest, i32>>);

impl Mounter {
    /// This process must have one thread, or a fork server. The mounter ends once this is dropped.
    pub fn start(owns_host_files: bool) -> io::Result<Self> {
        let (channel, far) = Channel::pair()?;
        fork_server::spawn(UnshareFlags::empty(), Serve { owns_host_files }, vec![far])?;
        Ok(Self(Mutex::new(channel)))
    }

    /// Returns the syscall's result.
    pub(crate) fn mount(&self, request: &MountRequest) -> i64 {
        let channel = self.0.lock();
        -i64::from(channel.send(request).ok().and_then(|()| channel.receive()).unwrap_or(libc::EIO))
    }
}

#[derive(Serialize, Deserialize)]
struct Serve {
    owns_host_files: bool,
}

impl Program for Serve {
    fn main(self, mut descriptors: Vec<OwnedFd>) -> u8 {
        let Some(channel) = descriptors.pop().map(Channel::<i32, MountRequest>::new) else { return 1 };
        if cordon_sys::process::leave_caller().is_err() {
            return 1;
        }
        while let Some(request) = channel.receive() {
            let made = in_child(&[], || carry_out(&request, self.owns_host_files));
            if channel.send(&made.map_or_else(|error| errno_of(&error), |()| 0)).is_err() {
                break;
            }
        }
        0
    }
}

fn errno_of(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(libc::EINVAL)
}

/// Does `work` in a child, which has only the descriptors in `keep`.
fn in_child(keep: &[BorrowedFd], work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let keep = Vec::from_iter(keep.iter().map(AsRawFd::as_raw_fd));
    let child = fork(UnshareFlags::empty(), &keep, || work().map_or_else(|error| errno_of(&error) as u8, |()| 0))?;
    match child.wait()?.exit_status() {
        Some(0) => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno.unwrap_or(libc::EIO))),
    }
}

/// Makes the mount as the thread would, and with no more power than that has.
fn carry_out(request: &MountRequest, owns_host_files: bool) -> io::Result<()> {
    let of_thread = PathBuf::from(format!("/proc/{}", request.thread));
    let namespace = |name: &str| File::open(of_thread.join("ns").join(name));
    let [user, mounts, ipc, pids] = [namespace("user")?, namespace("mnt")?, namespace("ipc")?, namespace("pid")?];
    let [root, directory] = [place(&of_thread.join("root"))?, place(&of_thread.join("cwd"))?];
    let by_descriptor = request.target.strip_prefix("/proc/self/fd").ok().filter(|rest| rest.iter().count() == 1);
    let by_descriptor = by_descriptor.map(|number| place(&of_thread.join("fd").join(number))).transpose()?;

    enter(&user)?;
    take_on_ids(&fs::read_to_string(of_thread.join("status"))?)?;
    // The kernel makes file systems only for the owner of the caller's mount namespace. It makes a `/proc` only beside one
    // that is not covered, such as the host's in this copy of its mounts.
    cordon_sys::setup::unshare_mounts()?;
    let options = request.options.to_str().ok_or(Errno::INVAL)?.split(',').filter(|option| !option.is_empty());
    let (options, attributes) = (Vec::from_iter(options), attributes(request.flags));
    let mount = match request.kind.to_str() {
        Some(kind @ ("tmpfs" | "devpts")) => new_mount(kind, &options, attributes)?,
        Some("mqueue") => enter(&ipc).and_then(|()| Ok(new_mount("mqueue", &options, attributes)?))?,
        Some("proc") => sealed_proc(&pids, attributes, owns_host_files)?,
        _ => return Err(Errno::PERM.into()),
    };

    enter(&mounts)?;
    fchdir(root)?;
    chroot(".")?;
    fchdir(directory)?;
    let target = by_descriptor.map_or_else(|| place(&request.target), Ok)?;
    let both_empty = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(mount, "", target, "", both_empty)?)
}

fn place(path: &Path) -> io::Result<OwnedFd> {
    Ok(open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

fn enter(namespace: &File) -> io::Result<()> {
    Ok(thread::move_into_link_name_space(namespace.as_fd(), None)?)
}

/// Takes the owner and group with which a thread makes files. Fails unless its `status` says that it may mount.
fn take_on_ids(status: &str) -> io::Result<()> {
    let last = |name| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next_back());
    let capabilities = last("CapEff:").and_then(|bits| u64::from_str_radix(bits, 16).ok()).unwrap_or(0);
    if !CapabilitySet::from_bits_retain(capabilities).contains(CapabilitySet::SYS_ADMIN) {
        return Err(Errno::PERM.into());
    }
    let [uid, gid] = ["Uid:", "Gid:"].map(|name| last(name).and_then(|id| id.parse().ok()).ok_or(Errno::INVAL));
    let (uid, gid, sets) = (Uid::from_raw(uid?), Gid::from_raw(gid?), thread::capabilities(None)?);
    thread::set_keep_capabilities(true)?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    thread::set_capabilities(None, sets)?;
    // The box has every capability in this namespace, and must not look into a process that has the host's files.
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

fn attributes(flags: u64) -> MountAttrFlags {
    let pairs = [
        (libc::MS_RDONLY, MountAttrFlags::MOUNT_ATTR_RDONLY),
        (libc::MS_NOSUID, MountAttrFlags::MOUNT_ATTR_NOSUID),
        (libc::MS_NODEV, MountAttrFlags::MOUNT_ATTR_NODEV),
        (libc::MS_NOEXEC, MountAttrFlags::MOUNT_ATTR_NOEXEC),
    ];
    pairs.into_iter().filter(|(flag, _)| flags & flag != 0).map(|(_, attribute)| attribute).collect()
}

/// A `/proc` of the namespace `pids`, with the covers that the box's own has, and not yet mounted anywhere.
fn sealed_proc(pids: &File, attributes: MountAttrFlags, owns_host_files: bool) -> io::Result<OwnedFd> {
    // It shows the namespace of the process that makes it, and only a child can be put in another.
    enter(pids)?;
    let (near, far) = Channel::<(), ()>::pair()?;
    in_child(&[far.as_fd()], || {
        let proc = new_mount("proc", &[], attributes | INERT)?;
        attach(&proc, place("/".as_ref())?, "proc".as_ref())?;
        seal_proc(&proc, &place("/dev".as_ref())?, owns_host_files)?;
        // The kernel locks the mounts that it copies for a less privileged namespace, so that none can be taken off.
        cordon_sys::setup::unshare_user_and_mounts()?;
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
        Channel::<(), ()>::new(far.try_clone()?).send_with(&(), &[open_tree(CWD, "/proc", flags)?.as_fd()])
    })?;
    near.receive_with().and_then(|(_, mut descriptors)| descriptors.pop()).ok_or(Errno::IO.into())
}
