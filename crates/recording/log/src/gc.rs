//! Frees the content, caches and leftovers that no recording uses. [`crate::claims`] says why that is safe at any time.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cordon_base::{Diagnostic, Result};

use crate::catalog::{Catalog, RecordingName};
use crate::claims::AllClaims;
use crate::directory::{Freed, is_draft, is_held, list, remove};
use crate::hash::Hash;
use crate::recording::Recording;
use crate::segment::PREAMBLE_BYTES;
use crate::{hash_cache, scratch};

/// Recorders wait while this many files are removed.
const BATCH: usize = 64;
/// A file that is being stored is written to more often than this.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

/// It makes no file and no directory, so it works on a full disk.
pub fn collect_garbage(catalog: &Catalog) -> Result<Freed> {
    [scratch::clear(catalog), free_caches(catalog), free_content(catalog)].into_iter().sum()
}

/// Frees the caches of logs that have gone, and unfinished ones. A command that is writing one does without it.
fn free_caches(catalog: &Catalog) -> Result<Freed> {
    let is_orphan = |path: &Path| {
        path.extension().is_some_and(|it| it == "index" || it == "checkpoints") && !path.with_extension("").exists()
    };
    let all = list(catalog.log_directory())?;
    all.iter().filter(|path| is_draft(path) || is_orphan(path)).map(|path| remove(path)).sum()
}

fn free_content(catalog: &Catalog) -> Result<Freed> {
    let store = catalog.content_directory();
    if !store.exists() {
        return Ok(Freed::default());
    }
    let (mut all_claims, claims) = AllClaims::open(&store)?;
    let mut freed = vec![claims];

    // Files are listed before logs, so whoever made one of them is among those logs or claims.
    let (named, unfinished) = list_store(&store)?;
    let names = catalog.names()?;
    let mut is_busy = !all_claims.is_empty()?;
    for name in &names {
        is_busy |= is_held(&catalog.get(name).log)?;
    }
    let mut used = HashSet::new();
    let stored = HashSet::from_iter(named.iter().map(|(hash, _)| *hash));
    for name in &names {
        add_uses(catalog, name, &stored, &mut used)?;
    }

    for path in unfinished.iter().filter(|path| !is_busy || is_older(path, ABANDONED_AFTER)) {
        freed.push(remove(path)?);
    }
    let unused = Vec::from_iter(named.into_iter().filter(|(hash, _)| !used.contains(hash)));
    for batch in unused.chunks(BATCH) {
        let _still = all_claims.freeze(&mut used)?;
        let batch = batch.iter().filter(|(hash, _)| !used.contains(hash));
        freed.push(batch.map(|(_, path)| remove(path)).sum::<Result<_>>()?);
    }
    Ok(freed.into_iter().sum())
}

fn add_uses(catalog: &Catalog, name: &RecordingName, stored: &HashSet<Hash>, used: &mut HashSet<Hash>) -> Result<()> {
    let recording = catalog.get(name);
    let cannot_tell = |why: &str, remedy: &str| {
        let cause = format!("cannot tell what {name} uses, so no content was freed: {why}");
        Err(Diagnostic::new(cause, format!("{remedy}, or remove it with `cordon rm {name}`")))
    };
    // A recorder claims all that it uses, and a log that was cut short before its header uses nothing.
    if is_held(&recording.log)? || fs::metadata(&recording.log).is_ok_and(|it| it.len() <= PREAMBLE_BYTES as u64) {
        return Ok(());
    }
    match read_uses(&recording, stored, used) {
        Ok(true) => {}
        Ok(false) => return cannot_tell("a later cordon made it", "upgrade cordon"),
        Err(error) if error.kind == cordon_base::ErrorKind::TooNew => {
            return cannot_tell("a later cordon made it", "upgrade cordon");
        }
        Err(error) if error.kind == cordon_base::ErrorKind::Unfaithful => {
            return cannot_tell(&error.cause, "restore it from a copy");
        }
        Err(error) if error.is_errno(rustix::io::Errno::NOENT) => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Adds to `used` the stored contents that a log names, and returns whether this release understands all of the log. It
/// may name content that a power cut has lost.
fn read_uses(recording: &Recording, stored: &HashSet<Hash>, used: &mut HashSet<Hash>) -> Result<bool> {
    let mut reader = recording.read()?;
    while let Some(event) = reader.next_event()? {
        for hash in event.contents() {
            used.extend(stored.get(&Hash::from_field(hash)?));
        }
    }
    Ok(reader.segments.is_fully_known())
}

/// A file in the store, and the content that it is, or is a cache for.
type Named = (Hash, PathBuf);

/// Also returns the files that were being written. Whatever else is there is not this release's to remove.
fn list_store(store: &Path) -> Result<(Vec<Named>, Vec<PathBuf>)> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let (mut named, mut unfinished) = (Vec::new(), Vec::new());
    for entry in list(store)? {
        let directory = name(&entry);
        if is_draft(&entry) {
            unfinished.push(entry);
        } else if entry.is_dir() {
            named.extend(list(&entry)?.into_iter().filter_map(|path| {
                let hash = match directory.as_str() {
                    "known" => return Some((hash_cache::hash_in(&path)?, path)),
                    "derived" => name(&path).split_once('.')?.0.to_owned(),
                    prefix => format!("{prefix}{}", name(&path)),
                };
                Some((hash.parse().ok()?, path))
            }));
        }
    }
    Ok((named, unfinished))
}

fn is_older(path: &Path, age: Duration) -> bool {
    fs::metadata(path).and_then(|it| it.modified()).is_ok_and(|time| time.elapsed().is_ok_and(|it| it > age))
}
