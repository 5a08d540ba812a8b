//! What the file system says about one entry.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{FileType, Statx, StatxAttributes, StatxTimestamp, Timespec};
use serde::{Deserialize, Serialize};

pub type Xattrs = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Dir,
    Symlink,
    Fifo,
    Socket,
    Device,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time {
    seconds: i64,
    nanoseconds: u32,
}

impl Time {
    pub fn seconds_and_nanoseconds(self) -> (i64, u32) {
        (self.seconds, self.nanoseconds)
    }

    pub(crate) fn now() -> Self {
        SystemTime::now().into()
    }
}

impl std::ops::Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        (SystemTime::from(self) - span).into()
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { seconds: since.as_secs() as i64, nanoseconds: since.subsec_nanos() }
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        UNIX_EPOCH + Duration::new(time.seconds.try_into().unwrap_or(0), time.nanoseconds)
    }
}

impl From<StatxTimestamp> for Time {
    fn from(time: StatxTimestamp) -> Self {
        Self { seconds: time.tv_sec, nanoseconds: time.tv_nsec }
    }
}

impl From<Time> for Timespec {
    fn from(time: Time) -> Self {
        Self { tv_sec: time.seconds, tv_nsec: time.nanoseconds.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

/// Names one version of one file: any change to it, its metadata or its links gives another stamp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub inode: u64,
    pub ctime: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    pub kind: Kind,
    pub size: u64,
    pub attrs: Attrs,
    pub(crate) atime: Time,
    pub(crate) stamp: Stamp,
    pub(crate) links: u32,
    /// Which device a device file stands for.
    pub(crate) device: u64,
    pub(crate) is_mount: bool,
}

/// The part of the metadata that a program can set, and so a commit must carry over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attrs {
    /// Permission bits, with setuid, setgid and sticky.
    pub mode: u32,
    pub owner: Owner,
    pub mtime: Time,
    pub xattrs: Xattrs,
}

impl Meta {
    pub(crate) fn new(stat: &Statx, xattrs: Xattrs) -> Self {
        let kind = match FileType::from_raw_mode(stat.stx_mode.into()) {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Dir,
            FileType::Symlink => Kind::Symlink,
            FileType::Fifo => Kind::Fifo,
            FileType::Socket => Kind::Socket,
            FileType::CharacterDevice | FileType::BlockDevice | FileType::Unknown => Kind::Device,
        };
        let owner = Owner { uid: stat.stx_uid, gid: stat.stx_gid };
        Self {
            kind,
            size: stat.stx_size,
            attrs: Attrs { mode: u32::from(stat.stx_mode) & 0o7777, owner, mtime: stat.stx_mtime.into(), xattrs },
            atime: stat.stx_atime.into(),
            stamp: Stamp { inode: stat.stx_ino, ctime: stat.stx_ctime.into() },
            links: stat.stx_nlink,
            device: rustix::fs::makedev(stat.stx_rdev_major, stat.stx_rdev_minor),
            is_mount: stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
        }
    }

    pub fn is_dir(&self) -> bool {
        self.kind == Kind::Dir
    }

    pub fn is_executable(&self) -> bool {
        self.kind == Kind::File && self.attrs.mode & 0o111 != 0
    }

    /// Overlayfs marks a deleted name with the device 0:0.
    pub(crate) fn is_whiteout(&self) -> bool {
        self.kind == Kind::Device && self.device == 0
    }
}

impl Attrs {
    /// `self`, with whatever differs between `base` and `edited` taken from `edited`.
    pub(crate) fn merge(&self, base: &Self, edited: &Self) -> Self {
        fn pick<T: PartialEq>(own: T, base: T, edited: T) -> T {
            if edited == base { own } else { edited }
        }
        let names = self.xattrs.keys().chain(edited.xattrs.keys());
        let xattr = |name: &Vec<u8>| {
            let value = pick(self.xattrs.get(name), base.xattrs.get(name), edited.xattrs.get(name))?;
            Some((name.clone(), value.clone()))
        };
        Self {
            mode: pick(self.mode, base.mode, edited.mode),
            owner: pick(self.owner, base.owner, edited.owner),
            // A directory's time is that of its last change, whoever made it.
            mtime: if self.mtime == base.mtime { edited.mtime } else { self.mtime.max(edited.mtime) },
            xattrs: names.filter_map(xattr).collect(),
        }
    }

    /// Takes the owner of `other`, and its access lists where those differ only in whom they name.
    pub(crate) fn take_ids_from(&mut self, other: &Self) {
        // After a version of four bytes, each entry has four of kind and permissions, and four of id.
        let without_ids = |acl: &[u8]| Vec::from_iter(acl.chunks(4).skip(1).step_by(2).flatten().copied());
        self.owner = other.owner;
        for name in ACLS {
            if let (Some(ours), Some(theirs)) = (self.xattrs.get_mut(name), other.xattrs.get(name))
                && without_ids(ours) == without_ids(theirs)
            {
                ours.clone_from(theirs);
            }
        }
    }

    pub fn same_but_for_time(&self, other: &Self) -> bool {
        (self.mode, self.owner, &self.xattrs) == (other.mode, other.owner, &other.xattrs)
    }

    /// Whether both let the same users do the same things.
    pub(crate) fn same_access(&self, other: &Self) -> bool {
        let same_acl = |name: &&[u8]| self.xattrs.get(*name) == other.xattrs.get(*name);
        self.mode == other.mode && self.owner == other.owner && ACLS.iter().all(same_acl)
    }
}

pub(crate) const ACLS: [&[u8]; 2] = [b"system.posix_acl_access", b"system.posix_acl_default"];
pub(crate) const CAPABILITIES: &[u8] = b"security.capability";

/// The extended attribute in which a rootless box keeps the group that it has given a file, as a decimal number. Its user
/// namespace has only one.
pub const GROUP: &[u8] = b"user.cordon.group";

/// The extended attribute by which a committed file names its box.
pub(crate) const MARK: &[u8] = b"user.cordon.box";
