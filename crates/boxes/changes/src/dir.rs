//! Folders held open, so that no path is ever resolved through a symbolic link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use cordon_base::{OrLog, escape};
use cordon_sys::own_files;
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;

use crate::content::{self, Digest};
use crate::meta::{Kind, Meta, Owner, Xattrs};

/// The deepest that a walk goes. It holds a stack frame and two descriptors for each level.
pub(crate) const MAX_DEPTH: usize = 400;

const PATH_MAX: usize = 4096;
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub(crate) struct Dir(OwnedFd);

/// A name in an open directory. Whatever is there, if anything, is never followed.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub dir: &'a Dir,
    pub name: &'a OsStr,
}

/// An [`Entry`] that owns its directory.
pub(crate) struct Place {
    pub dir: Dir,
    name: OsString,
}

impl Dir {
    /// Opens an absolute path of any length that has no symbolic link in it.
    pub fn open(path: &Path) -> io::Result<Self> {
        if path.as_os_str().len() >= PATH_MAX {
            return Place::of(path)?.entry().open_dir();
        }
        Ok(Self(fs::openat2(CWD, path, FOLDER, Mode::empty(), ResolveFlags::NO_SYMLINKS)?))
    }

    /// As [`Self::open`], in the file system whose root is `root`.
    fn open_beneath(root: BorrowedFd, path: &Path) -> io::Result<Self> {
        Ok(Self(fs::openat2(root, path, FOLDER, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS)?))
    }

    pub fn entry<'a>(&'a self, name: &'a (impl AsRef<OsStr> + ?Sized)) -> Entry<'a> {
        Entry { dir: self, name: name.as_ref() }
    }

    /// A descriptor that can list and sync, unlike the one held.
    pub fn reopen(&self) -> io::Result<OwnedFd> {
        Ok(fs::openat(self, ".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
    }

    /// The names in the directory, sorted.
    pub fn names(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in fs::Dir::new(self.reopen()?)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(OsString::from_vec(name.to_vec())),
            }
        }
        names.sort_unstable();
        Ok(names)
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Place {
    pub fn of(path: &Path) -> io::Result<Self> {
        Self::with_directory(path, Dir::open)
    }

    /// As [`Self::of`], in the file system whose root is `root`.
    pub fn beneath(root: BorrowedFd, path: &Path) -> io::Result<Self> {
        Self::with_directory(path, |directory| Dir::open_beneath(root, directory))
    }

    fn with_directory(path: &Path, open: impl FnOnce(&Path) -> io::Result<Dir>) -> io::Result<Self> {
        let (directory, name) = path.parent().zip(path.file_name()).unwrap_or((path, OsStr::new(".")));
        Ok(Self { dir: open(directory)?, name: name.to_owned() })
    }

    pub fn entry(&self) -> Entry<'_> {
        self.dir.entry(&self.name)
    }
}

impl Entry<'_> {
    /// The metadata without extended attributes, or `None` if nothing is there.
    pub fn stat(self) -> io::Result<Option<Meta>> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let stat = found(fs::statx(self.dir, self.name, flags, StatxFlags::BASIC_STATS))?;
        Ok(stat.map(|stat| Meta::new(&stat, Xattrs::new())))
    }

    /// All the metadata, or `None` if nothing is there.
    pub fn meta(self) -> io::Result<Option<Meta>> {
        let Some(mut meta) = self.stat()? else { return Ok(None) };
        let Owner { uid, gid } = meta.attrs.owner;
        let Some(gid) = found(own_files::true_group(self.dir, self.name, (uid, gid)))? else { return Ok(None) };
        Ok(found(self.xattrs())?.map(|xattrs| {
            meta.attrs.owner.gid = gid;
            meta.attrs.xattrs = xattrs;
            meta
        }))
    }

    /// The extended attributes that the caller may read.
    pub fn xattrs(self) -> io::Result<Xattrs> {
        let path = self.short_path();
        let names = match sized(|buffer| fs::llistxattr(&path, buffer)) {
            Err(Errno::NOTSUP) => Vec::new(),
            names => names?,
        };
        let mut xattrs = Xattrs::new();
        for name in names.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
            match sized(|buffer| fs::lgetxattr(&path, name, buffer)) {
                Ok(value) => {
                    xattrs.insert(name.to_vec(), value);
                }
                Err(Errno::NODATA | Errno::ACCESS) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(xattrs)
    }

    /// A path to the entry by way of its open directory, for the calls that take no directory.
    pub fn short_path(self) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.dir.0.as_raw_fd())).join(self.name)
    }

    pub fn open_dir(self) -> io::Result<Dir> {
        Ok(Dir(fs::openat(self.dir, self.name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?))
    }

    /// Opens a regular file. A FIFO that a running box has put in its place neither blocks nor passes.
    pub fn open_file(self, access: OFlags) -> io::Result<File> {
        let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(fs::openat(self.dir, self.name, flags, Mode::RUSR | Mode::WUSR)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
    }

    pub fn create_file(self) -> io::Result<File> {
        self.open_file(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)
    }

    /// A hash of a file's bytes, a link's target or a device's number. `None` if it cannot be read.
    pub fn digest(self, meta: &Meta) -> Option<Digest> {
        match meta.kind {
            Kind::File => content::digest(&self.open_file(OFlags::RDONLY).ok()?).ok(),
            Kind::Symlink => Some(content::digest_of(self.read_link().ok()?.as_os_str().as_bytes())),
            _ => Some(content::digest_of(&meta.device.to_le_bytes())),
        }
    }

    pub fn read_link(self) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(fs::readlinkat(self.dir, self.name, Vec::new())?.into_bytes()).into())
    }

    /// Removes the entry and all beneath it, but never what is mounted there.
    pub fn remove_tree(self) -> io::Result<()> {
        match fs::unlinkat(self.dir, self.name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {}
            Err(Errno::NOENT) => return Ok(()),
            done => return Ok(done?),
        }
        if self.stat()?.is_some_and(|meta| meta.is_mount) {
            return Err(Errno::BUSY.into());
        }
        let dir = self.open_dir()?;
        dir.names()?.iter().try_for_each(|name| dir.entry(name).remove_tree())?;
        Ok(fs::unlinkat(self.dir, self.name, AtFlags::REMOVEDIR)?)
    }

    /// Whether `test` holds for the entry or for anything beneath it.
    pub fn any_within(self, test: &impl Fn(Entry, &Meta) -> bool) -> io::Result<bool> {
        let Some(meta) = self.stat()? else { return Ok(false) };
        let holds = test(self, &meta);
        if holds || !meta.is_dir() {
            return Ok(holds);
        }
        let dir = self.open_dir()?;
        for name in dir.names()? {
            if dir.entry(&name).any_within(test)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The metadata at an absolute path, without extended attributes.
pub(crate) fn stat(path: &Path) -> io::Result<Option<Meta>> {
    found(Place::of(path))?.map_or(Ok(None), |place| place.entry().stat())
}

/// Turns the errors that mean "no such thing here" into `None`.
pub(crate) fn found<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Like [`found`], but a directory that is closed to the caller, as it was to the box, also counts as empty.
pub(crate) fn in_sight<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        result => found(result),
    }
}

/// Whether a name is an ordinary one, which leads to a child of its directory.
pub(crate) fn is_plain(name: &OsStr) -> bool {
    !matches!(name.as_bytes(), b"" | b"." | b"..") && !name.as_bytes().contains(&b'/')
}

/// Makes a call that fills a buffer, at first with a small one.
fn sized(call: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> rustix::io::Result<Vec<u8>> {
    const XATTR_MAX: usize = 1 << 16;
    let attempt = |buffer: &mut [u8]| call(buffer).map(|length| buffer[..length].to_vec());
    match attempt(&mut [0; 256]) {
        Err(Errno::RANGE) => attempt(&mut vec![0; XATTR_MAX]),
        done => done,
    }
}

/// Lists a directory of the host's for a survey that has to do without whatever it may not read, or has just gone.
pub(crate) fn entries_if_listable(directory: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    let listing = in_sight(std::fs::read_dir(directory)).or_log(format_args!("list {}", escape(directory)));
    listing.flatten().into_iter().flat_map(|entries| entries.map_while(|entry| entry.ok()))
}
