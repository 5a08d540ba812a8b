//! The host's mount table.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

/// File systems that show the kernel's state, or mount others when touched. They look empty in a box.
const PSEUDO: &[&str] = &[
    "autofs",
    "binder",
    "binfmt_misc",
    "bpf",
    "cgroup",
    "cgroup2",
    "configfs",
    "debugfs",
    "devpts",
    "devtmpfs",
    "efivarfs",
    "fusectl",
    "hugetlbfs",
    "mqueue",
    "nfsd",
    "nsfs",
    "proc",
    "pstore",
    "rpc_pipefs",
    "securityfs",
    "selinuxfs",
    "sysfs",
    "tracefs",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mount {
    pub id: u64,
    pub device: String,
    /// The directory of the file system that is mounted, which is not `/` for a bind mount.
    pub root: PathBuf,
    pub at: PathBuf,
    pub noexec: bool,
    pub file_system: String,
    pub file_system_options: String,
}

impl Mount {
    pub fn is_pseudo(&self) -> bool {
        PSEUDO.contains(&self.file_system.as_str())
    }

    /// Whether another mount lies over this one or over a directory above it.
    pub fn is_covered(&self) -> bool {
        let flags = AtFlags::NO_AUTOMOUNT | AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_DONT_SYNC;
        statx(CWD, &self.at, flags, StatxFlags::MNT_ID).is_ok_and(|found| found.stx_mnt_id != self.id)
    }
}

/// Lists the mounts of this process, including those that are [covered](Mount::is_covered).
///
/// Every start of a box reads the table, and a mount point may be any bytes, so this does not use `procfs-core`.
pub fn read() -> Result<Vec<Mount>> {
    // The file has no size, and each read of it starts a search.
    let mut text = Vec::with_capacity(16 << 10);
    File::open("/proc/self/mountinfo")
        .and_then(|mut file| file.read_to_end(&mut text))
        .cannot("read the mount table in /proc")?;
    Ok(text.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<Mount> {
    let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
    let text = |field| String::from_utf8_lossy(field).into_owned();
    let [id, _parent, device, root, at, options, .., b"-", file_system, _source, own_options] = fields[..] else {
        return None;
    };
    Some(Mount {
        id: text(id).parse().ok()?,
        device: text(device),
        root: unescape(root),
        at: unescape(at),
        noexec: text(options).split(',').any(|option| option == "noexec"),
        file_system: text(file_system),
        file_system_options: text(own_options),
    })
}

/// The kernel writes a space, tab, newline or backslash in a path as a backslash and three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    loop {
        let (byte, rest) = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(bytes).into(),
        };
        bytes.push(byte);
        field = rest;
    }
}

/// The mount that `path` is on.
pub fn holding<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    mounts.iter().filter(|mount| path.starts_with(&mount.at)).max_by_key(|mount| mount.at.as_os_str().len())
}

/// Every other place where bind mounts show one of `paths`, or a part of it.
pub fn other_names<'a>(mounts: &[Mount], paths: impl Iterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    let is_bound = |mount: &Mount| mounts.iter().any(|other| other.device == mount.device && other.id != mount.id);
    let bound = Vec::from_iter(mounts.iter().filter(|mount| is_bound(mount)));
    let paths = paths.filter(|path| bound.iter().any(|mount| path.starts_with(&mount.at)));
    paths.flat_map(|path| aliases(mounts, path).into_iter().skip(1)).collect()
}

/// The same for one path, which comes first.
fn aliases(mounts: &[Mount], path: &Path) -> Vec<PathBuf> {
    let rebase = |path: &Path, from: &Path, to: &Path| Some(to.iter().chain(path.strip_prefix(from).ok()?).collect());
    let mut found = vec![path.to_owned()];
    let Some(home) = holding(mounts, path) else { return found };
    let Some(inside): Option<PathBuf> = rebase(path, &home.at, &home.root) else { return found };
    for other in mounts.iter().filter(|other| other.device == home.device && other.id != home.id) {
        let shows_a_part = other.root.starts_with(&inside);
        let alias = if shows_a_part { Some(other.at.clone()) } else { rebase(&inside, &other.root, &other.at) };
        found.extend(alias.filter(|alias| holding(mounts, alias) == Some(other)));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(text: &str) -> Vec<Mount> {
        text.lines().filter_map(|line| parse(line.trim().as_bytes())).collect()
    }

    #[test]
    fn a_line_may_have_optional_fields_and_escapes() {
        let mounts = table(r"7 1 8:1 /a\134b /my\040disk rw,noexec shared:1 master:2 - ext4 /dev/sda1 rw");
        assert_eq!((mounts[0].root.to_str(), mounts[0].at.to_str()), (Some(r"/a\b"), Some("/my disk")));
        assert!(mounts[0].noexec && !mounts[0].is_pseudo());
    }

    #[test]
    fn bind_mounts_give_a_path_other_names() {
        let mounts = table(
            "1 0 8:1 / / rw - ext4 a rw
             2 1 8:1 /home /mnt/home rw - ext4 a rw
             3 1 8:1 /home/ada/.ssh/keys /keys rw - ext4 a rw
             4 1 8:1 /usr /mnt/usr rw - ext4 a rw
             5 1 8:2 / /other rw - ext4 b rw",
        );
        let expected = ["/home/ada/.ssh", "/mnt/home/ada/.ssh", "/keys"].map(PathBuf::from);
        assert_eq!(aliases(&mounts, Path::new("/home/ada/.ssh")), expected);
    }
}
