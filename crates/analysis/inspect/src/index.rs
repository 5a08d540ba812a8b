//! A [`History`], kept beside its log. It can be deleted at any time, and is made again when next needed.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cordon_base::draft::Draft;
use cordon_base::durable::directory_of;
use cordon_base::{Context, Result};

use crate::survey::Survey;
use crate::{Case, History, machine};

/// Raise this whenever a survey of the same log would give another history.
const VERSION: u32 = 3;

impl History {
    pub fn of(case: Case) -> Result<Self> {
        let (log, index) = (&case.recording.log, case.recording.index());
        // Taken first: if the log grows meanwhile, the index is stale and not wrong.
        let status = fs::metadata(log).cannot_at("read", log)?;
        let key = format!("{VERSION} {} {} {}.{}", status.ino(), status.len(), status.ctime(), status.ctime_nsec());
        if let Some(history) = load(&index, &key) {
            return Ok(history);
        }
        let history = if case.is_of_machine()? { machine::history(case) } else { Survey::outline(case) }?;
        // Without an index the next question only takes longer.
        let _ = save(&index, &key, &history);
        Ok(history)
    }
}

/// Ties an index to one state of one log, and finds any damage to it.
fn checksum(key: &str, body: &[u8]) -> blake3::Hash {
    blake3::Hasher::new().update(key.as_bytes()).update(body).finalize()
}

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
