//! Taking a commit back.
//!
//! A commit keeps what it displaces. Undoing it is one more commit, of those versions, through the same journal. First
//! the box gets its changes again, from the host, which holds them until then.
//!
//! ```text
//! undo/TIME.BYTES.BOX/    in the state directory
//!     record              each path, as it was before and as the commit left it
//!     files/N             the old content of entry N
//!     files/N.own         the box's file, where the commit wrote another
//!     box/                what it takes to make the box again, without its changes
//! ```

mod keep;
mod refill;
mod reverse;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cordon_base::{Context, Result, durable};
use serde::{Deserialize, Serialize};

pub(super) use self::keep::keep;
pub use self::refill::refill_box;
pub use self::reverse::Reversal;
use super::Committer;
use crate::base::{Base, Snapshot};
use crate::dir::found;
use crate::meta::{Meta, Time};
use crate::{error, record};

/// Each commit frees those that are older than this, and then the oldest until the rest fit in [`KEPT_BYTES`].
pub const KEPT_FOR: Duration = Duration::from_secs(14 * 24 * 3600);
pub const KEPT_BYTES: u64 = 2 << 30;

const RECORD: &str = "record";
/// Holds the name that the directory is to have, until the commit is done.
const LABEL: &str = "label";

#[derive(Serialize, Deserialize)]
struct Record {
    committer: Committer,
    committed_at: Time,
    /// The first and last of the times that the commit gave to what the box had written.
    new_times: Option<(Time, Time)>,
    /// When the box first ran, which tells it from a later box of the same name.
    first_run: Option<SystemTime>,
    /// Sorted by path.
    entries: Vec<Entry>,
    /// The moves that the box's ledger had.
    moves: BTreeMap<OsString, OsString>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    path: OsString,
    before: Option<Meta>,
    after: Option<Snapshot>,
    /// A path that still has the inode of `before` once the commit is done.
    survivor: Option<Survivor>,
    /// What the box had started from, if the commit overwrote something else.
    overruled: Option<Base>,
    in_box: InBox,
}

/// What the box had at an entry's path.
#[derive(Serialize, Deserialize)]
enum InBox {
    /// What the commit left there.
    Same,
    /// A file that the commit merged, or replaced with a launcher. It is kept too.
    Own,
    /// Nothing: this is where a confined program went.
    Nothing,
}

#[derive(Serialize, Deserialize)]
struct Survivor {
    path: OsString,
    /// The commit changed the inode in place.
    is_rewritten: bool,
}

/// A commit that can be undone.
pub struct Kept {
    directory: PathBuf,
    time: SystemTime,
    bytes: u64,
    of_box: String,
}

impl Kept {
    /// Lists the commits that can be undone, oldest first.
    pub fn all(state: &Path) -> Result<Vec<Self>> {
        let shelf = state.join("undo");
        let mut all = Vec::new();
        for entry in found(fs::read_dir(&shelf)).cannot_at("list", &shelf)?.into_iter().flatten() {
            all.extend(Self::at(entry.cannot_at("list", &shelf)?.path()));
        }
        all.sort_by_key(|kept| kept.time);
        Ok(all)
    }

    fn at(directory: PathBuf) -> Option<Self> {
        let mut parts = directory.file_name()?.to_str()?.splitn(3, '.');
        let time = UNIX_EPOCH + Duration::from_nanos(parts.next()?.parse().ok()?);
        let (bytes, of_box) = (parts.next()?.parse().ok()?, parts.next()?.to_owned());
        Some(Self { directory, time, bytes, of_box })
    }

    fn label(time: SystemTime, bytes: u64, of_box: &str) -> String {
        format!("{}.{bytes}.{of_box}", time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos())
    }

    /// The name of the box that was committed.
    pub fn of_box(&self) -> &str {
        &self.of_box
    }

    /// The directory that `describe_box` filled, in [`Journal::keep_for_undo`](crate::Journal::keep_for_undo).
    pub fn box_directory(&self) -> PathBuf {
        self.directory.join("box")
    }

    pub(super) fn directory(&self) -> &Path {
        &self.directory
    }

    /// Frees every kept commit. Returns how many there were, and their size.
    pub fn free_all(state: &Path) -> Result<(usize, u64)> {
        let all = Self::all(state)?;
        all.iter().try_for_each(|kept| forget(&kept.directory))?;
        // This removes whatever was being freed when cordon was killed.
        let shelf = state.join("undo");
        for entry in found(fs::read_dir(&shelf)).cannot_at("list", &shelf)?.into_iter().flatten() {
            let entry = entry.cannot_at("list", &shelf)?;
            if entry.file_name().as_encoded_bytes().starts_with(b"-") {
                found(fs::remove_dir_all(entry.path())).cannot_at("remove", &entry.path())?;
            }
        }
        Ok((all.len(), all.iter().map(|kept| kept.bytes).sum()))
    }

    fn record(&self) -> Result<Record> {
        let file = self.directory.join(RECORD);
        record::load(&file)?.ok_or(error::damaged(&file))
    }
}

fn file_of(kept: &Path, index: usize) -> PathBuf {
    kept.join("files").join(index.to_string())
}

fn own_file_of(kept: &Path, index: usize) -> PathBuf {
    file_of(kept, index).with_extension("own")
}

/// Makes the `draft` of a finished commit, if it has one, the latest that can be undone.
pub(super) fn publish(draft: &Path, state: &Path) -> Result<()> {
    let Some(label) = found(fs::read_to_string(draft.join(LABEL))).cannot_at("read", draft)? else { return Ok(()) };
    let shelf = state.join("undo");
    let moved = record::make_directory(&shelf).and_then(|_| fs::rename(draft, shelf.join(&label)));
    moved.and_then(|()| durable::sync(&shelf)).and_then(|()| durable::sync(state)).cannot_at("write", &shelf)?;

    let mut total = 0;
    for kept in Kept::all(state)?.iter().rev() {
        total += kept.bytes;
        let is_too_much = total > KEPT_BYTES || kept.time.elapsed().is_ok_and(|age| age > KEPT_FOR);
        if is_too_much && !kept.directory.ends_with(&label) {
            forget(&kept.directory)?;
        }
    }
    Ok(())
}

/// Removes a kept commit. It is renamed first, so that half of one is never undone.
pub(super) fn forget(kept: &Path) -> Result<()> {
    let mut name = OsString::from("-");
    name.push(kept.file_name().unwrap_or_default());
    let doomed = kept.with_file_name(name);
    found(fs::rename(kept, &doomed))
        .and_then(|_| found(fs::remove_dir_all(&doomed)))
        .map(drop)
        .cannot_at("remove", kept)
}
