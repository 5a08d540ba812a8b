//! The version of the format.

use cordon_base::{Diagnostic, ErrorKind};

/// The version that this code writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 2;

pub fn too_new(version: u32) -> Diagnostic {
    let cause =
        format_args!("the recording needs format version {version}, and this cordon reads up to {FORMAT_VERSION}");
    Diagnostic::new(cause, "upgrade cordon").of_kind(ErrorKind::TooNew)
}
