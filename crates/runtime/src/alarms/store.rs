//! The alarms of a box, as they are stored in its directory.
//!
//! ```text
//! alarms/N/alarm.json     N counts from 1. The directory alone marks the box, should nothing else get written
//! alarms/N/...            cores, and a copy of the program
//! guard-notes.json        what the latest guarded run noted
//! watched                 a line for each run that could raise an alarm: a time in it, in microseconds since 1970
//! ```

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cordon_alarm::Alarm;
use cordon_base::{Context, OrLog, Result, durable};
use cordon_store::{BoxName, LockedBox, StoredBox};
use serde::Serialize;

const ALARM: &str = "alarm.json";
const NOTES: &str = "guard-notes.json";
const WATCHED: &str = "watched";

/// A service that restarts could fill the disk with cores. Only the first alarm and this many of the latest keep theirs.
const WITH_EVIDENCE: u32 = 10;

#[derive(Clone)]
pub struct AlarmStore {
    of_box: PathBuf,
}

impl AlarmStore {
    pub fn of(stored: &StoredBox) -> Self {
        Self { of_box: stored.path().into() }
    }

    fn directory(&self, number: u32) -> PathBuf {
        self.of_box.join("alarms").join(number.to_string())
    }

    /// The directory of each alarm, oldest first.
    pub fn directories(&self) -> impl Iterator<Item = PathBuf> {
        (1..).map(|number| self.directory(number)).take_while(|directory| directory.exists())
    }

    /// False only if the box certainly has no alarm.
    pub fn has_any(&self) -> bool {
        self.directory(1).try_exists().unwrap_or(true)
    }

    pub fn add(&self) -> io::Result<PathBuf> {
        let number = self.directories().count() as u32 + 1;
        durable::create_directory(&self.directory(number))?;
        if let Some(stale) = number.checked_sub(WITH_EVIDENCE).filter(|old| *old > 1) {
            drop_evidence(&self.directory(stale));
        }
        Ok(self.directory(number))
    }

    pub fn note_guarded_run(&self) -> io::Result<()> {
        let line = format!("{}\n", UNIX_EPOCH.elapsed().unwrap_or_default().as_micros());
        fs::File::options().append(true).create(true).open(self.of_box.join(WATCHED))?.write_all(line.as_bytes())
    }

    /// A time in each run that had a guard or variants.
    pub fn guarded_runs(&self) -> io::Result<Vec<SystemTime>> {
        let lines = read_if_there(&self.of_box.join(WATCHED))?;
        // A crash may leave a line torn.
        let time = |line: &str| Some(UNIX_EPOCH + Duration::from_micros(line.parse().ok()?));
        Ok(String::from_utf8_lossy(&lines).lines().filter_map(time).collect())
    }

    pub fn notes(&self) -> io::Result<Vec<String>> {
        let json = read_if_there(&self.of_box.join(NOTES))?;
        if json.is_empty() { Ok(Vec::new()) } else { Ok(serde_json::from_slice(&json)?) }
    }

    pub fn set_notes(&self, notes: &[String]) -> io::Result<()> {
        match notes {
            [] => match fs::remove_file(self.of_box.join(NOTES)) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                removed => removed.and_then(|()| durable::sync(&self.of_box)),
            },
            _ => replace(&self.of_box.join(NOTES), &notes),
        }
    }
}

/// Keeps a box that is about to be rolled back: has `clone` copy it, and names the copy in the latest alarm. The copy has
/// the alarms too, so it is not committed unasked.
pub fn keep_box(locked: &LockedBox, clone: impl FnOnce(&BoxName) -> Result<()>) -> Result<BoxName> {
    let alarms = Vec::from_iter(AlarmStore::of(locked).directories());
    let mut names = (alarms.len()..).map(|number| locked.name().with_suffix(&format!("alarm-{number}")));
    let name = names.find(|name| locked.home().open_box(name).is_err()).expect("there is no end of names");
    clone(&name)?;

    // The evidence stays with the box itself. A service that restarts often would fill the disk with copies of it.
    for directory in AlarmStore::of(&locked.home().open_box(&name)?).directories() {
        drop_evidence(&directory);
    }
    if let Some(directory) = alarms.last() {
        let alarm =
            Alarm { kept_as: Some(name.to_string()), ..load(directory).cannot_at("read the alarm in", directory)? };
        save(directory, &alarm).cannot_at("write the alarm in", directory)?;
    }
    Ok(name)
}

/// Leaves only the alarm itself in its `directory`. What cannot be removed goes with the box.
fn drop_evidence(directory: &Path) {
    let remove = || -> io::Result<()> {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            if entry.file_name() != ALARM {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    };
    remove().or_log("remove an old alarm's evidence");
}

/// The evidence reaches the disk before the file that names it. The alarm is stored even if the evidence cannot be.
pub fn save(directory: &Path, alarm: &Alarm) -> io::Result<()> {
    let mut evidence = alarm.evidence.iter().map(|name| directory.join(name)).filter(|path| path.exists());
    let synced = evidence.try_for_each(|path| durable::sync(&path));
    replace(&directory.join(ALARM), alarm).and(synced)
}

pub fn load(directory: &Path) -> io::Result<Alarm> {
    let json = read_if_there(&directory.join(ALARM))?;
    if json.is_empty() {
        return Ok(Alarm {
            summary: "there was an alarm, whose details could not be stored".into(),
            ..Alarm::default()
        });
    }
    Ok(serde_json::from_slice(&json)?)
}

/// A file that is missing reads as empty.
fn read_if_there(path: &Path) -> io::Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read,
    }
}

fn replace(path: &Path, value: &impl Serialize) -> io::Result<()> {
    durable::replace(path, &serde_json::to_vec(value)?)
}
