//! Room that cordon holds back in the state directory.
//!
//! A box can fill the disk. Stopping it, committing from it and running a command in it that frees space all need a
//! little room of their own.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::Home;

/// Many files, since a disk can run out of those too, and starting a box takes a few for each of the host's mounts.
const FILES: u64 = 256;
const FILE_SIZE: u64 = 32 << 10;

/// With less than these left, the reserve is given up.
const FEW_BYTES: u64 = 1 << 20;
const FEW_INODES: u64 = FILES;

impl Home {
    /// Holds back as much of the reserve as the disk can spare. Without it, cordon works until the disk is full.
    pub(crate) fn fill_reserve(&self) {
        let file = |number: u64| self.reserve().join(number.to_string());
        if file(FILES).exists() {
            return;
        }
        let hold = |number| {
            self.has_room().then_some(()).ok_or(io::ErrorKind::StorageFull)?;
            io::Result::Ok(fallocate(
                File::options().append(true).create(true).open(file(number))?,
                FallocateFlags::empty(),
                0,
                FILE_SIZE,
            )?)
        };
        let _ = fs::create_dir_all(self.reserve()).and_then(|()| (1..=FILES).try_for_each(hold));
    }

    /// Gives the reserve up if the disk is all but full.
    pub fn make_room(&self) {
        if !self.has_room() {
            // If that fails, so will the write that the room was for, and it will say why.
            let _ = fs::remove_dir_all(self.reserve());
        }
    }

    fn has_room(&self) -> bool {
        // Some file systems make inodes as they need them, and count none.
        statvfs(self.path()).is_ok_and(|disk| {
            disk.f_bavail.saturating_mul(disk.f_frsize) >= FEW_BYTES
                && (disk.f_files == 0 || disk.f_favail >= FEW_INODES)
        })
    }

    fn reserve(&self) -> PathBuf {
        self.path().join("reserve")
    }
}
