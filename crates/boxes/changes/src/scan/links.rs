//! Working out which of a box's files are hard links to each other, and to files on the host.
//!
//! An overlay that root mounted keeps a host file's links together. The box's copy has a link in the overlay's *index*,
//! names the host's inode by its file handle, and shows under every name of that inode.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};

use super::boxed::Boxed;
use super::directory::Directory;
use super::read::Sides;
use crate::Layers;
use crate::change::{Change, LinkGroup, Sharing, Visibility};
use crate::conflict::Conflict;
use crate::dir::{Dir, found};
use crate::meta::Kind;
use crate::search::other_names;
use crate::version::Version;

/// A host file with several links, by one of the names that the box has had to do with.
struct Linked {
    host: Version,
    conflict: Option<Conflict>,
}

#[derive(Default)]
pub(super) struct Links {
    /// The key is the file handle.
    on_host: HashMap<Vec<u8>, Linked>,
}

impl Links {
    pub fn observe(&mut self, parent: &Directory, name: &OsStr, sides: &Sides, conflict: Option<Conflict>) {
        if let (Some(dir), Some(host)) = (&parent.host, &sides.host)
            && host.meta.kind == Kind::File
            && host.meta.links > 1
            && let Ok(handle) = cordon_sys::file_handle::file_handle(dir, name)
        {
            let linked = self.on_host.entry(handle).or_insert(Linked { host: host.clone(), conflict });
            linked.conflict = linked.conflict.or(conflict);
        }
    }

    /// Ties each group of links to the host file that it is, if any, and so settles the undecided changes. Where the
    /// box has changed such a file, adds a change for each of its names that was not `visited`.
    pub fn resolve(
        self,
        layers: &Layers,
        mut changes: Vec<Change>,
        visited: impl Fn(&Path) -> bool,
    ) -> Result<Vec<Change>> {
        let mut twins: HashMap<LinkGroup, (Sharing, Option<Conflict>)> = HashMap::new();
        let (copies, mut unvisited) = (self.copies(layers)?, Vec::new());
        let is_stale =
            |copy: &Version, host: &Version| !(copy.meta.attrs == host.meta.attrs && copy.same_content(host));
        let copies = Vec::from_iter(copies.into_iter().map(|(copy, it)| (is_stale(&copy, &it.host), copy, it)));
        let stale = copies.iter().filter(|(stale, ..)| *stale).map(|(.., linked)| &linked.host);
        let mut names = other_names(layers, &Vec::from_iter(stale));
        for (stale, copy, Linked { host, conflict }) in copies {
            let others: Vec<PathBuf> = names.remove(&host.source).unwrap_or_default();
            let unlisted = if stale { (host.meta.links - 1).saturating_sub(others.len() as u32) } else { 0 };
            let sharing = Sharing::Host { twin: Box::new(host.clone()), stale, unlisted };
            let conflict = conflict.filter(|_| stale);
            for path in others.into_iter().filter(|path| !visited(path)) {
                let (host, same_content) = (Version::new(host.meta.clone(), path.clone()), copy.same_content(host));
                let change = Change::new(path, Some(host), Some(copy.clone()));
                unvisited.push(Change { sharing: sharing.clone(), conflict, same_content, ..change });
            }
            twins.insert(copy.meta.stamp.inode, (sharing, conflict));
        }

        for change in changes.iter().filter(|it| it.visibility == Visibility::Undecided && it.conflict.is_none()) {
            if let (Sharing::Group(group), Some(host)) = (&change.sharing, &change.host) {
                let sharing = || Sharing::Host { twin: Box::new(host.clone()), stale: false, unlisted: 0 };
                twins.entry(*group).or_insert_with(|| (sharing(), None));
            }
        }
        changes.retain_mut(|change| {
            let undecided = change.visibility == Visibility::Undecided;
            let Sharing::Group(group) = &change.sharing else { return !undecided };
            let Some((sharing @ Sharing::Host { twin, .. }, conflict)) = twins.get(group) else { return !undecided };
            let is_twin = change.host.as_ref().is_some_and(|host| host.meta.stamp.inode == twin.meta.stamp.inode);
            let is_no_change = undecided && (is_twin || change.conflict.is_some());
            (change.sharing, change.visibility) = (sharing.clone(), Visibility::Listed);
            change.conflict = change.conflict.or(*conflict);
            !is_no_change
        });
        changes.extend(unvisited);
        Ok(changes)
    }

    /// The box's copy of each observed file that it has one of. Only the index is sure to hold it, since the box may
    /// have deleted the name through which it wrote.
    fn copies(&self, layers: &Layers) -> Result<Vec<(Version, &Linked)>> {
        let mut copies = Vec::new();
        if self.on_host.is_empty() {
            return Ok(copies);
        }
        for overlay in found(fs::read_dir(&layers.work)).cannot_at("list", &layers.work)?.into_iter().flatten() {
            let index = overlay.cannot_at("list", &layers.work)?.path().join("index");
            let Some(dir) = found(Dir::open(&index)).cannot_at("open", &index)? else { continue };
            for name in dir.names().cannot_at("list", &index)? {
                let Some(copy) = Boxed::in_upper(layers, dir.entry(&name), index.join(&name))? else { continue };
                let linked = copy.markers.origin_handle().and_then(|handle| self.on_host.get(handle));
                copies.extend(
                    linked.filter(|_| copy.version.meta.kind == Kind::File).map(|linked| (copy.version, linked)),
                );
            }
        }
        Ok(copies)
    }
}
