//! Control groups, of either version, wherever this user may make one.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use cordon_base::OrLog;
use cordon_sys::mount_table::{self, Mount};
use procfs_core::{FromRead, ProcessCGroups};
use rustix::fs::{Access, access};
use rustix::process::Pid;

/// The period over which CPU time is shared out, in microseconds.
const PERIOD: u64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Limit {
    Memory(u64),
    Cpus(f64),
    Pids(u32),
}

/// A group in which this user may make another that has some controller.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Parent {
    pub path: PathBuf,
    pub version: u8,
}

impl Limit {
    pub fn controller(self) -> &'static str {
        match self {
            Self::Memory(_) => "memory",
            Self::Cpus(_) => "cpu",
            Self::Pids(_) => "pids",
        }
    }

    /// The files to write and what to write there. All but the first may be missing from a kernel.
    fn settings(self, version: u8) -> Vec<(&'static str, String)> {
        let share = |cpus: f64| (cpus * PERIOD as f64) as u64;
        match (self, version) {
            (Self::Memory(bytes), 1) => {
                vec![("memory.limit_in_bytes", bytes.to_string()), ("memory.memsw.limit_in_bytes", bytes.to_string())]
            }
            (Self::Memory(bytes), _) => vec![("memory.max", bytes.to_string()), ("memory.swap.max", "0".into())],
            (Self::Cpus(cpus), 1) => vec![("cpu.cfs_quota_us", share(cpus).to_string())],
            (Self::Cpus(cpus), _) => vec![("cpu.max", format!("{} {PERIOD}", share(cpus)))],
            (Self::Pids(count), _) => vec![("pids.max", count.to_string())],
        }
    }

    pub fn set(self, group: &Path, version: u8) -> io::Result<()> {
        for (index, (file, value)) in self.settings(version).into_iter().enumerate() {
            if index == 0 || fs::exists(group.join(file))? {
                fs::write(group.join(file), value)?;
            }
        }
        Ok(())
    }

    /// How often the kernel has had to kill or refuse in order to keep `group` within this limit.
    pub fn breaches(self, group: &Path, version: u8) -> io::Result<u64> {
        match (self, version) {
            (Self::Memory(_), 1) => counter(&group.join("memory.oom_control"), "oom_kill"),
            (Self::Memory(_), _) => counter(&group.join("memory.events"), "oom_kill"),
            (Self::Pids(_), _) => counter(&group.join("pids.events"), "max"),
            (Self::Cpus(_), _) => Ok(0),
        }
    }
}

impl Parent {
    /// Looks for a place for `controller`, or for any cgroup v2 if that is `None`.
    pub fn find(controller: Option<&str>, mounts: &[Mount]) -> Option<Self> {
        // A kernel without cgroups has no such file.
        let memberships = ProcessCGroups::from_file("/proc/self/cgroup").ok()?;
        let is_ours = |group: &Path| {
            [group, &group.join("cgroup.procs")].iter().all(|path| access(*path, Access::WRITE_OK).is_ok())
        };
        let hands_down = |group: &Path| {
            let enabled = fs::read_to_string(group.join("cgroup.subtree_control")).unwrap_or_default();
            controller.is_none_or(|wanted| enabled.split_whitespace().any(|name| name == wanted))
        };
        let is_reachable = |mount: &&Mount| mount.file_system.starts_with("cgroup") && !mount.is_covered();
        candidates(&memberships, controller, &Vec::from_iter(mounts.iter().filter(is_reachable).cloned()))
            .into_iter()
            .find(|parent| is_ours(&parent.path) && (parent.version == 1 || hands_down(&parent.path)))
    }

    /// Makes the box's group here, unless it has been made for another controller.
    pub fn make_group(&self, name: &str) -> io::Result<PathBuf> {
        let group = self.path.join(format!("cordon-{name}-{}", std::process::id()));
        fs::create_dir_all(&group).map(|()| group)
    }
}

/// Where a group might go, given this process's `/proc/self/cgroup`: beneath its own group, so that the caller's
/// limits still hold. In v2 a group that has processes cannot hand controllers down. So there one that needs a controller
/// may also go beside its own, if that leaves no limit behind.
fn candidates(memberships: &ProcessCGroups, controller: Option<&str>, mounts: &[Mount]) -> Vec<Parent> {
    let names = |list: &str| controller.is_some_and(|wanted| list.split(',').any(|name| name == wanted));
    let mut found = Vec::new();
    for membership in memberships {
        let version = if membership.controllers.is_empty() { 2 } else { 1 };
        let has_controller = membership.controllers.iter().any(|name| names(name));
        let is_its_mount = |mount: &&Mount| match version {
            2 => mount.file_system == "cgroup2",
            _ => mount.file_system == "cgroup" && has_controller && names(&mount.file_system_options),
        };
        for mount in mounts.iter().filter(is_its_mount) {
            let Ok(own) = Path::new(&membership.pathname).strip_prefix(&mount.root) else { continue };
            let group = mount.at.join(own);
            let may_leave = version == 2 && controller.is_some() && sets_no_limit(&group).unwrap_or(false);
            let beside = own.parent().filter(|_| may_leave).map(|parent| mount.at.join(parent));
            found.extend([group].into_iter().chain(beside).map(|path| Parent { path, version }));
        }
    }
    found
}

/// Whether a cgroup v2 holds its processes to nothing that its parent does not.
fn sets_no_limit(group: &Path) -> io::Result<bool> {
    // Some files give no limit as the largest multiple of a page.
    let is_boundless = |word: &str| word == "max" || word.parse().is_ok_and(|number: u64| number >= 1 << 62);
    for entry in fs::read_dir(group)? {
        let path = entry?.path();
        let is_unset: &dyn Fn(&str) -> bool = match path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
        {
            "cpuset.cpus" | "cpuset.mems" => &str::is_empty,
            "cpu.idle" => &|line| line == "0",
            name if name.ends_with(".weight") => &|line| ["100", "default 100"].contains(&line),
            name if name.ends_with(".max") || name.ends_with(".high") => &|line| line.split(' ').any(is_boundless),
            _ => continue,
        };
        if !fs::read_to_string(&path)?.lines().all(is_unset) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Makes a cgroup v2 for the box of this `name`, if this user can have one.
pub fn make_for_freezing(name: &str) -> Option<PathBuf> {
    let mounts = mount_table::read().or_log("look for a cgroup")?;
    Parent::find(None, &mounts)?.make_group(name).or_log("make a cgroup")
}

/// Whether `group` is a cgroup v2, and so has a freezer that a kill gets through.
pub fn can_freeze(group: &Path) -> bool {
    group.join("cgroup.freeze").exists()
}

pub(crate) fn enter(group: &Path, process: Pid) -> io::Result<()> {
    fs::write(group.join("cgroup.procs"), process.as_raw_pid().to_string())
}

/// Asks the kernel to page out all that a cgroup v2 holds. False if it has no memory controller.
pub(crate) fn reclaim(group: &Path) -> bool {
    let Ok(all) = fs::read_to_string(group.join("memory.current")) else { return false };
    // It answers "try again" when it got less than all.
    fs::write(group.join("memory.reclaim"), all).err().is_none_or(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// The number after `key` in a file of such lines.
pub(crate) fn counter(file: &Path, key: &str) -> io::Result<u64> {
    let text = fs::read_to_string(file)?;
    let number = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok());
    number.ok_or_else(|| io::ErrorKind::InvalidData.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memberships(text: &str) -> ProcessCGroups {
        ProcessCGroups::from_read(text.as_bytes()).unwrap()
    }

    fn mount(at: &str, file_system: &str, options: &str) -> Mount {
        let (file_system, file_system_options) = (file_system.into(), options.into());
        Mount { root: "/".into(), at: at.into(), file_system, file_system_options, ..Mount::default() }
    }

    #[test]
    fn a_v2_group_goes_beside_the_callers_only_if_that_has_no_limit() {
        let top = tempfile::tempdir().unwrap();
        let (own, mounts) = (top.path().join("slice/scope"), [mount(top.path().to_str().unwrap(), "cgroup2", "rw")]);
        let places = |controller| {
            Vec::from_iter(
                candidates(&memberships("0::/slice/scope\n"), controller, &mounts).into_iter().map(|it| it.path),
            )
        };
        assert_eq!(places(Some("pids")), [&*own], "its limits cannot be read");
        fs::create_dir_all(&own).unwrap();
        let settings = [
            ("memory.max", "max\n", "62914560\n"),
            ("memory.high", "max\n", "4096\n"),
            ("memory.swap.max", "max\n", "0\n"),
            ("pids.max", "max\n", "50\n"),
            ("cpu.max", "max 100000\n", "50000 100000\n"),
            ("cpu.weight", "100\n", "10\n"),
            ("cpuset.cpus", "\n", "0\n"),
            ("io.max", "", "8:0 rbps=1000 wbps=max riops=max wiops=max\n"),
            ("hugetlb.2MB.max", "9223372036854771712\n", "0\n"),
        ];
        for (file, unlimited, limited) in settings {
            fs::write(own.join(file), limited).unwrap();
            assert_eq!(places(Some("pids")), [&*own], "{file}");
            fs::write(own.join(file), unlimited).unwrap();
            assert_eq!(places(Some("pids")), [own.clone(), top.path().join("slice")], "{file}");
        }
    }

    #[test]
    fn a_v1_group_goes_beneath_the_callers_in_its_own_hierarchy() {
        let mounts = [mount("/cg/cpuset", "cgroup", "rw,cpuset"), mount("/cg/cpu", "cgroup", "rw,cpu,cpuacct")];
        let found = candidates(&memberships("3:cpuset:/a\n2:cpu,cpuacct:/b\n"), Some("cpu"), &mounts);
        assert_eq!(found, [Parent { path: "/cg/cpu/b".into(), version: 1 }]);
    }
}
