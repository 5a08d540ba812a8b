//! Questions about the current task's descriptors.

use cordon_monitor::Result;

use super::open_file::OpenFile;
use crate::current::Current;

/// Returns what a descriptor names, or `None` if it is not open. That is noted in the event if it is news.
pub fn look_up(current: &mut Current, fd: u32) -> Result<Option<OpenFile>> {
    let Some(file) = current.task.pidfd.descriptor(fd)? else { return Ok(None) };
    if let Some(news) = current.space.descriptors.update(&file) {
        current.note(news);
    }
    Ok(Some(file))
}

/// Whether a descriptor is known to be a socket that the agent could write to unwatched.
pub fn is_plain_socket(current: &Current, fd: u32) -> bool {
    current.task.uses_agent && current.space.descriptors.is_socket_granted_writes(fd)
}

/// Whether a file is the list of a leader's own mappings, which each follower must be given in its own addresses.
pub fn lists_leaders_mappings(current: &Current, file: &OpenFile) -> bool {
    if !current.space.has_followers || !file.status.is_regular() || file.status.size != 0 {
        return false;
    }
    let path = file.path();
    path.starts_with(format!("/proc/{}/", current.task.ids.inner_pid).as_bytes()) && path.ends_with(b"maps")
}
