//! A [`History`], kept beside its log. It can be deleted at any time, and is made again when next needed.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cordon_base::draft::Draft;
use cordon_base::durable::directory_of;
use cordon_base::{Context, OrLog, Result};

use crate::history::History;
use crate::investigation::Investigation;

/// Raise this whenever a scan of the same log would give another history.
const VERSION: u32 = 7;

pub fn load_or_build(investigation: Investigation, build: fn(Investigation) -> Result<History>) -> Result<History> {
    let (log, index) = (&investigation.recording.log, investigation.recording.index());
    // Taken first: if the log grows meanwhile, the index is stale and not wrong.
    let status = fs::metadata(log).cannot_at("read", log)?;
    let key = format!("{VERSION} {} {} {}.{}", status.ino(), status.len(), status.ctime(), status.ctime_nsec());
    if let Some(history) = load(&index, &key) {
        return Ok(history);
    }
    let history = build(investigation)?;
    // Without an index the next question only takes longer.
    save(&index, &key, &history).or_log("save the index of a recording");
    Ok(history)
}

/// Ties an index to one state of one log, and finds any damage to it.
fn checksum(key: &str, body: &[u8]) -> blake3::Hash {
    blake3::Hasher::new().update(key.as_bytes()).update(body).finalize()
}

/// `None` if the index is missing, stale or damaged, all of which building it again mends.
fn load(index: &Path, key: &str) -> Option<History> {
    let bytes = fs::read(index).ok()?;
    let (body, sum) = bytes.split_last_chunk::<{ blake3::OUT_LEN }>()?;
    (checksum(key, body) == *sum).then(|| postcard::from_bytes(body).ok())?
}

fn save(index: &Path, key: &str, history: &History) -> io::Result<()> {
    let body = postcard::to_allocvec(history).map_err(io::Error::other)?;
    let mut draft = Draft::new(directory_of(index))?;
    draft.file().write_all(&body)?;
    draft.file().write_all(checksum(key, &body).as_bytes())?;
    // It needs no sync: the checksum shows what a power cut has done to it.
    draft.put_at(index)
}
