//! The folders that are the box's own and not the host's: `/dev`, `/proc`, `/run` and `/sys`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use cordon_base::{Context, Diagnostic, Result};
use rustix::fs::{CWD, FileType, Mode, OFlags, makedev, mkdirat, mknodat, openat, symlinkat};
use rustix::mount::MountAttrFlags;

use super::apply::{INERT, attach, bind, new_mount};
use crate::StoredBox;
use crate::tree::fd_path;

pub(super) const OWN_FOLDERS: [&str; 4] = ["/dev", "/proc", "/run", "/sys"];

/// The devices that reach no hardware and no other process: name, major and minor number.
const DEVICES: [(&str, u32, u32); 6] =
    [("null", 1, 3), ("zero", 1, 5), ("full", 1, 7), ("random", 1, 8), ("urandom", 1, 9), ("tty", 5, 0)];

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// Files in `/proc` that show the host's keys, memory or processes.
const PROC_SECRETS: &[&str] =
    &["kcore", "key-users", "keys", "kmsg", "kpagecgroup", "kpagecount", "kpageflags", "sched_debug", "timer_list"];

const SEALED: MountAttrFlags = INERT.union(MountAttrFlags::MOUNT_ATTR_NOEXEC).union(MountAttrFlags::MOUNT_ATTR_RDONLY);

/// Whether the absolute `path` is in a folder of which a box has its own, and never sees the host's.
pub fn is_own_folder(path: &Path) -> bool {
    OWN_FOLDERS.iter().any(|own| path.starts_with(own))
}

/// Mounts them all in the empty folder `root`, and returns each with its name, to be moved into the box.
pub(super) fn mount_all(root: BorrowedFd, stored: &StoredBox) -> Result<Vec<(&'static str, OwnedFd)>> {
    for own in OWN_FOLDERS {
        mkdirat(root, super::relative(Path::new(own)), Mode::RWXU).cannot(format_args!("set up {own}"))?;
    }
    // To the kernel, uid 0 owns the host's devices and `/proc` files even when it has no capability.
    let owns_host_files = stored.owner().uid == 0;
    let dev = mount_dev(root, owns_host_files).cannot("set up /dev")?;
    let run = mount_run(root, stored).cannot("set up /run")?;
    let proc = mount(root, "proc", "proc", &[], INERT | MountAttrFlags::MOUNT_ATTR_NOEXEC).map_err(|error| {
        Diagnostic::new(
            format_args!("cannot mount /proc: {error}"),
            "the kernel refuses while parts of the host's /proc are covered, as they are in most containers: \
             with Docker, add --security-opt systempaths=unconfined",
        )
    })?;
    seal_proc(&proc, &dev, owns_host_files).cannot("set up /proc")?;
    // Refused in a container that covers parts of its own. Few programs miss it.
    let sys = mount(root, "sys", "sysfs", &[], SEALED).ok();
    sys.iter().filter(|_| owns_host_files).try_for_each(cover_hardware).cannot("set up /sys")?;
    Ok([("dev", dev), ("run", run), ("proc", proc)].into_iter().chain(sys.map(|sys| ("sys", sys))).collect())
}

/// Through these folders, uid 0 can read firmware and map the memory of devices.
fn cover_hardware(sys: &OwnedFd) -> io::Result<()> {
    let mut folders = vec!["firmware".to_owned()];
    for entry in fs::read_dir(format!("{}/devices", fd_path(sys)))? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if ["pci", "platform", "LNXSYSTM"].iter().any(|bus| name.starts_with(bus)) {
            folders.push(format!("devices/{name}"));
        }
    }
    folders.iter().try_for_each(|folder| mount(sys, folder, "tmpfs", &["mode=555"], SEALED).map(drop))
}

fn mount(parent: impl AsFd, at: &str, kind: &str, options: &[&str], attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let mount = new_mount(kind, options, attributes)?;
    attach(&mount, parent, Path::new(at))?;
    Ok(mount)
}

fn create(parent: impl AsFd, name: &str) -> io::Result<File> {
    Ok(openat(parent, name, OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC, Mode::from_raw_mode(0o644))?.into())
}

fn mount_dev(root: BorrowedFd, owns_host_files: bool) -> io::Result<OwnedFd> {
    let no_setuid = MountAttrFlags::MOUNT_ATTR_NOSUID;
    let dev = mount(root, "dev", "tmpfs", &["mode=755", "size=1m"], no_setuid)?;
    for (name, major, minor) in DEVICES {
        if mknodat(&dev, name, FileType::CharacterDevice, Mode::from_raw_mode(0o666), makedev(major, minor)).is_err() {
            // A device on a read-only mount can be written, but its mode cannot be changed.
            let attributes = if owns_host_files { no_setuid | MountAttrFlags::MOUNT_ATTR_RDONLY } else { no_setuid };
            create(&dev, name)?;
            attach(&bind(CWD, &Path::new("/dev").join(name), attributes)?, &dev, Path::new(name))?;
        }
    }
    for (name, target) in DEVICE_LINKS {
        symlinkat(target, &dev, name)?;
    }
    for name in ["pts", "shm", "mqueue"] {
        mkdirat(&dev, name, Mode::from_raw_mode(0o755))?;
    }
    mount(&dev, "pts", "devpts", &["ptmxmode=666", "mode=620", "max=256"], no_setuid)?;
    mount(&dev, "shm", "tmpfs", &["mode=1777"], INERT)?;
    // Message queues work without it, and a kernel may have none.
    let _ = mount(&dev, "mqueue", "mqueue", &[], INERT);
    Ok(dev)
}

fn mount_run(root: BorrowedFd, stored: &StoredBox) -> io::Result<OwnedFd> {
    let run = mount(root, "run", "tmpfs", &["mode=755"], INERT)?;
    let runtime = format!("user/{}", stored.owner().uid);
    for (name, mode) in [("cordon", 0o755), ("lock", 0o1777), ("user", 0o755), (&runtime, 0o700)] {
        mkdirat(&run, name, Mode::from_raw_mode(mode))?;
    }
    if stored.options().root && stored.owner().uid != 0 {
        symlinkat(stored.owner().uid.to_string(), &run, "user/0")?;
    }
    symlinkat("/dev/shm", &run, "shm")?;
    writeln!(create(&run, "cordon/box")?, "{}", stored.name())?;
    Ok(run)
}

fn seal_proc(proc: &OwnedFd, dev: &OwnedFd, owns_host_files: bool) -> io::Result<()> {
    let top = std::path::PathBuf::from(fd_path(proc));
    fs::write(top.join("sys/net/ipv4/ip_unprivileged_port_start"), "0")?;
    let gid = rustix::process::getgid().as_raw();
    fs::write(top.join("sys/net/ipv4/ping_group_range"), format!("{gid} {gid}"))?;

    let mut names = BTreeSet::new();
    for name in PROC_SECRETS.iter().chain(&["sys", "pressure"]) {
        names.extend(fs::exists(top.join(name))?.then(|| OsString::from(name)));
    }
    if owns_host_files {
        // Even a chmod of /proc/cpuinfo would show on the host.
        for entry in fs::read_dir(&top)? {
            let entry = entry?;
            let is_process = entry.file_name().as_encoded_bytes().first().is_some_and(u8::is_ascii_digit);
            names.extend((!is_process && !entry.file_type()?.is_symlink()).then(|| entry.file_name()));
        }
    }
    for name in names {
        let cover = match PROC_SECRETS.iter().any(|secret| name == *secret) {
            true => bind(dev.as_fd(), Path::new("null"), MountAttrFlags::MOUNT_ATTR_RDONLY)?,
            false => bind(proc.as_fd(), Path::new(&name), SEALED)?,
        };
        attach(&cover, proc, Path::new(&name))?;
    }
    Ok(())
}
