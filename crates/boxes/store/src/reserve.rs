//! Room that cordon holds back in the state directory.
//!
//! A box can fill the disk. Stopping it, committing from it and running a command in it that frees space all need a
//! little room of their own.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use cordon_base::OrLog;
use rustix::fs::{FallocateFlags, fallocate, statvfs};

const RESERVE: &str = "reserve";

/// Many files, since a disk can run out of those too, and starting a box takes a few for each of the host's mounts.
const FILES: u64 = 256;
const FILE_SIZE: u64 = 32 << 10;

/// With less than these left, the reserve is given up.
const FEW_BYTES: u64 = 1 << 20;
const FEW_INODES: u64 = FILES;

/// Holds back as much of the reserve in the state directory `home` as the disk can spare.
pub fn fill(home: &Path) {
    let reserve = home.join(RESERVE);
    if reserve.join(FILES.to_string()).exists() {
        return;
    }
    let hold_back = || -> io::Result<()> {
        fs::create_dir_all(&reserve)?;
        for number in (1..=FILES).take_while(|_| has_room(home)) {
            let file = File::options().append(true).create(true).open(reserve.join(number.to_string()))?;
            fallocate(file, FallocateFlags::empty(), 0, FILE_SIZE)?;
        }
        Ok(())
    };
    hold_back().or_log("hold back room in the state directory");
}

pub fn release_if_needed(home: &Path) {
    if !has_room(home) {
        // There may be none. If it will not go, the write that the room was for fails too, and says why.
        let _ = fs::remove_dir_all(home.join(RESERVE));
    }
}

fn has_room(home: &Path) -> bool {
    // Some file systems make inodes as they need them, and count none.
    statvfs(home).is_ok_and(|disk| {
        disk.f_bavail.saturating_mul(disk.f_frsize) >= FEW_BYTES && (disk.f_files == 0 || disk.f_favail >= FEW_INODES)
    })
}
