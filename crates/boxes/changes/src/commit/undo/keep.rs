//! Keeping what a commit is about to displace.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cordon_base::{Context, Result};

use super::{Entry, InBox, Kept, LABEL, RECORD, Record, Survivor, file_of, own_file_of};
use crate::base::Snapshot;
use crate::commit::plan::Plan;
use crate::dir::Place;
use crate::ledger::Ledger;
use crate::meta::{Kind, Meta, Stamp};
use crate::search::other_names;
use crate::version::Version;
use crate::{Layers, Progress, content, mark, record};

/// Fills the new directory `draft`.
pub(in crate::commit) fn keep(
    layers: &Layers,
    plan: &Plan,
    draft: &Path,
    describe_box: impl FnOnce(&Path) -> io::Result<()>,
    progress: &dyn Progress,
) -> Result<()> {
    for directory in [draft, &draft.join("files"), &draft.join("box")] {
        record::make_directory(directory).cannot_at("make", directory)?;
    }
    describe_box(&draft.join("box")).cannot_at("describe the box in", draft)?;

    let (chosen, survivors) = (&plan.selection.chosen, plan.survivors());
    let outside = links_outside(layers, plan, &survivors);
    progress.begin("keeping", Some(chosen.len()));
    let (mut entries, mut copies) = (Vec::new(), HashMap::new());
    for (index, change) in chosen.iter().enumerate() {
        progress.advance();
        let mut survivor = None;
        if let Some(host) = &change.host {
            let inside = survivors.get(&host.meta.stamp).copied();
            let (file, is_rewritten) = (file_of(draft, index), inside.is_some_and(|(_, is_rewritten)| is_rewritten));
            let saved = match copies.insert(host.meta.stamp, file.clone()) {
                _ if inside.is_some() && !is_rewritten => Ok(()),
                Some(first) if host.meta.kind == Kind::File => fs::hard_link(first, &file),
                _ => save(host, &file, is_rewritten),
            };
            saved.cannot_at("keep a copy of", &change.path)?;
            let path = inside.map(|(path, _)| path).or(outside.get(&host.meta.stamp).map(PathBuf::as_path));
            survivor = path.map(|path| Survivor { path: path.into(), is_rewritten });
        }
        let in_box = match &change.boxed {
            _ if plan.selection.programs.contains(&change.path) => InBox::Nothing,
            Some(made) if made.text.is_some() => {
                copy(&made.as_stored(), &own_file_of(draft, index)).cannot_at("keep the box's", &change.path)?;
                InBox::Own
            }
            _ => InBox::Same,
        };
        entries.push(Entry {
            path: (&change.path).into(),
            before: change.host.as_ref().map(|host| Meta { attrs: mark::attrs_with_mark(host), ..host.meta.clone() }),
            after: change.boxed.as_ref().map(snapshot),
            survivor,
            overruled: change.start.as_ref().map(|start| start.base.clone()),
            in_box,
        });
    }

    let now = SystemTime::now();
    let first_run = layers.runs.first().map(|run| run.started);
    let moves = Ledger::load(layers)?.moves;
    let kept = Record {
        committer: plan.committer,
        committed_at: now.into(),
        new_times: plan.new_times,
        first_run,
        entries,
        moves,
    };
    record::save(&draft.join(RECORD), &kept)?;
    let bytes = plan.bytes_to_keep() + fs::metadata(draft.join(RECORD)).cannot_at("read", draft)?.len();
    cordon_base::durable::replace(&draft.join(LABEL), Kept::label(now, bytes, &layers.name).as_bytes())
        .cannot_at("write", draft)
}

fn snapshot(boxed: &Version) -> Snapshot {
    let Meta { kind, size, .. } = boxed.meta;
    let digest = if kind == Kind::Dir { None } else { boxed.digest() };
    Snapshot { kind, size, attrs: boxed.meta.attrs.clone(), stamp: None, digest }
}

/// A file that is about to lose its only name is kept by giving it another. Any other is copied.
fn save(host: &Version, to: &Path, is_rewritten: bool) -> io::Result<()> {
    let place = Place::of(&host.source)?;
    let link = || rustix::fs::linkat(&place.dir, place.entry().name, rustix::fs::CWD, to, rustix::fs::AtFlags::empty());
    match host.meta.kind {
        Kind::File if host.meta.links == 1 && !is_rewritten && link().is_ok() => Ok(()),
        Kind::File => copy(host, to),
        Kind::Symlink => symlink(place.entry().read_link()?, to),
        Kind::Dir | Kind::Fifo | Kind::Socket | Kind::Device => Ok(()),
    }
}

fn copy(file: &Version, to: &Path) -> io::Result<()> {
    content::copy(&file.open_file()?, &File::options().write(true).create_new(true).mode(0o600).open(to)?)
}

/// For each displaced file that has a hard link which the commit leaves alone, that link, if it can be found.
fn links_outside(layers: &Layers, plan: &Plan, survivors: &HashMap<Stamp, (&Path, bool)>) -> HashMap<Stamp, PathBuf> {
    let mut names: HashMap<Stamp, Vec<&Version>> = HashMap::new();
    for host in plan.displaced_files().filter(|host| host.meta.links > 1 && !survivors.contains_key(&host.meta.stamp)) {
        names.entry(host.meta.stamp).or_default().push(host);
    }
    names.retain(|_, names| names.len() < names[0].meta.links as usize);
    let mut others = other_names(layers, &Vec::from_iter(names.values().map(|names| names[0])));
    let outside = names.into_iter().filter_map(|(file, names)| {
        let is_outside = |path: &PathBuf| names.iter().all(|name| name.source != *path);
        Some((file, others.remove(&names[0].source)?.into_iter().find(is_outside)?))
    });
    outside.collect()
}
