//! What `why` cannot see in one recording. A box keeps its files from run to run, so any run may be the true cause.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cordon_base::{Diagnostic, ErrorKind, OrLog, Result};
use cordon_changes::Run;
use cordon_inspect::History;
use cordon_inspect::causes::connections_with;
use cordon_log::{Catalog, RecordingName};
use cordon_store::Home;

/// Only this many recordings are searched, the nearest, since each may take as long as the question itself.
const MOST_SEARCHED: usize = 8;

/// What is looked for in the other recordings.
pub struct Interest<'a> {
    /// What the subject may be called.
    pub paths: &'a [PathBuf],
    /// The causes that were there before the run.
    pub inherited: HashSet<&'a Path>,
    pub peer: Option<&'a str>,
}

/// The other runs of a recording's box.
pub struct OtherRuns {
    /// How many were not recorded, before this one and after.
    pub unrecorded_earlier: usize,
    pub unrecorded_later: usize,
    /// The nearest recordings, in order, each with what it did that bears on the answer.
    pub searched: Vec<(RecordingName, Result<Option<Bearing>>)>,
    pub unsearched: usize,
}

/// What another run did that the answer lacks.
#[derive(Debug, PartialEq, Eq)]
pub enum Bearing {
    /// It had connections with this peer.
    Connected(String),
    /// It changed the subject, or only used it.
    Changed(PathBuf),
    Used(PathBuf),
    /// It came earlier, and changed a file that is among the causes.
    ChangedCause(PathBuf),
}

/// All the runs of a box.
pub struct BoxRuns {
    /// Oldest first.
    pub recordings: Vec<RecordingName>,
    pub unrecorded: Vec<Run>,
}

impl BoxRuns {
    pub fn of(home: &Home, catalog: &Catalog, name: &str) -> Result<Self> {
        let mut recordings = catalog.names()?;
        recordings.retain(|recording| recording.of_box == name);
        recordings.sort();
        // A recording can outlive its box, or come from elsewhere.
        let runs = match name.parse().map(|name| home.open_box(&name)) {
            Err(_) | Ok(Err(Diagnostic { kind: ErrorKind::NotFound, .. })) => Vec::new(),
            Ok(stored) => stored?.layers()?.runs,
        };
        let recorded = runs_at(&runs, recordings.iter().filter_map(|name| started(catalog, name)));
        let unrecorded = runs.into_iter().enumerate().filter(|(index, _)| !recorded.contains(index));
        Ok(Self { recordings, unrecorded: unrecorded.map(|(_, run)| run).collect() })
    }
}

fn started(catalog: &Catalog, name: &RecordingName) -> Option<SystemTime> {
    let reader = catalog.get(name).read().or_log(format_args!("tell when {name} began"))?;
    Some(UNIX_EPOCH + Duration::from_micros(reader.header().started))
}

/// `history_of` reads one of the other recordings.
pub fn search(
    home: &Home,
    catalog: &Catalog,
    own: &RecordingName,
    interest: &Interest,
    history_of: impl Fn(&RecordingName) -> Result<History>,
) -> Result<OtherRuns> {
    let BoxRuns { recordings: mut others, unrecorded } = BoxRuns::of(home, catalog, &own.of_box)?;
    others.retain(|name| name != own);
    let began = started(catalog, own).unwrap_or(UNIX_EPOCH);
    let (earlier, later): (Vec<_>, Vec<_>) = unrecorded.into_iter().partition(|run| run.started < began);

    others.sort_by_key(|name| name.number.abs_diff(own.number));
    let unsearched = others.split_off(others.len().min(MOST_SEARCHED)).len();
    others.sort();
    let search = |name: RecordingName| {
        let found = history_of(&name).map(|history| bearing(&history, interest, name < *own));
        (name, found)
    };
    let searched = others.into_iter().map(search).collect();
    Ok(OtherRuns { unrecorded_earlier: earlier.len(), unrecorded_later: later.len(), searched, unsearched })
}

/// The indices in `runs` of those that were going on at any of these times.
pub fn runs_at(runs: &[Run], times: impl IntoIterator<Item = SystemTime>) -> BTreeSet<usize> {
    let run_at = |time| {
        let index = runs.partition_point(|run| run.started <= time).checked_sub(1)?;
        runs[index].ended.is_none_or(|ended| time <= ended).then_some(index)
    };
    times.into_iter().filter_map(run_at).collect()
}

fn bearing(history: &History, interest: &Interest, is_earlier: bool) -> Option<Bearing> {
    if let Some(peer) = interest.peer.filter(|peer| connections_with(history, peer).is_ok_and(|it| !it.is_empty())) {
        return Some(Bearing::Connected(peer.into()));
    }
    if let Some(path) = history.changed_paths().find(|path| interest.paths.iter().any(|it| it == path)) {
        return Some(Bearing::Changed(path.into()));
    } else if let Some(path) = interest.paths.iter().find(|path| !history.files_named(path, u64::MAX).is_empty()) {
        return Some(Bearing::Used(path.clone()));
    }
    let cause = history.changed_paths().find(|path| is_earlier && interest.inherited.contains(path))?;
    Some(Bearing::ChangedCause(cause.into()))
}
