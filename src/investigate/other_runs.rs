//! What `why` cannot see in one recording. A box keeps its files from run to run, so any run may be the true cause.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use cordon_base::{Diagnostic, ErrorKind, escape};
use cordon_changes::Run;
use cordon_inspect::causes::connections_with;
use cordon_inspect::{History, count};
use cordon_log::RecordingName;
use cordon_store::Home;

use super::Rec;
use crate::failure::say;
use crate::recordings::{LimitFlags, catalog};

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

/// Says which other runs the box of this recording has had, and what they did that bears on the answer.
pub fn tell(home: &Home, recording: &str, limits: LimitFlags, interest: &Interest) -> Result<()> {
    let Some(own) = RecordingName::parse(recording) else { return Ok(()) };
    let catalog = catalog(home);
    let mut others = catalog.names()?;
    others.retain(|name| name.of_box == own.of_box && *name != own);
    let started = |name| Some(UNIX_EPOCH + Duration::from_micros(catalog.get(name).read().ok()?.header().started));

    let runs = match own.of_box.parse().map(|name| home.open_box(&name)) {
        Err(_) | Ok(Err(Diagnostic { kind: ErrorKind::NotFound, .. })) => Vec::new(),
        Ok(stored) => stored?.layers()?.runs,
    };
    let recorded = runs_at(&runs, others.iter().chain([&own]).filter_map(started));
    let began = started(&own).unwrap_or(UNIX_EPOCH);
    let unrecorded = (0..runs.len()).filter(|index| !recorded.contains(index));
    let (earlier, later): (Vec<_>, Vec<_>) = unrecorded.partition(|index| runs[*index].started < began);
    let mut lines = Vec::new();
    for (runs, which) in [(earlier, "earlier run"), (later, "later run")].iter().filter(|(runs, _)| !runs.is_empty()) {
        let verb = if runs.len() == 1 { "was" } else { "were" };
        lines.push(format!("{} {verb} not recorded, and may have changed any file", count(runs.len() as u64, which)));
    }

    others.sort_by_key(|name| name.number.abs_diff(own.number));
    let unsearched = others.split_off(others.len().min(MOST_SEARCHED));
    others.sort();
    let mut unrelated = Vec::new();
    for name in others {
        let rec = Rec { recording: name.to_string(), limits };
        match rec.examine(home, |case, _| History::of(case)).map(|it| bearing(&it, interest, name < own)) {
            Ok(Some(deed)) => lines.push(format!("{name} {deed}: ask `cordon why {name}` too")),
            Ok(None) => unrelated.push(name.to_string()),
            Err(error) => lines.push(format!("{name} was not searched: {error:#}")),
        }
    }
    lines.extend(
        (!unrelated.is_empty()).then(|| format!("nothing that bears on it was found in {}", unrelated.join(", "))),
    );
    lines
        .extend((!unsearched.is_empty()).then(|| format!("`cordon ls` lists {} more, not searched", unsearched.len())));
    if !lines.is_empty() {
        say(format_args!(
            "this is about {own} alone, and box \"{}\" has had other runs\n{}",
            own.of_box,
            lines.join("\n")
        ));
    }
    Ok(())
}

/// The places in `runs` of those that were going on at any of these times.
pub fn runs_at(runs: &[Run], times: impl IntoIterator<Item = SystemTime>) -> BTreeSet<usize> {
    let run_at = |time| {
        let index = runs.partition_point(|run| run.started <= time).checked_sub(1)?;
        runs[index].ended.is_none_or(|ended| time <= ended).then_some(index)
    };
    times.into_iter().filter_map(run_at).collect()
}

/// What another run did that the answer lacks.
fn bearing(history: &History, interest: &Interest, is_earlier: bool) -> Option<String> {
    if let Some(peer) = interest.peer.filter(|peer| connections_with(history, peer).is_ok_and(|it| !it.is_empty())) {
        return Some(format!("had connections with {}", escape(peer)));
    }
    let when = if is_earlier { "before" } else { "afterwards" };
    if let Some(path) = history.changed_paths().find(|path| interest.paths.iter().any(|it| it == path)) {
        return Some(format!("changed {} {when}", escape(path)));
    } else if let Some(path) = interest.paths.iter().find(|path| !history.files_named(path, u64::MAX).is_empty()) {
        return Some(format!("used {} {when}", escape(path)));
    }
    let cause = history.changed_paths().find(|path| is_earlier && interest.inherited.contains(path))?;
    Some(format!("had changed {}, which is among the causes", escape(cause)))
}
