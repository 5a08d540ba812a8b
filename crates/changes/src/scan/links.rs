//! Working out which of a box's files are hard links to each other, and to files on the host.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::Path;
use std::rc::Rc;

use super::folder::Folder;
use super::read::Sides;
use crate::change::{Change, LinkGroup, Sharing, Version, Visibility};
use crate::meta::Kind;

/// A mount, and a file handle within it.
type Handle = (Rc<Path>, Vec<u8>);

#[derive(Default)]
pub(super) struct Links {
    on_host: HashMap<Handle, Version>,
    origins: HashMap<LinkGroup, Handle>,
}

impl Links {
    /// An overlay that root mounted keeps a host file's links together: the copy in the upper layer has one more link,
    /// in the overlay's index, and names the host's inode by its file handle.
    pub fn observe(&mut self, parent: &Folder, name: &OsStr, sides: &Sides) {
        if let (Some(dir), Some(host)) = (&parent.host, &sides.host)
            && host.meta.kind == Kind::File
            && host.meta.links > 1
            && let Ok(handle) = cordon_sys::file_handle::file_handle(dir, name)
        {
            self.on_host.insert((Rc::clone(&parent.mount), handle), host.clone());
        }
        if let Some(boxed) = &sides.boxed
            && let (Sharing::Group(group), Some(handle)) = (boxed.sharing(), boxed.markers.origin_handle())
        {
            self.origins.insert(group, (Rc::clone(&parent.mount), handle.to_vec()));
        }
    }

    /// Ties each group of links to the host file that it is, if any, and so settles the undecided changes.
    pub fn resolve(self, mut changes: Vec<Change>) -> Vec<Change> {
        let twin_of = |(group, origin): (&LinkGroup, &Handle)| Some((*group, self.on_host.get(origin)?.clone()));
        let mut twins: HashMap<LinkGroup, Version> = self.origins.iter().filter_map(twin_of).collect();
        for change in changes.iter().filter(|it| it.visibility == Visibility::Undecided && it.conflict.is_none()) {
            if let (Sharing::Group(group), Some(host)) = (&change.sharing, &change.host) {
                twins.entry(*group).or_insert_with(|| host.clone());
            }
        }
        changes.retain_mut(|change| {
            let undecided = change.visibility == Visibility::Undecided;
            let (Sharing::Group(group), Some(boxed)) = (&change.sharing, &change.boxed) else { return !undecided };
            let Some(twin) = twins.get(group) else { return !undecided };
            let is_twin = change.host.as_ref().is_some_and(|host| host.meta.stamp.inode == twin.meta.stamp.inode);
            let stale =
                self.origins.contains_key(group) && !(boxed.meta.attrs == twin.meta.attrs && boxed.same_content(twin));
            change.sharing = Sharing::Host { twin: Box::new(twin.clone()), stale };
            change.visibility = Visibility::Listed;
            !(undecided && (is_twin || change.conflict.is_some()))
        });
        changes
    }
}
