//! The alarms of a box, as they are stored in its folder.
//!
//! ```text
//! alarms/N/alarm.json     N counts from 1. The folder alone marks the box, should nothing else get written
//! alarms/N/...            cores, and a copy of the program
//! guard-notes.json        what the latest guarded run noted
//! watched                 a line for each run that could raise an alarm: a time in it, in microseconds since 1970
//! ```

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cordon_alarm::Alarm;
use cordon_base::durable;
use cordon_sandbox::StoredBox;
use serde::Serialize;

const ALARM: &str = "alarm.json";
const NOTES: &str = "guard-notes.json";
const WATCHED: &str = "watched";

/// A service that restarts could fill the disk with cores. Only the first alarm and this many of the latest keep theirs.
const WITH_EVIDENCE: u32 = 10;

#[derive(Clone)]
pub struct Dossier {
    of_box: PathBuf,
}

impl Dossier {
    pub fn of(stored: &StoredBox) -> Self {
        Self { of_box: stored.path().into() }
    }

    fn folder(&self, number: u32) -> PathBuf {
        self.of_box.join("alarms").join(number.to_string())
    }

    /// The folder of each alarm, oldest first.
    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        (1..).map(|number| self.folder(number)).take_while(|folder| folder.exists())
    }

    pub fn add(&self) -> io::Result<PathBuf> {
        let number = self.folders().count() as u32 + 1;
        durable::create_directory(&self.folder(number))?;
        if let Some(stale) = number.checked_sub(WITH_EVIDENCE).filter(|old| *old > 1) {
            drop_evidence(&self.folder(stale));
        }
        Ok(self.folder(number))
    }

    pub fn note_watch(&self) -> io::Result<()> {
        let line = format!("{}\n", UNIX_EPOCH.elapsed().unwrap_or_default().as_micros());
        fs::File::options().append(true).create(true).open(self.of_box.join(WATCHED))?.write_all(line.as_bytes())
    }

    /// A time in each run that had a guard or variants.
    pub fn watches(&self) -> Vec<SystemTime> {
        let lines = fs::read_to_string(self.of_box.join(WATCHED)).unwrap_or_default();
        lines.lines().filter_map(|line| Some(UNIX_EPOCH + Duration::from_micros(line.parse().ok()?))).collect()
    }

    pub fn notes(&self) -> Vec<String> {
        fs::read(self.of_box.join(NOTES)).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    pub fn set_notes(&self, notes: &[String]) -> io::Result<()> {
        match notes {
            [] => fs::remove_file(self.of_box.join(NOTES)).and_then(|()| durable::sync(&self.of_box)),
            _ => replace(&self.of_box.join(NOTES), &notes),
        }
    }
}

/// Leaves only the alarm itself in its `folder`. What cannot be removed goes with the box.
pub fn drop_evidence(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| entry.file_name() != ALARM) {
        let _ = fs::remove_file(entry.path());
    }
}

/// The evidence reaches the disk before the file that names it. The alarm is stored even if the evidence cannot be.
pub fn save(folder: &Path, alarm: &Alarm) -> io::Result<()> {
    let mut evidence = alarm.evidence.iter().map(|name| folder.join(name)).filter(|path| path.exists());
    let synced = evidence.try_for_each(|path| durable::sync(&path));
    replace(&folder.join(ALARM), alarm).and(synced)
}

pub fn load(folder: &Path) -> io::Result<Alarm> {
    let json = match fs::read(folder.join(ALARM)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        json => json?,
    };
    if json.is_empty() {
        return Ok(Alarm {
            summary: "there was an alarm, whose details could not be stored".into(),
            ..Alarm::default()
        });
    }
    Ok(serde_json::from_slice(&json)?)
}

fn replace(path: &Path, value: &impl Serialize) -> io::Result<()> {
    durable::replace(path, &serde_json::to_vec(value)?)
}
