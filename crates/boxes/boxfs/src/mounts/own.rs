//! The directories that are the box's own and not the host's: `/dev`, `/proc`, `/run` and `/sys`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use cordon_base::{Context, Diagnostic, Result};
use cordon_confine::Owner;
use rustix::fs::{CWD, FileType, Mode, OFlags, makedev, mkdirat, mknodat, openat, symlinkat};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;
use serde::{Deserialize, Serialize};

use super::mount_api::{INERT, attach, bind, new_mount, relative};
use cordon_sys::tree::fd_path;

pub(super) const OWN_DIRECTORIES: [&str; 4] = ["/dev", "/proc", "/run", "/sys"];

/// The host's, although it lies in one of those.
pub(super) const MEDIA: &str = "/run/media";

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

/// Whether the absolute `path` is in a directory of which a box has its own, and never sees the host's.
pub fn is_own_directory(path: &Path) -> bool {
    OWN_DIRECTORIES.iter().any(|own| path.starts_with(own)) && !path.starts_with(MEDIA)
}

/// What the box's own directories depend on.
#[derive(Serialize, Deserialize)]
pub struct OwnMounts {
    /// The box's name, which `/run/cordon/box` shows.
    pub name: String,
    pub owner: Owner,
    /// Whether the owner is uid 0 in the box.
    pub as_root: bool,
    /// Whether the network namespace is the box's alone, so that its settings are cordon's to choose.
    pub has_own_network: bool,
}

impl OwnMounts {
    /// Mounts them all in the directory `root`, and returns each with its name.
    pub(super) fn mount_in(&self, root: BorrowedFd) -> Result<Vec<(&'static str, OwnedFd)>> {
        for own in OWN_DIRECTORIES {
            match mkdirat(root, relative(Path::new(own)), Mode::RWXU) {
                Err(Errno::EXIST) => {}
                made => made.cannot(format_args!("set up {own}"))?,
            }
        }
        // To the kernel, uid 0 owns the host's devices and `/proc` files even when it has no capability.
        let owns_host_files = self.owner.uid == 0;
        let dev = mount_dev(root, owns_host_files).cannot("set up /dev")?;
        let run = self.mount_run(root).cannot("set up /run")?;
        let proc = mount(root, "proc", "proc", &[], INERT | MountAttrFlags::MOUNT_ATTR_NOEXEC).map_err(|error| {
            Diagnostic::new(
                format_args!("cannot mount /proc: {error}"),
                "the kernel refuses while parts of the host's /proc are covered, as they are in most containers: \
             with Docker, add --security-opt systempaths=unconfined",
            )
        })?;
        if self.has_own_network {
            open_ports_to_all(&proc).cannot("set up /proc")?;
        }
        seal_proc(&proc, &dev, owns_host_files).cannot("set up /proc")?;
        // Refused in a container that covers parts of its own. Few programs miss it.
        let sys = mount(root, "sys", "sysfs", &[], SEALED).ok();
        if let Some(sys) = sys.as_ref().filter(|_| owns_host_files) {
            cover_hardware(sys).cannot("set up /sys")?;
        }
        Ok([("dev", dev), ("run", run), ("proc", proc)].into_iter().chain(sys.map(|sys| ("sys", sys))).collect())
    }

    fn mount_run(&self, root: BorrowedFd) -> io::Result<OwnedFd> {
        let run = mount(root, "run", "tmpfs", &["mode=755"], INERT)?;
        let runtime = format!("user/{}", self.owner.uid);
        for (name, mode) in [("cordon", 0o755), ("lock", 0o1777), ("user", 0o755), (&runtime, 0o700)] {
            mkdirat(&run, name, Mode::from_raw_mode(mode))?;
        }
        if self.as_root && self.owner.uid != 0 {
            symlinkat(self.owner.uid.to_string(), &run, "user/0")?;
        }
        symlinkat("/dev/shm", &run, "shm")?;
        writeln!(create(&run, "cordon/box")?, "{}", self.name)?;
        Ok(run)
    }
}

/// Through these directories, uid 0 can read firmware and map the memory of devices.
fn cover_hardware(sys: &OwnedFd) -> io::Result<()> {
    let mut directories = vec!["firmware".to_owned()];
    for entry in fs::read_dir(format!("{}/devices", fd_path(sys)))? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if ["pci", "platform", "LNXSYSTM"].iter().any(|bus| name.starts_with(bus)) {
            directories.push(format!("devices/{name}"));
        }
    }
    directories.iter().try_for_each(|directory| mount(sys, directory, "tmpfs", &["mode=555"], SEALED).map(drop))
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

/// Lets any user of the box listen on low ports, and ping.
fn open_ports_to_all(proc: &OwnedFd) -> io::Result<()> {
    let top = std::path::PathBuf::from(fd_path(proc));
    fs::write(top.join("sys/net/ipv4/ip_unprivileged_port_start"), "0")?;
    let gid = rustix::process::getgid().as_raw();
    fs::write(top.join("sys/net/ipv4/ping_group_range"), format!("{gid} {gid}"))
}

pub(super) fn seal_proc(proc: &OwnedFd, dev: &OwnedFd, owns_host_files: bool) -> io::Result<()> {
    let top = std::path::PathBuf::from(fd_path(proc));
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
