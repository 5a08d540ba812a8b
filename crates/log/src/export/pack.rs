//! Writing an export.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use super::envelope::Draft;
use super::manifest::{Entry, MOST_RECORDINGS, Manifest, write_number};
use crate::error::Doing;
use crate::{Error, Hash, Inventory, RecordingName, Result, Shelf, Store};

const LEVEL: i32 = 3;

#[derive(Clone, Debug)]
pub struct Exported {
    pub recordings: Vec<(RecordingName, Inventory)>,
    /// The size of the file, and how much of that is events and how much stored files.
    pub bytes: u64,
    pub log_bytes: u64,
    pub file_bytes: u64,
}

/// Writes recordings, as far as they go now, to the file `path`. It appears whole or not at all.
pub fn export(shelf: &Shelf, names: &[RecordingName], path: &Path) -> Result<Exported> {
    if !(1..=MOST_RECORDINGS).contains(&names.len()) {
        let cause = format!("one export holds from 1 to {MOST_RECORDINGS} recordings");
        return Err(Error::refused(cause, "export them to several files"));
    }
    let mut draft = Draft::new(path)?;
    let recordings = names.iter().map(|name| Ok((name.clone(), shelf.get(name).inventory()?)));
    let recordings: Vec<_> = recordings.collect::<Result<_>>()?;
    if let Some((name, _)) = recordings.iter().find(|(_, inventory)| !inventory.is_fully_known) {
        return Err(Error::refused(
            format!("a later cordon made {name}, and only it knows all that it uses"),
            "upgrade cordon",
        ));
    }

    let mut seen = HashSet::new();
    let contents = recordings.iter().flat_map(|(_, inventory)| &inventory.contents);
    let contents = Vec::from_iter(contents.copied().filter(|hash| seen.insert(*hash)));
    let entry = |(name, inventory): &(RecordingName, Inventory)| Entry {
        name: name.to_string(),
        head: inventory.head.0.to_vec(),
        bytes: inventory.log_bytes,
    };
    let manifest = Manifest {
        recordings: recordings.iter().map(entry).collect(),
        contents: contents.len() as u64,
        content_bytes: contents.iter().map(|hash| shelf.store().size(*hash)).sum::<Result<_>>()?,
    };

    let log_bytes = draft.frame(LEVEL, |output| {
        manifest.write(output).doing("write", path)?;
        recordings.iter().try_for_each(|(name, inventory)| {
            let log = shelf.get(name).log;
            let log = File::open(&log).doing("open", &log)?;
            io::copy(&mut log.take(inventory.log_bytes), output).map(drop).doing("write", path)
        })
    })?;
    let file_bytes =
        draft.frame(LEVEL, |output| contents.iter().try_for_each(|hash| put(shelf.store(), *hash, output, path)))?;
    let bytes = draft.seal(manifest.unpacked_bytes())?;
    draft.publish()?;
    Ok(Exported { recordings, bytes, log_bytes, file_bytes })
}

fn put(store: &Store, hash: Hash, output: &mut dyn Write, path: &Path) -> Result<()> {
    let (mut file, size) = (store.open_checked(hash)?, store.size(hash)?);
    write_number(output, size).and_then(|()| io::copy(&mut file, output)).map(drop).doing("write", path)
}
