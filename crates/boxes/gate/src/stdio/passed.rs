//! The caller's descriptors that a command's arguments name, as a shell's `<(...)` and `>(...)` do.
//!
//! Like the standard streams they become pipes. No other descriptor reaches a box, since a caller may not know that it
//! leaks one.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::fd::{OwnedFd, RawFd};

use cordon_base::{Context, Diagnostic, Result};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};
use rustix::termios::isatty;

/// They must fit in one message, with the standard streams.
const MOST: usize = 24;

pub struct NamedDescriptor {
    pub number: RawFd,
    pub(super) file: OwnedFd,
    pub(super) is_output: bool,
}

/// The descriptors that `argv` names and this process has inherited.
pub fn named_descriptors(argv: &[OsString]) -> Result<Vec<NamedDescriptor>> {
    let mut named = Vec::new();
    for number in BTreeSet::from_iter(argv.iter().filter_map(|word| number_in(word))) {
        let Some(file) = cordon_sys::descriptor::inherited(number).cannot("pass a descriptor on")? else { continue };
        let (status, flags) =
            fstat(&file).and_then(|it| Ok((it, fcntl_getfl(&file)?))).cannot("pass a descriptor on")?;
        if flags & OFlags::RWMODE == OFlags::RDWR || FileType::from_raw_mode(status.st_mode).is_dir() || isatty(&file) {
            return Err(Diagnostic::new(
                format_args!(
                    "cannot give the command /dev/fd/{number}: a box gets it as a pipe, which has one direction and is no terminal or folder"
                ),
                format_args!(
                    "open a file for reading alone or for writing alone, as with {number}<FILE or {number}>FILE"
                ),
            ));
        }
        named.push(NamedDescriptor { number, file, is_output: flags & OFlags::RWMODE == OFlags::WRONLY });
    }
    if named.len() > MOST {
        let cause = format_args!("the command names {} descriptors, and a box can be given {MOST}", named.len());
        return Err(Diagnostic::new(cause, "put the data in files, or run the shell in the box"));
    }
    Ok(named)
}

/// The descriptor beyond the standard three that a word ends by naming, as `--file=/dev/fd/63` does. A word with a space in
/// it is a script, which opens its own.
fn number_in(word: &OsStr) -> Option<RawFd> {
    let (directory, number) = word.to_str().filter(|word| !word.contains(char::is_whitespace))?.rsplit_once('/')?;
    let is_descriptor = ["/dev/fd", "/proc/self/fd"].iter().any(|name| directory.ends_with(name));
    number.parse().ok().filter(|number| is_descriptor && *number > 2)
}
