//! Reading the host in search of what to hide. What the user cannot reach, their box cannot either. But any other failure
//! could leave a secret showing, and so is an error.

use std::fs::{self, DirEntry};
use std::io;
use std::path::Path;

use cordon_base::{Context, Result};
use rustix::io::Errno;

/// Returns `None` if the error says that the file is missing, closed to the user, or on a server that has gone.
pub(super) fn if_in_reach<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    const OUT_OF_REACH: [Errno; 8] = [
        Errno::NOENT,
        Errno::NOTDIR,
        Errno::ACCESS,
        Errno::PERM,
        Errno::LOOP,
        Errno::NAMETOOLONG,
        Errno::STALE,
        Errno::NOTCONN,
    ];
    match result {
        Err(error) if Errno::from_io_error(&error).is_some_and(|errno| OUT_OF_REACH.contains(&errno)) => Ok(None),
        other => other.map(Some),
    }
}

/// Returns at `most` so many entries of `directory`.
pub(super) fn list(directory: &Path, most: usize) -> Result<Vec<DirEntry>> {
    let entries = fs::read_dir(directory).and_then(|entries| entries.take(most).collect());
    Ok(if_in_reach(entries).cannot_at("look for secrets in", directory)?.unwrap_or_default())
}
