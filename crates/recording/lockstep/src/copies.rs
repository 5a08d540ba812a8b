//! Each follower's own copy of a shared object. What one variant stores there must not reach another.

use std::fs::File;
use std::os::unix::fs::FileExt;

use cordon_tracee::Doing;
use rustix::fs::{MemfdFlags, memfd_create};

use cordon_monitor::Result;

const ACTION: &str = "copy shared memory for a variant";

#[derive(Debug, Default)]
pub struct Copies(Vec<File>);

impl Copies {
    pub fn new(count: usize, size: u64) -> Result<Self> {
        let make = |_| memfd_create("shared", MemfdFlags::CLOEXEC).map(File::from).doing(ACTION);
        let copies = Self((0..count).map(make).collect::<cordon_tracee::Result<_>>()?);
        copies.resize(size).map(|()| copies)
    }

    pub(super) fn of(&self, variant: usize) -> &File {
        &self.0[variant - 1]
    }

    pub fn resize(&self, size: u64) -> Result<()> {
        Ok(self.0.iter().try_for_each(|copy| copy.set_len(size)).doing(ACTION)?)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        Ok(self.0.iter().try_for_each(|copy| copy.write_all_at(bytes, offset)).doing(ACTION)?)
    }
}
