//! Turning a changed registry file into the changes to its keys and values.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::SystemTime;

use cordon_base::{Context, Result};
use cordon_registry::{Edit, HEADER, Hive, Root, Unreadable};

use crate::change::{Change, Sharing, Verb, Visibility};
use crate::conflict::Conflict;
use crate::meta::{Kind, Time};
use crate::version::Version;
use crate::{Layers, dir};

/// A new prefix has under 2 MB, and one with an office suite some tens.
const MAX_BYTES: u64 = 128 << 20;

/// For each registry file in a box, the text of the one that it derives from.
pub(crate) type Bases = HashMap<OsString, String>;

/// A key or value that a box changed.
pub struct RegistryChange {
    /// Tells it from the others of one scan, as its path need not.
    pub number: usize,
    /// The registry file that holds it.
    pub file: Arc<Path>,
    pub edit: Edit,
}

/// A registry file that is merged, and never replaced.
pub(crate) struct HiveFile {
    pub change: Change,
    pub host: Hive,
}

#[derive(Default)]
pub(crate) struct Registries {
    pub files: Vec<HiveFile>,
    /// A key comes just before what is in it.
    pub changes: Vec<RegistryChange>,
}

impl RegistryChange {
    pub fn verb(&self) -> Verb {
        match self.edit.presence() {
            (false, _) => Verb::Added,
            (_, false) => Verb::Deleted,
            _ => Verb::Modified,
        }
    }

    pub fn prefix(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }
}

impl Registries {
    /// Takes over `change` if it is to a registry file, and both sides can be read. Otherwise gives it back.
    ///
    /// The box took its copy no earlier than `since`. `bases` is brought up to date.
    pub fn take(&mut self, layers: &Layers, mut change: Change, bases: &mut Bases, since: Time) -> Option<Change> {
        let (Some(root), Some(host), Some(boxed)) = (root_of(&change.path), &change.host, &change.boxed) else {
            return Some(change);
        };
        let is_plain = matches!(change.sharing, Sharing::Alone) && !layers.is_out_of_sight(&change.path);
        if !is_plain || boxed.meta.kind != Kind::File || !begins_as_hive(host) {
            return Some(change);
        }
        match compare(root, [host, boxed], change.conflict, bases, since.into()) {
            Ok((host, edits)) => {
                let (file, numbers) = (Arc::from(&*change.path), self.changes.len()..);
                let numbered = |(number, edit)| RegistryChange { number, file: Arc::clone(&file), edit };
                self.changes.extend(numbers.zip(edits).map(numbered));
                self.files.push(HiveFile { change, host });
                None
            }
            Err(why) => {
                change.unreadable = Some(why.into());
                Some(change)
            }
        }
    }
}

impl HiveFile {
    /// The change that gives the host's file these edits and nothing else.
    pub fn merged<'a>(mut self, edits: impl DoubleEndedIterator<Item = &'a Edit>, now: Time) -> Change {
        self.host.apply(edits, SystemTime::from(now).into());
        let mut boxed = self.change.host.clone();
        if let (Some(merged), Some(own)) = (&mut boxed, &self.change.boxed) {
            merged.source.clone_from(&own.source);
            merged.set_text(self.host.to_string().into_bytes());
            merged.meta.attrs.mtime = now;
        }
        let (visibility, sharing) = (Visibility::Unlisted, Sharing::Severed);
        Change { boxed, conflict: None, start: None, same_content: false, visibility, sharing, ..self.change }
    }
}

/// Whether a change puts a whole registry file in place, or something else in the place of one.
pub(crate) fn is_hive(change: &Change) -> bool {
    root_of(&change.path).is_some() && change.host.iter().chain(&change.boxed).any(begins_as_hive)
}

fn root_of(path: &Path) -> Option<Root> {
    Root::of_file(path.file_name()?.as_bytes())
}

fn begins_as_hive(version: &Version) -> bool {
    let mut start = [0; HEADER.len()];
    version.meta.kind == Kind::File
        && version.open().is_ok_and(|mut file| file.read_exact(&mut start).is_ok())
        && start == HEADER.as_bytes()
}

/// The host's hive and the box's edits, or why there is no telling.
fn compare(
    root: Root,
    [host, boxed]: [&Version; 2],
    conflict: Option<Conflict>,
    bases: &mut Bases,
    since: SystemTime,
) -> Result<(Hive, Vec<Edit>), String> {
    let read = |version, whose| read(version).map_err(|why| format!("in the {whose} file, {why}"));
    // A run of Wine does not return until this is done, and nearly all of it is parsing.
    let (on_host, in_box) = thread::scope(|scope| {
        let other = thread::Builder::new().spawn_scoped(scope, || read(boxed, "box's"));
        let on_host = read(host, "host's");
        (on_host, other.ok().and_then(|other| other.join().ok()).unwrap_or_else(|| read(boxed, "box's")))
    });
    let ((host_text, on_host), (_, in_box)) = (on_host?, in_box?);
    let is_as_scanned = dir::stat(&host.source).is_ok_and(|now| now.is_some_and(|it| it.stamp == host.meta.stamp));
    let mut base = match bases.get(host.source.as_os_str()) {
        Some(text) if *text == host_text => None,
        Some(text) => Some(Hive::parse(text.as_bytes()).map_err(|why| format!("in cordon's notes, {why}"))?),
        None if conflict.is_none() && is_as_scanned => None,
        None => Some(Hive::infer_base(&on_host, &in_box, since)),
    };
    if let Some(base) = &mut base {
        base.settle(&on_host, &in_box);
    }
    let edits = cordon_registry::edits(root, base.as_ref().unwrap_or(&on_host), &on_host, &in_box);
    bases.insert(host.source.clone().into(), base.map_or(host_text, |base| base.to_string()));
    Ok((on_host, edits.map_err(|why| why.to_string())?))
}

fn read(version: &Version) -> Result<(String, Hive), Box<dyn std::error::Error>> {
    let mut bytes = Vec::new();
    version.open()?.take(MAX_BYTES + 1).read_to_end(&mut bytes).cannot_at("read", &version.source)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Unreadable::TooLarge.into());
    }
    let hive = Hive::parse(&bytes)?;
    Ok((String::from_utf8(bytes)?, hive))
}
