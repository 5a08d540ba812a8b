//! The recordings in a state directory: their names, and their locks.

use std::fmt;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Diagnostic, OrLog, Result, durable};

use crate::directory::remove_cache;
use crate::recording::Recording;
use crate::schema::Header;
use crate::store::Store;
use crate::tuning::Tuning;
use crate::writer::Writer;
use crate::{checkpoints, error};

const CONTENT: &str = "content";

/// `BOX.N`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordingName {
    pub of_box: String,
    pub number: u64,
}

impl RecordingName {
    pub fn parse(text: &str) -> Option<Self> {
        let (of_box, number) = text.split_once('.')?;
        let name = Self { of_box: of_box.to_owned(), number: number.parse().ok()? };
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        (!of_box.is_empty() && of_box.bytes().all(plain) && name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for RecordingName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.of_box, self.number)
    }
}

/// The recordings of one state directory.
#[derive(Clone, Debug)]
pub struct Catalog {
    top: PathBuf,
    logs: PathBuf,
    store: Store,
}

impl Catalog {
    /// With the default [`Tuning`], which suits a reader.
    pub fn in_state_directory(top: &Path) -> Self {
        Self::tuned(top, Tuning::default())
    }

    /// For a caller that records or imports.
    pub fn tuned(top: &Path, tuning: Tuning) -> Self {
        Self { top: top.to_owned(), logs: top.join("recordings"), store: Store::at(top.join(CONTENT), tuning) }
    }

    pub(crate) fn content_directory(&self) -> PathBuf {
        self.top.join(CONTENT)
    }

    pub(crate) fn scratch_directory(&self) -> PathBuf {
        self.top.join("unpacked")
    }

    pub(crate) fn log_directory(&self) -> &Path {
        &self.logs
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn names(&self) -> Result<Vec<RecordingName>> {
        let entries = match fs::read_dir(&self.logs) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.cannot_at("list", &self.logs)?,
        };
        let mut names = Vec::new();
        for entry in entries {
            names.extend(entry.cannot_at("list", &self.logs)?.file_name().to_str().and_then(RecordingName::parse));
        }
        names.sort();
        Ok(names)
    }

    /// The recording `BOX.N`, or the latest of `BOX`.
    pub fn find(&self, word: &str) -> Result<RecordingName> {
        let wanted = |name: &RecordingName| name.of_box == word || name.to_string() == word;
        self.names()?.into_iter().rfind(wanted).ok_or_else(|| error::no_such_recording(word))
    }

    pub fn get(&self, name: &RecordingName) -> Recording {
        Recording { log: self.logs.join(name.to_string()), store: self.store.clone() }
    }

    /// Starts the next recording of a box.
    pub fn record(&self, of_box: &str, header: Header, limit: Option<u64>) -> Result<(RecordingName, Writer)> {
        let (name, file) = self.create(of_box)?;
        let path = self.get(&name).log;
        let writer = Writer::new(file, path.clone(), self.store.clone(), header, limit);
        writer.map(|writer| (name, writer)).inspect_err(|_| remove_cache(&path))
    }

    pub fn remove(&self, name: &RecordingName) -> Result<()> {
        let path = self.get(name).log;
        let file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(error::no_such_recording(&name.to_string()));
            }
            other => other.cannot_at("remove", &path)?,
        };
        remove_cache(&self.get(name).index());
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                Err(Diagnostic::new(format!("recording {name} is still being made"), "stop its box first"))
            }
            locked => {
                locked.map_err(io::Error::from).cannot_at("remove", &path)?;
                checkpoints::remove_list(&path);
                // Until now the log kept its number from being used again. A full disk must not stop its removal.
                let raised = raise(&self.counter(&name.of_box), |last| last.max(name.number));
                raised.and_then(|(counter, _)| counter.sync_all()).or_log("retire the number of a recording");
                fs::remove_file(&path).and_then(|()| durable::sync(&self.logs)).cannot_at("remove", &path)
            }
        }
    }

    /// An empty log under a number that was never used, locked for as long as it is open.
    fn create(&self, of_box: &str) -> Result<(RecordingName, File)> {
        let name = self.next_name(of_box)?;
        let path = self.get(&name).log;
        let file = File::create_new(&path).cannot_at("make", &path)?;
        file.lock().cannot_at("lock", &path)?;
        Ok((name, file))
    }

    pub(crate) fn next_name(&self, of_box: &str) -> Result<RecordingName> {
        let (counter, floor) = (self.counter(of_box), self.find(of_box).map_or(0, |name| name.number));
        let raised = durable::create_directory(&self.logs).and_then(|()| raise(&counter, |last| last.max(floor) + 1));
        Ok(RecordingName { of_box: of_box.to_owned(), number: raised.cannot_at("write", &counter)?.1 })
    }

    fn counter(&self, of_box: &str) -> PathBuf {
        self.logs.join(format!("{of_box}.last"))
    }
}

/// Raises the number in `counter`, and returns the file and the new number. One write within a sector is never torn.
fn raise(counter: &Path, next: impl FnOnce(u64) -> u64) -> io::Result<(File, u64)> {
    let mut file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(counter)?;
    file.lock()?;
    let mut text = Vec::new();
    file.read_to_end(&mut text)?;
    let next = next(String::from_utf8_lossy(&text).trim().parse().unwrap_or(0));
    let line = format!("{next}\n");
    file.write_all_at(line.as_bytes(), 0)?;
    if text.len() > line.len() {
        file.set_len(line.len() as u64)?;
    }
    Ok((file, next))
}
