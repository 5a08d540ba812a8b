//! Looking at the files that a task has open, or names.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cordon_log::schema::{Descriptor, FileKind};
use cordon_sys::tree::fd_path;
use cordon_tracee::{Doing, Tid, defer, is_shortage, procfs};
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, SeekFrom, StatxFlags, fcntl_getfl, makedev, openat2, statx};

use cordon_monitor::layout::FileId;
use cordon_monitor::{Error, Result};

/// What `statx` says of a file. Times are nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileStatus {
    pub id: FileId,
    pub mode: u32,
    pub size: u64,
    pub modified: i64,
    pub changed: i64,
    /// Which device it is, if it is one.
    pub special: u64,
}

impl FileStatus {
    /// Decodes the bytes of a `struct statx`.
    pub(crate) fn from_statx(bytes: &[u8; 256]) -> Self {
        let number =
            |at: usize, size: usize| bytes[at..at + size].iter().rev().fold(0, |n, byte| n << 8 | u64::from(*byte));
        let time = |at: usize| nanoseconds(number(at, 8) as i64, number(at + 8, 4) as u32);
        let device = |at: usize| makedev(number(at, 4) as u32, number(at + 4, 4) as u32);
        Self {
            id: FileId { device: device(136), inode: number(32, 8), born: time(80) },
            mode: number(28, 2) as u32,
            size: number(40, 8),
            modified: time(112),
            changed: time(96),
            special: device(128),
        }
    }

    pub(crate) fn kind(&self) -> FileKind {
        match self.mode & libc::S_IFMT {
            libc::S_IFREG => FileKind::Regular,
            libc::S_IFDIR => FileKind::Directory,
            libc::S_IFIFO => FileKind::Pipe,
            libc::S_IFSOCK => FileKind::Socket,
            libc::S_IFCHR | libc::S_IFBLK => FileKind::Device,
            _ => FileKind::Other,
        }
    }

    pub fn is_regular(&self) -> bool {
        self.kind() == FileKind::Regular
    }

    /// Whether it is a regular file to which other users have no access.
    pub fn is_private_file(&self) -> bool {
        self.is_regular() && self.mode & libc::S_IRWXO == 0
    }

    /// Whether what is written to it may stay in a file or leave the box. Major 1 has /dev/null and its like.
    pub(crate) fn may_be_witnessed(&self) -> bool {
        match self.kind() {
            FileKind::Regular | FileKind::Socket => true,
            FileKind::Device => rustix::fs::major(self.special) != 1,
            _ => false,
        }
    }

    pub(crate) fn is_zero_device(&self) -> bool {
        self.kind() == FileKind::Device && self.special == makedev(1, 5)
    }

    /// Whether it is /dev/zero, /dev/full, /dev/random or /dev/urandom, which fill any buffer.
    pub(crate) fn is_endless_device(&self) -> bool {
        self.kind() == FileKind::Device && [5, 7, 8, 9].map(|minor| makedev(1, minor)).contains(&self.special)
    }

    /// How the log describes a descriptor for this file.
    pub(crate) fn describe(&self, number: u32, path: Vec<u8>) -> Descriptor {
        let FileId { device, inode, .. } = self.id;
        Descriptor { number, kind: self.kind().into(), device, inode, path, flags: 0, mode: 0 }
    }
}

fn nanoseconds(seconds: i64, nanoseconds: u32) -> i64 {
    seconds.wrapping_mul(1_000_000_000).wrapping_add(nanoseconds.into())
}

/// The recorder's own descriptor for a file of the program's.
#[derive(Debug)]
pub struct OpenFile {
    /// The program's descriptor, if the file was reached by one.
    pub(crate) fd: u32,
    file: File,
    /// If `file` is no duplicate of the program's descriptor, the task to ask for its offset and flags.
    holder: Option<Tid>,
    pub status: FileStatus,
}

impl OpenFile {
    pub(crate) fn new(fd: u32, file: File) -> Result<Self> {
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
        let it = statx(&file, "", AtFlags::EMPTY_PATH, wanted).doing("look at a file")?;
        let time = |time: rustix::fs::StatxTimestamp| nanoseconds(time.tv_sec, time.tv_nsec);
        let status = FileStatus {
            id: FileId {
                device: makedev(it.stx_dev_major, it.stx_dev_minor),
                inode: it.stx_ino,
                born: time(it.stx_btime),
            },
            mode: it.stx_mode.into(),
            size: it.stx_size,
            modified: time(it.stx_mtime),
            changed: time(it.stx_ctime),
            special: makedev(it.stx_rdev_major, it.stx_rdev_minor),
        };
        Ok(Self { fd, file, holder: None, status })
    }

    /// Reaches one of the task's descriptors through /proc, where it cannot be duplicated.
    pub(crate) fn by_descriptor(tid: Tid, fd: u32) -> Result<Option<Self>> {
        match rustix::fs::open(procfs::path(tid, &format!("fd/{fd}")), OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            Ok(file) => Ok(Some(Self { holder: Some(tid), ..Self::new(fd, file.into())? })),
            Err(cause) => match procfs::explain(tid, "look at a descriptor", cause) {
                cordon_tracee::Error::Io(_, cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
                error => Err(error.into()),
            },
        }
    }

    /// The file that the task `tid` would reach by a name, from a directory's descriptor or its working directory.
    pub fn by_name(tid: Tid, directory: Option<u32>, name: &Path, follow: bool) -> Result<Option<Self>> {
        let Some(path) = absolute(tid, directory, name)? else { return Ok(None) };
        procfs::resolve(tid, &path, follow, ResolveFlags::empty())?.map_or(Ok(None), Self::named)
    }

    pub(crate) fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// The descriptor, if it is a socket's and can be asked about that.
    pub(crate) fn as_socket(&self) -> Option<BorrowedFd<'_>> {
        (self.status.kind() == FileKind::Socket && self.holder.is_none()).then(|| self.file.as_fd())
    }

    pub(crate) fn is_in_proc(&self) -> bool {
        rustix::fs::fstatfs(&self.file).is_ok_and(|it| it.f_type == libc::PROC_SUPER_MAGIC)
    }

    /// Whether its file system holds what is written to it, as /proc does not. A box has no others that do.
    pub(crate) fn keeps_content(&self) -> Result<bool> {
        let kind = rustix::fs::fstatfs(&self.file).doing("look at a file")?.f_type;
        Ok([libc::OVERLAYFS_SUPER_MAGIC, libc::TMPFS_MAGIC].contains(&kind))
    }

    /// Its size as it is, which may have changed since its status was taken.
    pub(crate) fn current_size(&self) -> u64 {
        defer(self.file.metadata().doing("look at a file")).map_or(0, |metadata| metadata.len())
    }

    /// The same file, with its status as that is now.
    pub(crate) fn again(&self) -> Result<Self> {
        Self::new(self.fd, self.file.try_clone().doing("look at a file")?)
    }

    /// Its name in the box, or nothing if that is too long to tell.
    pub fn path(&self) -> Vec<u8> {
        match defer(unless_refused(std::fs::read_link(fd_path(&self.file)), "name a file")) {
            Some(Some(path)) => path.into_os_string().into_vec(),
            _ => Vec::new(),
        }
    }

    /// What it points to, if it is a symbolic link.
    pub(crate) fn target(&self) -> Result<Vec<u8>> {
        let target = unless_refused(rustix::fs::readlinkat(&self.file, "", Vec::new()), "read a link")?;
        Ok(target.unwrap_or_default().into_bytes())
    }

    /// The names in it, if it is a directory that can be read.
    pub(crate) fn entries(&self) -> Result<Vec<PathBuf>> {
        if self.status.kind() != FileKind::Directory {
            return Ok(Vec::new());
        }
        let list = || std::fs::read_dir(fd_path(&self.file))?.map(|entry| Ok(entry?.file_name().into())).collect();
        let names: io::Result<Vec<PathBuf>> = list();
        Ok(unless_refused(names, "list a folder")?.unwrap_or_default())
    }

    /// What is at a path in this directory, with no link followed.
    pub(crate) fn beneath(&self, path: &Path) -> Result<Option<Self>> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let found = openat2(&self.file, path, flags, Mode::empty(), ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
        unless_refused(found, "look in a folder")?.map_or(Ok(None), |found| Self::named(found.into()))
    }

    /// Takes a file that was reached by its name. Returns `None` if its file system will tell nothing of it, as when it
    /// has gone since.
    pub(crate) fn named(file: File) -> Result<Option<Self>> {
        match Self::new(!0, file) {
            Err(Error::Tracee(cordon_tracee::Error::Io(_, cause))) if !is_shortage(&cause) => Ok(None),
            other => other.map(Some),
        }
    }

    pub(crate) fn flags(&self) -> OFlags {
        let flags = match self.holder {
            Some(tid) => procfs::descriptor_state(tid, self.fd).map(|(_, flags)| flags),
            None => fcntl_getfl(&self.file).doing("read a file's flags"),
        };
        defer(flags).unwrap_or(OFlags::empty())
    }

    /// `O_RDONLY`, `O_WRONLY` or `O_RDWR`.
    pub fn access(&self) -> i32 {
        self.flags().bits() as i32 & libc::O_ACCMODE
    }

    /// Its offset, or 0 if it has none, as some regular files in /proc and /sys do not.
    pub(crate) fn position(&self) -> u64 {
        match self.holder {
            Some(tid) => defer(procfs::descriptor_state(tid, self.fd)).map_or(0, |(offset, _)| offset),
            None => rustix::fs::seek(&self.file, SeekFrom::Current(0)).unwrap_or(0),
        }
    }

    /// A descriptor to read a regular file by, whatever the program's allows.
    pub fn reopen(&self) -> Result<File> {
        Ok(File::open(fd_path(&self.file)).or_else(|_| self.file.try_clone()).doing("open a file of the program's")?)
    }
}

/// Gives `None` if the file system refuses, as it would refuse the program. What the recorder itself lacks is an error.
fn unless_refused<T>(
    result: std::result::Result<T, impl Into<io::Error>>,
    action: &'static str,
) -> cordon_tracee::Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(cause) if !is_shortage(&cause) => Ok(None),
        other => other.map(Some).doing(action),
    }
}

/// As much of a range of a file as there is, which is nothing if the file may only be written.
pub fn read_at(file: &File, offset: u64, length: u64) -> Result<Vec<u8>> {
    let (mut bytes, mut done) = (vec![0; length as usize], 0);
    while done < bytes.len() {
        match file.read_at(&mut bytes[done..], offset.saturating_add(done as u64)) {
            Ok(0) => break,
            Err(cause) if cause.raw_os_error() == Some(libc::EBADF) => break,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            count => done += count.doing("read a file of the program's")?,
        }
    }
    bytes.truncate(done);
    Ok(bytes)
}

/// A name as the task `tid` would take it, from a directory's descriptor or its working directory. Returns `None` if
/// that descriptor is not open.
pub(crate) fn absolute(tid: Tid, directory: Option<u32>, name: &Path) -> Result<Option<PathBuf>> {
    if name.is_absolute() {
        return Ok(Some(name.to_owned()));
    }
    let start = procfs::link(tid, &directory.map_or("cwd".into(), |fd| format!("fd/{fd}")))?;
    Ok(start.map(|start| start.join(name)))
}
