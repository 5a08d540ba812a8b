//! The extended attribute by which a committed file names the box that it came from.

use std::path::Path;

pub(crate) const XATTR: &[u8] = b"user.cordon.box";

/// Whether the file at `path`, links followed, was committed from a box.
pub fn is_marked(path: &Path) -> bool {
    rustix::fs::getxattr(path, XATTR, &mut [0u8; 0]).is_ok()
}
