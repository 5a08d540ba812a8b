//! The lines that `report` opens with: what a box ran, read, called and left behind.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use cordon_base::{Diagnostic, escape};
use cordon_boxfs::Privacy;
use cordon_changes::{Discarded, Places, Risks};
use cordon_confine::Owner;
use cordon_inspect::count;
use cordon_inspect::summary::{Distinct, Summary, place};
use cordon_replayer::other_runs::BoxRuns;
use cordon_store::{Home, StoredBox};
use cordon_sys::command::CommandSpec;
use serde_json::{Value, json};

use crate::investigate::Rec;
use crate::recordings::{LimitFlags, catalog};

/// How many things of one kind are named.
const MOST_NAMED: usize = 8;

#[derive(Default)]
pub struct Account {
    summary: Summary,
    recorded: usize,
    unrecorded: usize,
    changes: Option<usize>,
    /// What could not be read, and so may be missing.
    pub gaps: Vec<String>,
}

impl Account {
    /// Of all the runs of a box, or of the one recording that `subject` names.
    pub fn of(home: &Home, subject: &str, limits: LimitFlags) -> Result<Self> {
        let name = subject.parse().ok();
        let (recordings, unrecorded) = match &name {
            Some(_) => {
                let BoxRuns { recordings, unrecorded } = BoxRuns::of(home, &catalog(home), subject)?;
                (recordings.iter().map(ToString::to_string).collect(), unrecorded.len())
            }
            None => (vec![subject.to_owned()], 0),
        };
        let (mut account, places) = (Self { unrecorded, ..Self::default() }, Places::of_host());
        for recording in recordings {
            let added = account.add_recording(home, &Rec { recording: recording.clone(), limits }, &places);
            account.note_gap(&recording, added);
        }
        if let Some(stored) = name.and_then(|name| home.open_box(&name).ok()) {
            let added = account.add_box(&stored);
            account.note_gap("the box itself", added);
        }
        Ok(account)
    }

    fn note_gap(&mut self, what: &str, added: Result<()>) {
        if let Err(error) = added {
            self.gaps.push(format!(
                "the summary lacks {}: {}",
                escape(what),
                Diagnostic::from_chain(error.as_ref()).cause
            ));
        }
    }

    fn add_recording(&mut self, home: &Home, rec: &Rec, places: &Places) -> Result<()> {
        let history = rec.examine(home, |replayer| replayer.history())?;
        let command =
            CommandSpec { cwd: history.directory.clone(), ..CommandSpec::inheriting(history.command.clone())? };
        let privacy = Privacy::new(&Owner::current(), &command)?;
        self.summary.add(&history, |path| privacy.is_private(path), places);
        self.recorded += 1;
        Ok(())
    }

    /// A box knows of its changes and of the hosts that it was refused, whether or not it was recorded.
    fn add_box(&mut self, stored: &StoredBox) -> Result<()> {
        let refused = cordon_runtime::network::refused(stored)?;
        self.summary.hosts_refused.extend(refused.iter().map(|it| place(&it.refusal.host, it.refusal.port)));
        if cordon_runtime::kind_of(stored.options()).check_reviewable(stored).is_ok() {
            let changes = cordon_changes::scan(&stored.layers_to_review()?, &())?;
            let risks = Risks::new(&changes);
            let risky = changes.iter().filter_map(|change| Some((change.path.clone(), risks.of(change)?.to_string())));
            // A recording also tells of what has since been committed. What is discarded never reaches the host.
            let discarded = Discarded::new(&stored.options().discard);
            let mut lasting = BTreeMap::from_iter(std::mem::take(&mut self.summary.persistence).items);
            lasting.retain(|path, _| !path.ancestors().any(|above| discarded.has(above)));
            lasting.extend(risky);
            self.summary.persistence.extend(lasting);
            self.changes = Some(changes.count());
        }
        Ok(())
    }

    pub fn to_json(&self) -> Value {
        let Summary { commands, programs, private_read, paths_refused, hosts_called, hosts_refused, dropped, .. } =
            &self.summary;
        let paths = |paths: &Distinct<PathBuf>| Value::from_iter(paths.items.iter().map(|path| path.to_string_lossy()));
        let persistence = self.summary.persistence.items.iter();
        json!({
            "recorded_runs": self.recorded,
            "unrecorded_runs": self.unrecorded,
            "changes": self.changes,
            "commands": commands.items,
            "programs": paths(programs),
            "private_read": paths(private_read),
            "paths_refused": paths(paths_refused),
            "hosts_called": hosts_called.items,
            "hosts_refused": hosts_refused.items,
            "dropped": paths(dropped),
            "persistence": Value::from_iter(persistence.map(|(path, why)| json!({"path": path.to_string_lossy(), "reason": why}))),
        })
    }

    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Summary { commands, programs, private_read, paths_refused, hosts_called, hosts_refused, dropped, .. } =
            &self.summary;
        let paths = |paths: &Distinct<PathBuf>| Vec::from_iter(paths.items.iter().map(|path| shortened(path)));
        let mut names = Distinct::default();
        names.extend(programs.items.iter().filter_map(|path| Some(escape(path.file_name()?).to_string())));
        let lasting = self.summary.persistence.items.iter().map(|(path, why)| format!("{} ({why})", shortened(path)));
        let changes = self.changes.map(|changes| count(changes as u64, "change"));
        // Only a recording can tell that there was none of a thing.
        let or_unknown = |none| match (self.recorded, self.unrecorded) {
            (0, _) => "not known, since no run was recorded; add --record".to_owned(),
            (_, 0) => String::from(none),
            (_, runs) => format!("{none}, but nothing recorded {}", count(runs as u64, "other run")),
        };
        let lines = [
            ("Ran", vec![list("", &commands.items), list("with ", &names.items)], or_unknown("nothing")),
            (
                "Private",
                vec![list("read ", &paths(private_read)), list("was refused ", &paths(paths_refused))],
                or_unknown("no private file read or tried"),
            ),
            (
                "Hosts",
                vec![list("called ", &hosts_called.items), list("was refused ", &hosts_refused.items)],
                or_unknown("none called or refused"),
            ),
            ("Dropped", vec![list("wrote and ran ", &paths(dropped))], or_unknown("ran no program that it wrote")),
            (
                "Left",
                vec![changes, list("", &Vec::from_iter(lasting)).or(Some("nothing that runs later".into()))],
                String::new(),
            ),
        ];
        for (label, parts, otherwise) in lines {
            let parts = Vec::from_iter(parts.into_iter().flatten());
            writeln!(out, "{label:9}{}", if parts.is_empty() { otherwise } else { parts.join("; ") })?;
        }
        Ok(())
    }
}

fn list(lead: &str, items: &[String]) -> Option<String> {
    let (named, rest) = items.split_at(items.len().min(MOST_NAMED));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    (!items.is_empty()).then(|| format!("{lead}{}{more}", named.join(", ")))
}

/// With `~` for the user's home.
fn shortened(path: &Path) -> String {
    let in_home = std::env::home_dir().and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
    escape(in_home.as_deref().unwrap_or(path)).to_string()
}
