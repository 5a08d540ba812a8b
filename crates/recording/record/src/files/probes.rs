//! Looks for files that are not there. Programs make a great many, so the log has the names of only those that may have
//! been for a hidden path.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The last name of each hidden path.
#[derive(Debug)]
pub struct HiddenNames(HashSet<Vec<u8>>);

impl HiddenNames {
    pub fn new(hidden: &[PathBuf]) -> Self {
        Self(hidden.iter().filter_map(|path| Some(path.file_name()?.as_bytes().into())).collect())
    }

    /// Whether a path, as a program gave it, has one of them in it. An investigator works out the rest.
    pub fn may_be_in(&self, path: &[u8]) -> bool {
        path.split(|byte| *byte == b'/').any(|name| self.0.contains(name))
    }
}
