//! Finding the subvolumes of a Btrfs file system, with no privilege.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

/// `struct btrfs_ioctl_get_subvol_rootref_args`.
#[repr(C)]
struct RootRefs {
    /// The kernel starts at this id, and leaves here the one to go on from.
    lowest_tree: u64,
    found: [RootRef; 255],
    count: u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct RootRef {
    tree: u64,
    /// The inode of the directory that the subvolume is in.
    directory: u64,
}

/// `struct btrfs_ioctl_ino_lookup_user_args`.
#[repr(C)]
struct Lookup {
    directory: u64,
    tree: u64,
    name: [u8; 256],
    path: [u8; 3824],
}

const GET_SUBVOL_ROOTREF: Opcode = opcode::read_write::<RootRefs>(0x94, 61);
const INO_LOOKUP_USER: Opcode = opcode::read_write::<Lookup>(0x94, 62);

/// The relative paths of the outermost subvolumes beneath `directory`, less those that the caller cannot reach.
pub fn subvolumes_beneath(directory: BorrowedFd) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    let mut refs = RootRefs { lowest_tree: 0, found: [RootRef { tree: 0, directory: 0 }; 255], count: 0 };
    loop {
        // SAFETY: `RootRefs` has the layout that the kernel reads and writes for this request.
        let has_more = match unsafe { ioctl(directory, Updater::<GET_SUBVOL_ROOTREF, _>::new(&mut refs)) } {
            Err(Errno::OVERFLOW) => true,
            listed => listed.map(|()| false)?,
        };
        for found in &refs.found[..refs.count.into()] {
            paths.extend(path_of(directory, *found)?);
        }
        if !has_more {
            return Ok(paths);
        }
    }
}

fn path_of(top: BorrowedFd, RootRef { tree, directory }: RootRef) -> io::Result<Option<PathBuf>> {
    let mut lookup = Lookup { directory, tree, name: [0; 256], path: [0; 3824] };
    // SAFETY: `Lookup` has the layout that the kernel reads and writes for this request.
    match unsafe { ioctl(top, Updater::<INO_LOOKUP_USER, _>::new(&mut lookup)) } {
        // It is not beneath `top`, the way to it is closed or too long, or it has just been removed.
        Err(Errno::ACCESS | Errno::NAMETOOLONG | Errno::NOENT) => return Ok(None),
        found => found?,
    }
    let text = |bytes| CStr::from_bytes_until_nul(bytes).map(|text| Path::new(OsStr::from_bytes(text.to_bytes())));
    Ok(Some(text(&lookup.path).map_err(io::Error::other)?.join(text(&lookup.name).map_err(io::Error::other)?)))
}
