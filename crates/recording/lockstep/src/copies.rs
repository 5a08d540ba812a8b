//! Each follower's own copy of each shared object. What one variant stores there must not reach another.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use cordon_monitor::Result;
use cordon_record::lockstep::ObjectChange;
use cordon_tracee::Doing;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::own_bytes::FileDifferences;

const ACTION: &str = "copy shared memory for a variant";

#[derive(Debug)]
pub struct Copies {
    followers: usize,
    /// For each object, the files of variants 1 and up.
    files: HashMap<u32, Vec<File>>,
}

impl Copies {
    pub fn new(followers: usize) -> Self {
        Self { followers, files: HashMap::new() }
    }

    pub fn of(&self, object: u32) -> Option<&[File]> {
        self.files.get(&object).map(Vec::as_slice)
    }

    /// Makes a change to every copy, having made the copies if the object is new.
    pub fn apply(&mut self, object: u32, change: ObjectChange) -> Result<()> {
        let files = match self.files.entry(object) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let make = |_| memfd_create("shared", MemfdFlags::CLOEXEC).map(File::from).doing(ACTION);
                new.insert((0..self.followers).map(make).collect::<cordon_tracee::Result<_>>()?)
            }
        };
        for file in files {
            match change {
                ObjectChange::Resized(size) => file.set_len(size).doing(ACTION)?,
                ObjectChange::Written { offset, bytes } => file.write_all_at(bytes, offset).doing(ACTION)?,
            }
        }
        Ok(())
    }

    /// Gives each copy of a data file its variant's own bytes in a range.
    pub fn restore(&self, object: u32, differences: &FileDifferences, range: Range<u64>) -> Result<()> {
        for (variant, file) in (1..).zip(self.of(object).unwrap_or_default()) {
            for offset in differences.offsets(variant, range.clone()) {
                let mut byte = [0];
                let length = file.read_at(&mut byte, offset).doing(ACTION)?;
                differences.restore(variant, offset, &mut byte);
                file.write_all_at(&byte[..length], offset).doing(ACTION)?;
            }
        }
        Ok(())
    }

    pub fn release(&mut self, object: u32) {
        self.files.remove(&object);
    }
}
