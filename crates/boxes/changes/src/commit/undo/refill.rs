//! Giving a box its committed changes again, before they leave the host.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cordon_base::{Context, Result};
use rustix::fs::{self, AtFlags, FileType, Mode, RenameFlags, XattrFlags};

use super::{InBox, Reversal, own_file_of};
use crate::base::{Base, Intent, Snapshot};
use crate::change::{Change, Visibility, index_of};
use crate::commit::{Committer, attrs};
use crate::dir::{Dir, Entry, Place};
use crate::ledger::{Ledger, Note};
use crate::meta::{Attrs, GROUP, Kind, Time};
use crate::overlay::{self, Markers};
use crate::version::Version;
use crate::{Layers, Privilege, Progress, content, error};

/// Where an entry is built, in the box's directory.
const DRAFT: &str = ".draft-entry";

/// Puts the host's version of each committed path into the stopped box, unless that has a newer one of its own.
/// Until the host is changed back, this makes no difference to the box, so it can be repeated after a crash.
pub fn refill_box(reversal: &Reversal, layers: &Layers, committer: Committer, progress: &dyn Progress) -> Result<()> {
    let is_undone = |path: &Path| {
        index_of(&reversal.changes, path).is_some_and(|index| reversal.changes[index].removes_directory())
    };
    let renames = crate::scan_and_note(layers, progress)?.renames;
    if let Some(rename) = renames.iter().find(|rename| is_undone(&rename.from)) {
        return Err(error::renamed_since(&rename.from));
    }

    progress.begin("refilling the box", Some(reversal.changes.len()));
    let mut ledger = Ledger::load(layers)?;
    let mut upper = Upper::open(layers, committer, reversal.record.new_times).cannot_at("open", &layers.upper)?;
    let entries: HashMap<&Path, _> = reversal
        .record
        .entries
        .iter()
        .enumerate()
        .map(|(index, entry)| (Path::new(&entry.path), (index, entry)))
        .collect();
    for change in &reversal.changes {
        progress.advance();
        let (index, entry) = entries[&*change.path];
        let version = match entry.in_box {
            InBox::Same => change.host.clone(),
            InBox::Own => change
                .host
                .as_ref()
                .map(|host| Version::new(host.meta.clone(), own_file_of(reversal.kept.directory(), index))),
            InBox::Nothing => continue,
        };
        upper.put(change, version.as_ref()).cannot_at("restore the box's", &change.path)?;
        if change.visibility == Visibility::Listed {
            let base = entry.overruled.clone().unwrap_or_else(|| base_of(change));
            ledger.notes.insert((&change.path).into(), Note::new(base));
            ledger.bases.remove(change.path.as_os_str());
        }
    }
    upper.finish().cannot_at("write", &layers.upper)?;
    let moves = reversal.record.moves.iter().filter(|(to, _)| entries.contains_key(Path::new(to)));
    ledger.moves.extend(moves.map(|(to, from)| (to.clone(), from.clone())));
    ledger.noted_at = Some(Time::now());
    ledger.save(layers)
}

/// What the host is about to have again. It will be another inode, so only its content can name it.
fn base_of(change: &Change) -> Base {
    let Some(mut old) = change.boxed.clone() else { return Base::Absent };
    old.meta.attrs.xattrs.retain(|name, _| overlay::is_carried(name));
    if old.meta.is_dir() {
        return Base::Directory(Box::new(old.meta.attrs));
    }
    Base::Snapshot(Box::new(Snapshot::new(&old.meta, None, Intent::Write, || old.digest())))
}

/// An upper layer that is not mounted.
struct Upper<'a> {
    layers: &'a Layers,
    committer: Committer,
    top: Dir,
    new_times: Option<(Time, Time)>,
    /// The time that each directory must end with, since filling it changes that.
    directories: BTreeMap<PathBuf, Time>,
    /// Where the copy is of each host inode that has several names.
    linked: HashMap<u64, PathBuf>,
}

impl<'a> Upper<'a> {
    fn open(layers: &'a Layers, committer: Committer, new_times: Option<(Time, Time)>) -> io::Result<Self> {
        let mut upper = Self {
            layers,
            committer,
            new_times,
            top: Dir::open(&layers.directory)?,
            directories: BTreeMap::new(),
            linked: HashMap::new(),
        };
        upper.top.entry(DRAFT).remove_tree()?;
        upper.reach(Path::new("/"))?;
        Ok(upper)
    }

    /// Gives the box `version` at the path of `change`, or with none a deletion.
    fn put(&mut self, change: &Change, version: Option<&Version>) -> io::Result<()> {
        let (Some(directory), Some(name)) = (change.path.parent(), change.path.file_name()) else { return Ok(()) };
        if version.is_some_and(|version| version.meta.is_dir()) {
            return self.reach(&change.path)?.map_or(Ok(()), |dir| self.note_group(change, dir.entry(".")));
        }
        let Some(dir) = self.reach(directory)? else { return Ok(()) };
        if dir.entry(name).stat()?.is_some() {
            return Ok(());
        }
        let draft = self.top.entry(DRAFT);
        match version {
            None => fs::mknodat(draft.dir, draft.name, FileType::CharacterDevice, Mode::empty(), 0)?,
            Some(version) => match self.linked.get(&version.meta.stamp.inode).filter(|_| version.meta.links > 1) {
                Some(first) => fs::linkat(fs::CWD, first, draft.dir, draft.name, AtFlags::empty())?,
                None if self.copy(version, draft)? => {
                    self.note_group(change, draft)?;
                    self.linked.insert(version.meta.stamp.inode, self.layers.in_upper(&change.path));
                }
                None => return Ok(()),
            },
        }
        Ok(fs::renameat_with(&self.top, DRAFT, &dir, name, RenameFlags::NOREPLACE)?)
    }

    /// If the commit gave a file or directory its group, notes that on a rootless box's version of it, as the box had.
    fn note_group(&self, change: &Change, entry: Entry) -> io::Result<()> {
        let (Privilege::Rootless { user, .. }, Some(committed)) = (self.layers.privilege, &change.host) else {
            return Ok(());
        };
        let (owner, earlier) = (committed.meta.attrs.owner, change.boxed.as_ref().map(|it| it.meta.attrs.owner));
        let can_hold = matches!(committed.meta.kind, Kind::File | Kind::Dir);
        if can_hold && owner.uid == user.uid && owner.gid != earlier.unwrap_or(user).gid {
            fs::lsetxattr(entry.short_path(), GROUP, owner.gid.to_string().as_bytes(), XattrFlags::empty())?;
        }
        Ok(())
    }

    /// Says whether a box can hold such a thing.
    fn copy(&self, version: &Version, to: Entry) -> io::Result<bool> {
        match version.meta.kind {
            Kind::File => content::copy(&version.open_file()?, &to.create_file()?)?,
            Kind::Symlink => fs::symlinkat(Place::of(&version.source)?.entry().read_link()?, to.dir, to.name)?,
            Kind::Fifo => fs::mknodat(to.dir, to.name, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?,
            Kind::Dir | Kind::Socket | Kind::Device => return Ok(false),
        }
        attrs::set(to, &self.in_boxs_terms(&version.meta.attrs), self.committer)?;
        attrs::set_times(to, None, self.as_written(version.meta.attrs.mtime)).map(|()| true)
    }

    /// Moves a time that the commit gave back into the box's last run, so that the next commit renews it too.
    fn as_written(&self, time: Time) -> Time {
        match (self.new_times, self.layers.runs.last().and_then(|run| run.ended)) {
            (Some((first, last)), Some(ended)) if (first..=last).contains(&time) => {
                Time::from(ended) - SystemTime::from(last).duration_since(time.into()).unwrap_or_default()
            }
            _ => time,
        }
    }

    /// Opens the box's version of a host directory, copying it up if need be. `None` if the box no longer sees the host
    /// there.
    fn reach(&mut self, directory: &Path) -> io::Result<Option<Dir>> {
        let (parent, name) = match directory.parent().zip(directory.file_name()) {
            Some((parent, name)) => (self.reach(parent)?, name),
            None => (Some(Dir::open(&self.layers.directory)?), self.layers.upper.file_name().unwrap_or_default()),
        };
        let Some(parent) = parent else { return Ok(None) };
        let entry = parent.entry(name);
        if self.directories.contains_key(directory) {
            return entry.open_dir().map(Some);
        }
        let attrs = match entry.meta()? {
            Some(mut own) => {
                if !own.is_dir() || Markers::take(&mut own.attrs.xattrs, self.layers.privilege).opaque {
                    return Ok(None);
                }
                own.attrs
            }
            None => {
                let Some(host) =
                    Version::on_host(directory).map_err(io::Error::other)?.filter(|host| host.meta.is_dir())
                else {
                    return Ok(None);
                };
                fs::mkdirat(&parent, name, Mode::RWXU)?;
                let attrs = self.in_boxs_terms(&host.meta.attrs);
                attrs::set(entry, &attrs, self.committer)?;
                let origin = [overlay::prefix(self.layers.privilege), b"origin"].concat();
                fs::lsetxattr(entry.short_path(), &origin[..], &[], XattrFlags::empty())?;
                attrs
            }
        };
        self.directories.insert(directory.into(), self.as_written(attrs.mtime));
        entry.open_dir().map(Some)
    }

    /// All in a rootless box is its user's, who has no more access to someone else's than on the host.
    fn in_boxs_terms(&self, host: &Attrs) -> Attrs {
        let Privilege::Rootless { user, as_root } = self.layers.privilege else { return host.clone() };
        let class = if host.owner.uid == user.uid || as_root {
            6
        } else if host.owner.gid == user.gid {
            3
        } else {
            0
        };
        Attrs { owner: user, mode: host.mode & !0o700 | (host.mode >> class & 0o7) << 6, ..host.clone() }
    }

    fn finish(self) -> io::Result<()> {
        for (directory, &mtime) in &self.directories {
            attrs::set_times(Place::of(&self.layers.in_upper(directory))?.entry(), None, mtime)?;
        }
        Ok(fs::syncfs(self.top.reopen()?)?)
    }
}
