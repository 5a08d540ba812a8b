//! Files that tools look for by name, and that ordinary work makes without bringing in anything new.

use std::ffi::OsStr;
use std::path::Path;

use super::places::{IN_NEW_ENVIRONMENTS, INSTALL_SCRIPTS};
use super::read::{boxed_at, resolve, small_text};
use super::{git, patterns};
use crate::change::Change;
use crate::change_set::Changes;
use crate::version::Version;

/// No tool's file lies deeper in its project or environment.
const DEEPEST: usize = 12;

pub fn is_routine(change: &Change, boxed: &Version, changes: &Changes) -> bool {
    is_part_of_environment(change, boxed, changes) || is_checked_out(change, boxed, changes)
}

/// Whether a new worktree or clone has it just as the host's own checkout does.
pub fn is_checked_out(change: &Change, boxed: &Version, changes: &Changes) -> bool {
    let is_copy = |top: &Path| {
        let original = git::original(top, changes).filter(|it| it.is_absolute() && it.join(".git").exists())?;
        let twin = Version::on_host(&resolve(&original).join(change.path.strip_prefix(top).ok()?)).ok()??;
        Some(boxed.same_content(&twin))
    };
    change.host.is_none() && change.path.ancestors().skip(1).take(DEEPEST).find_map(is_copy).unwrap_or(false)
}

/// A new Python environment runs only for one who chooses to use it, like any program that the box has built.
fn is_part_of_environment(change: &Change, boxed: &Version, changes: &Changes) -> bool {
    let name = change.path.file_name().unwrap_or_default();
    let mut tops = change.path.ancestors().skip(2).take(3);
    let is_environment =
        |top: &&Path| boxed_at(changes, &top.join("pyvenv.cfg")).is_some() || top.join("pyvenv.cfg").exists();
    let Some(top) = tops.find(is_environment) else { return false };
    let is_usual = IN_NEW_ENVIRONMENTS.split_whitespace().any(|glob| patterns::matches(OsStr::new(glob), name));
    // Python runs only those lines of a .pth file that start with `import`. An editable install lists its directory.
    let lists_directories = || {
        small_text(boxed).is_some_and(|text| {
            text.split(char::is_control).all(|it| it.is_empty() || it.starts_with('/') && it.is_ascii())
        })
    };
    (is_usual && !top.exists()) || (change.path.extension().is_some_and(|it| it == "pth") && lists_directories())
}

/// Whether a `package.json` runs something at each install which it did not before.
pub fn has_new_install_script(change: &Change, boxed: &Version) -> bool {
    let scripts = |version: &Version| {
        let text = small_text(version)?;
        serde_json::from_str::<serde_json::Value>(text.trim_start_matches('\u{feff}')).ok()?.get("scripts").cloned()
    };
    let [old, new] = [change.host.as_ref(), Some(boxed)].map(|side| side.and_then(scripts).unwrap_or_default());
    let is_unread = small_text(boxed).is_none() && !change.same_content;
    is_unread || INSTALL_SCRIPTS.iter().any(|name| new.get(name).is_some_and(|script| old.get(name) != Some(script)))
}
