//! Running a program that the kernel cannot execute as if it were a command, much as binfmt_misc does.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Runs the files that have both its extension and its magic bytes. They need no permission to execute.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interpreter {
    /// Its case does not count.
    pub extension: String,
    pub magic: Vec<u8>,
    /// The command that is put before the file's own.
    pub program: String,
    /// What such a file is, as in "a Windows program".
    pub kind: String,
    /// What the user can do if `program` does not start.
    pub remedy: String,
}

impl Interpreter {
    /// As in a shell, a name with no slash is not looked for in the working directory.
    pub(crate) fn runs(&self, path: &Path) -> bool {
        let mut start = vec![0; self.magic.len()];
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(&self.extension))
            && path.components().count() > 1
            && path.is_file()
            && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == self.magic
    }
}
