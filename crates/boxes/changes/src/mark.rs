//! The extended attribute by which a committed file names the box that it came from.

use std::path::Path;

use cordon_base::OrLog;

use crate::dir::Place;
use crate::meta::{Attrs, MARK};
use crate::version::Version;

/// Whether the file at `path`, links followed, was committed from a box.
pub fn is_marked(path: &Path) -> bool {
    rustix::fs::getxattr(path, MARK, &mut [0u8; 0]).is_ok()
}

/// A host entry's attributes, with the mark that comparisons leave out.
pub(crate) fn attrs_with_mark(host: &Version) -> Attrs {
    let mut attrs = host.meta.attrs.clone();
    let all = Place::of(&host.source).and_then(|place| place.entry().xattrs());
    attrs.xattrs.extend(all.or_log("read a file's mark").and_then(|mut all| all.remove_entry(MARK)));
    attrs
}
