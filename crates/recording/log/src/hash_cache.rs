//! What a large file holds, remembered so that each recording need not hash it again.
//!
//! It serves for the host's files and for the store's own. `known/DEVICE-INODE` is a symbolic link to `HASH.CHECK`,
//! where the check covers that hash and everything that must be unchanged for it to be still true. A link that is
//! stale, damaged or missing only means that the file is read.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use cordon_base::{Cancellation, OrLog};
use rustix::fs::{AtFlags, FsWord, StatxFlags, fstatfs, statx};

use crate::content::{Content, digest_range};
use crate::directory::{remove_cache, with_directory};
use crate::file_range::FileRange;
use crate::hash::Hash;
use crate::tuning::Tuning;

/// A smaller file is hashed in a fraction of a millisecond.
const REMEMBERED_FROM: u64 = 512 << 10;
/// A file that changed more recently than this could change again and keep its times.
const SETTLED_AFTER: Duration = Duration::from_secs(2);
/// A failing disk changes no times, so every file is read again after at most this many seconds.
const BELIEVED_FOR: u64 = 24 * 60 * 60;

/// ext4, XFS and Btrfs, which change a file's ctime whenever a clean page of it is written to. tmpfs does not, an
/// overlay hides which device a file is on, and the times of a remote file are whatever its server says.
const RELIABLE: [FsWord; 3] = [0xef53, 0x5846_5342, 0x9123_683e];
/// Since Linux 6.8: an id that no later mount gets. An older kernel gives the reusable one in its place.
const UNIQUE_MOUNT: StatxFlags = StatxFlags::from_bits_retain(0x4000);

#[derive(Clone, Debug)]
pub(crate) struct HashCache {
    directory: PathBuf,
    tuning: Tuning,
}

impl HashCache {
    pub fn in_store(store: &Path, tuning: Tuning) -> Self {
        Self { directory: store.join("known"), tuning }
    }

    /// What the regular file `file`, whose size is `size`, holds.
    pub fn content_of(&self, file: &File, size: u64, cancellation: &Cancellation) -> io::Result<Content> {
        let whole = FileRange::new(file, 0, size, cancellation);
        // Taken before the file is read: it must have been settled by then.
        let stamp = (size >= REMEMBERED_FROM).then(|| Stamp::of(file)).flatten();
        let Some(stamp) = stamp.filter(|stamp| stamp.size == size) else { return digest_range(whole) };
        let memo = self.directory.join(&stamp.name);
        if let Some(hash) = hash_in(&memo).filter(|hash| fs::read_link(&memo).is_ok_and(|it| it == stamp.vouch(*hash)))
        {
            return Ok(Content { hash, size });
        }
        // A shared mapping can write to a dirty page unnoticed. Once the page is clean, the next write changes the
        // times.
        let is_clean =
            FileRange::new(file, 0, size, cancellation).await_writeback(self.tuning.wait_for_writeback).is_ok();
        let content = digest_range(whole)?;
        if is_clean && Stamp::of(file).as_ref() == Some(&stamp) {
            remove_cache(&memo);
            match with_directory(&memo, || symlink(stamp.vouch(content.hash), &memo)) {
                // Another recorder is filling the cache too.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                linked => _ = linked.or_log("cache the hash of a file"),
            }
        }
        Ok(content)
    }

    /// For a file that has turned out not to hold what it should.
    pub fn forget(&self, file: &File) {
        if let Some(stamp) = Stamp::of(file) {
            remove_cache(&self.directory.join(stamp.name));
        }
    }
}

/// The hash that a link names, whether or not that is still true.
pub(crate) fn hash_in(memo: &Path) -> Option<Hash> {
    fs::read_link(memo).ok()?.to_str()?.split('.').next()?.parse().ok()
}

/// One state of one file.
#[derive(PartialEq)]
struct Stamp {
    name: String,
    size: u64,
    state: String,
}

impl Stamp {
    /// `None` if the file could change and keep its stamp.
    fn of(file: &File) -> Option<Self> {
        let system = fstatfs(file).ok().filter(|it| RELIABLE.contains(&it.f_type))?;
        let now = SystemTime::UNIX_EPOCH.elapsed().ok()?;
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID | UNIQUE_MOUNT;
        let it = statx(file, "", AtFlags::EMPTY_PATH, wanted).ok()?;
        let changed = Duration::new(it.stx_ctime.tv_sec.try_into().ok()?, it.stx_ctime.tv_nsec);
        now.checked_sub(changed).filter(|age| *age > SETTLED_AFTER)?;

        // A device's number passes from one disk or image to the next, and a disk can change while it is not mounted.
        let mount = (boot()?, it.stx_mnt_id, system.f_fsid);
        let times = [it.stx_btime, it.stx_ctime, it.stx_mtime].map(|time| (time.tv_sec, time.tv_nsec));
        let name = format!("{:x}.{:x}-{:x}", it.stx_dev_major, it.stx_dev_minor, it.stx_ino);
        let state = format!("{name} {} {times:?} {mount:?} {}", it.stx_size, now.as_secs() / BELIEVED_FOR);
        Some(Self { name, size: it.stx_size, state })
    }

    /// What a link says if a file with this stamp has this hash.
    fn vouch(&self, hash: Hash) -> PathBuf {
        format!("{hash}.{:.32}", Hash::of(format!("{hash} {}", self.state).as_bytes()).to_string()).into()
    }
}

fn boot() -> Option<&'static str> {
    static BOOT: OnceLock<Option<String>> = OnceLock::new();
    BOOT.get_or_init(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()).as_deref()
}
