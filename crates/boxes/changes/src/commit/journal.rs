//! Carrying out a plan so that a crash at any point can be made good.
//!
//! The journal is written once, to `commits/BOX/` in the state directory. Its file's name is the phase, since a rename
//! is atomic and seldom needs room on the disk.
//!
//! ```text
//! staging ---> swapping ---> swapped            a crash resumes the phase that it struck,
//!    |            '--> reverting --> reverted   but staging is given up
//! ```

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cordon_base::{Context, Diagnostic, OrLog, Result, durable};
use serde::{Deserialize, Serialize};

use super::stage::Stage;
use super::step::{Action, Scratch, Step};
use super::tidy::UpperFixup;
use super::undo::{self, Kept};
use super::{Committer, Plan, attrs};
use crate::change::Sharing;
use crate::dir::{self, Dir, Place, found};
use crate::ledger::Ledger;
use crate::meta::{Stamp, Time};
use crate::{Layers, Progress, error, record};

/// In the journal's directory, what is being kept to undo the commit.
const UNDO: &str = "undo";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Staging,
    Swapping,
    Swapped,
    Reverting,
    Reverted,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    id: String,
    committer: Committer,
    scanned_at: Time,
    /// The box's last run, by which to know that it is still the box that was committed.
    last_run: Option<SystemTime>,
    whole: bool,
    steps: Vec<Step>,
    /// The mtime that each directory is to have if the commit is undone, and if it is done.
    directory_times: BTreeMap<OsString, (Time, Option<Time>)>,
    /// The host files that are renamed or linked on the way, with their mtimes.
    disturbed: Vec<(Stamp, Time)>,
    upper_fixups: Vec<UpperFixup>,
    new_times: Option<(Time, Time)>,
    /// The kept commit that this one takes back.
    undoes: Option<OsString>,
}

/// What a journal is for.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// All of a box's changes, after which the box is to be removed.
    Whole,
    Part,
    Undo(&'a Kept),
}

/// A commit in progress, which no other process can touch while this value lives.
pub struct Journal {
    directory: PathBuf,
    lock: File,
    phase: Phase,
    scratch: Scratch,
    contents: Contents,
}

pub struct Report {
    pub outcome: Outcome,
    /// What had to make way but was never reviewed, and so was renamed instead of removed.
    pub kept: Vec<PathBuf>,
    /// Why some of what was replaced still lies about under a spare name.
    pub leftovers: Vec<Diagnostic>,
}

pub enum Outcome {
    Committed,
    /// The host is as it was. No cause is known if a crash came between.
    Undone(Option<Diagnostic>),
}

impl Journal {
    /// Writes the journal of `plan`.
    pub fn begin(layers: &Layers, plan: &mut Plan, purpose: Purpose) -> Result<Self> {
        let whole = matches!(purpose, Purpose::Whole);
        let contents = Contents {
            id: format!("{:08x}", RandomState::new().hash_one(std::process::id()) >> 32),
            committer: plan.committer,
            scanned_at: plan.selection.scanned_at,
            last_run: layers.runs.last().map(|run| run.started),
            whole,
            steps: plan.steps.iter().map(|(step, _)| step.clone()).collect(),
            directory_times: directory_times(plan)?,
            disturbed: disturbed(plan),
            upper_fixups: if whole { Vec::new() } else { std::mem::take(&mut plan.selection.upper_fixups) },
            new_times: plan.new_times,
            undoes: if let Purpose::Undo(kept) = purpose { Some(kept.directory().into()) } else { None },
        };
        let directory = layers.state.join("commits").join(&layers.name);
        let lock = match make_locked(&layers.state, &directory) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(error::unfinished()),
            made => made.cannot_at("make", &directory)?,
        };
        record::save(&Phase::Staging.file(&directory), &contents)?;
        Self::new(directory, lock, Phase::Staging, contents)
    }

    /// The names of the boxes that have a journal.
    pub fn pending(state: &Path) -> Vec<String> {
        dir::entries_if_listable(&state.join("commits"))
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect()
    }

    /// Takes over the journal of the box `name`, unless the process that wrote it still lives.
    pub fn resume(state: &Path, name: &str) -> Result<Option<Self>> {
        let directory = state.join("commits").join(name);
        let _all = lock_all(state).cannot_at("lock", &directory)?;
        let Some(lock) = found(File::open(&directory)).cannot_at("open", &directory)? else { return Ok(None) };
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            other => other.map_err(io::Error::from).cannot_at("lock", &directory)?,
        }
        for phase in [Phase::Staging, Phase::Swapping, Phase::Swapped, Phase::Reverting, Phase::Reverted] {
            if let Some(contents) = record::load(&phase.file(&directory))? {
                return Self::new(directory, lock, phase, contents).map(Some);
            }
        }
        // The commit had not begun, or was over.
        fs::remove_dir_all(&directory).cannot_at("remove", &directory).map(|()| None)
    }

    fn new(directory: PathBuf, lock: File, phase: Phase, contents: Contents) -> Result<Self> {
        let Contents { committer, scanned_at, new_times, .. } = contents;
        let dir = Dir::open(&directory).cannot_at("open", &directory)?;
        let scratch = Scratch { dir, id: contents.id.clone(), committer, scanned_at, new_times };
        Ok(Self { directory, lock, phase, scratch, contents })
    }

    pub fn committer(&self) -> Committer {
        self.contents.committer
    }

    /// Whether the whole box was chosen.
    pub fn is_whole(&self) -> bool {
        self.contents.whole
    }

    /// Whether it takes an earlier commit back.
    pub fn is_undo(&self) -> bool {
        self.contents.undoes.is_some()
    }

    /// Keeps what it takes to undo `plan`, before that is carried out. `describe_box` fills a new directory with what
    /// it takes to make the box again. After an error nothing is kept, and the commit can go on all the same.
    pub fn keep_for_undo(
        &self,
        layers: &Layers,
        plan: &Plan,
        describe_box: impl FnOnce(&Path) -> io::Result<()>,
        progress: &dyn Progress,
    ) -> Result<()> {
        let draft = self.directory.join(UNDO);
        undo::keep(layers, plan, &draft, describe_box, progress).inspect_err(|_| {
            found(fs::remove_dir_all(&draft)).or_log("remove what was kept for an undo");
        })
    }

    /// Whether `layers` are those that were committed, rather than those of a later run or a namesake.
    pub fn is_about(&self, layers: &Layers) -> bool {
        layers.runs.last().map(|run| run.started) == self.contents.last_run
    }

    /// Takes a journal that has just been begun to its end. After an error it is left for [`Journal::resume`].
    pub fn carry_out(&mut self, plan: &Plan, progress: &dyn Progress) -> Result<Report> {
        let staged = Stage::build(plan, &self.scratch, progress).and_then(|()| self.advance(Phase::Swapping));
        self.run(staged.err(), progress)
    }

    /// Finishes or undoes a commit that was interrupted.
    pub fn recover(&mut self, progress: &dyn Progress) -> Result<Report> {
        self.run(None, progress)
    }

    fn run(&mut self, mut cause: Option<Diagnostic>, progress: &dyn Progress) -> Result<Report> {
        let mut kept = Vec::new();
        if self.phase == Phase::Swapping
            && let Err(error) = self.swap(&mut kept, progress).and_then(|()| self.advance(Phase::Swapped))
        {
            if self.phase == Phase::Swapped {
                return Err(error);
            }
            cause = Some(error);
            self.advance(Phase::Reverting)?;
        }
        if self.phase == Phase::Reverting {
            for (number, step) in self.contents.steps.iter().enumerate().rev() {
                if let Some(site) = step.site(number, &self.scratch)? {
                    site.backward(&mut kept)?;
                }
            }
            self.advance(Phase::Reverted)?;
        }
        let leftovers = self.clear(&mut kept, progress)?;
        self.settle_undo()?;
        let outcome = if self.phase == Phase::Swapped { Outcome::Committed } else { Outcome::Undone(cause) };
        Ok(Report { outcome, kept, leftovers })
    }

    /// A commit that is done can be undone from now on, and one that it has undone no longer can.
    fn settle_undo(&self) -> Result<()> {
        let draft = self.directory.join(UNDO);
        match &self.contents.undoes {
            _ if self.phase != Phase::Swapped => {
                found(fs::remove_dir_all(&draft)).map(drop).cannot_at("remove", &draft)
            }
            Some(kept) => undo::forget(Path::new(kept)),
            None => undo::publish(&draft, self.directory.ancestors().nth(2).expect("it is in the state directory")),
        }
    }

    fn swap(&self, kept: &mut Vec<PathBuf>, progress: &dyn Progress) -> Result<()> {
        progress.begin("applying", Some(self.contents.steps.len()));
        for (number, step) in self.contents.steps.iter().enumerate() {
            progress.advance();
            step.site(number, &self.scratch)?.ok_or_else(|| error::overtaken(step.path()))?.forward(kept)?;
        }
        Ok(())
    }

    fn clear(&self, kept: &mut Vec<PathBuf>, progress: &dyn Progress) -> Result<Vec<Diagnostic>> {
        progress.begin("clearing up", Some(self.contents.steps.len()));
        let (exposed, committed) = (self.phase != Phase::Staging, self.phase == Phase::Swapped);
        let mut leftovers = Vec::new();
        for (number, step) in self.contents.steps.iter().enumerate() {
            progress.advance();
            let Some(site) = step.site(number, &self.scratch)? else { continue };
            let cleared = site.clear(exposed, committed, kept);
            // Trying again would not help, and the commit must end some time.
            let for_good = cleared.as_ref().is_err_and(|error| {
                matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::ResourceBusy | ErrorKind::ReadOnlyFilesystem
                )
            });
            match cleared.cannot_at("remove the spare copy beside", step.path()) {
                Err(error) if for_good => leftovers.push(error),
                cleared => cleared?,
            }
        }
        for (directory, &(before, after)) in &self.contents.directory_times {
            let Some(mtime) = (if committed { after } else { Some(before) }) else { continue };
            let directory = Path::new(directory);
            match found(Place::of(directory).and_then(|place| attrs::set_times(place.entry(), None, mtime))) {
                Err(error) if error.kind() == ErrorKind::ReadOnlyFilesystem => {}
                set => {
                    set.cannot_at("set the time of", directory)?;
                }
            }
        }
        Ok(leftovers)
    }

    /// Enters the next phase, once all that was done in this one is on the disk.
    fn advance(&mut self, phase: Phase) -> Result<()> {
        let directories = self.contents.directory_times.keys().map(Path::new).chain([&*self.directory]);
        let mut synced = HashSet::new();
        for directory in directories {
            sync_once(directory, &mut synced).cannot_at("write", directory)?;
        }
        fs::rename(self.phase.file(&self.directory), phase.file(&self.directory))
            .cannot_at("write", &self.directory)?;
        self.phase = phase;
        self.lock.sync_all().cannot_at("write", &self.directory)
    }

    /// Brings a box that stays up to date with what became of the commit.
    pub fn update_box(&self, layers: &Layers) -> Result<()> {
        for tidy in self.contents.upper_fixups.iter().filter(|_| self.phase == Phase::Swapped) {
            tidy.apply(layers)?;
        }
        let mut ledger = Ledger::load(layers)?;
        ledger.excuse(&self.contents.disturbed);
        if self.phase == Phase::Swapped && !self.is_undo() {
            // What the commit itself has removed must not pass for the host's deletion of something that the box moved.
            let removals =
                self.contents.steps.iter().filter(|step| matches!(step.action, Action::Swap { new: false, .. }));
            let removed: HashSet<&Path> = removals.map(Step::path).collect();
            ledger.notes.retain(|path, _| !Path::new(path).ancestors().any(|above| removed.contains(above)));
        }
        ledger.save(layers)?;
        // What was committed and is still in the upper layer now derives from the host's new version.
        crate::scan_and_note(layers, &()).map(drop)
    }

    pub fn close(self) -> Result<()> {
        let removed =
            fs::remove_file(self.phase.file(&self.directory)).and_then(|()| fs::remove_dir_all(&self.directory));
        removed.cannot_at("remove", &self.directory)
    }
}

impl Phase {
    fn file(self, directory: &Path) -> PathBuf {
        directory.join(format!("{self:?}").to_lowercase())
    }
}

/// A spare name changes the time of its directory, which a native edit of a file in it would not.
fn directory_times(plan: &Plan) -> Result<BTreeMap<OsString, (Time, Option<Time>)>> {
    let mut times = BTreeMap::new();
    for (step, _) in &plan.steps {
        let directory = step.path().parent().unwrap_or(step.path());
        match &step.action {
            Action::Adjust { before, after, .. } => {
                times.insert(step.path.clone(), (before.mtime, Some(after.mtime)));
            }
            action => {
                if !times.contains_key(directory.as_os_str())
                    && let Some(meta) = dir::stat(directory).cannot_at("read", directory)?
                {
                    times.insert(directory.into(), (meta.attrs.mtime, Some(meta.attrs.mtime)));
                }
                if let (Action::Swap { old: None, .. } | Action::Swap { new: false, .. }, Some((_, after))) =
                    (action, times.get_mut(directory.as_os_str()))
                {
                    *after = None;
                }
            }
        }
    }
    Ok(times)
}

fn disturbed(plan: &Plan) -> Vec<(Stamp, Time)> {
    let versions = plan.selection.chosen.iter().flat_map(|change| {
        let twin = if let Sharing::Host { twin, .. } = &change.sharing { Some(&**twin) } else { None };
        change.host.iter().chain(twin)
    });
    versions.map(|version| (version.meta.stamp, version.meta.attrs.mtime)).collect()
}

fn sync_once(directory: &Path, synced: &mut HashSet<u64>) -> io::Result<()> {
    match found(Dir::open(directory).and_then(|dir| dir.reopen())) {
        Ok(Some(open)) if synced.insert(rustix::fs::fstat(&open)?.st_dev) => Ok(rustix::fs::syncfs(open)?),
        // A directory that can be written but not read.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            rustix::fs::sync();
            Ok(())
        }
        other => other.map(drop),
    }
}

/// Held while a journal's directory is made or judged abandoned, since a new one is not locked for a moment.
fn lock_all(state: &Path) -> io::Result<File> {
    let lock = File::open(state.join("commits"))?;
    lock.lock().map(|()| lock)
}

fn make_locked(state: &Path, directory: &Path) -> io::Result<File> {
    if record::make_directory(&state.join("commits"))? {
        durable::sync(state)?;
    }
    let all = lock_all(state)?;
    if !record::make_directory(directory)? {
        return Err(ErrorKind::AlreadyExists.into());
    }
    all.sync_all()?;
    let lock = File::open(directory)?;
    lock.lock().map(|()| lock)
}
