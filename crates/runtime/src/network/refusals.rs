//! Remembering what a box was refused, and telling its user how to allow that.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cordon_base::{Context, OrLog, Result, durable, escape, shell_word};
use cordon_gate::net::{Allow, Reason, Refusal};
use cordon_store::{BoxName, StoredBox};
use cordon_supervisor::Notices;
use parking_lot::Mutex;
use serde::Serialize;

/// In the box's directory, with one refusal a line in JSON. It is appended to while traffic waits, and so is not
/// synced.
const FILE: &str = "refused";
/// A box remembers this many, and no run adds more.
const MOST_KEPT: usize = 256;
/// Beyond this size the file is cut down to those, which take less than half of it however the box spells them.
const MAX_FILE: u64 = 1 << 20;
/// How many are named to the user at a time.
const MOST_TOLD: usize = 8;
/// A resolver asks in several ways at once, and a datagram is sent again.
const REPEAT: Duration = Duration::from_millis(100);

/// A place that a box was kept from.
#[derive(Debug, Serialize)]
pub struct Refused {
    #[serde(flatten)]
    pub refusal: Refusal,
    /// What to give to `--allow` or `cordon allow`, if anything would open it. It is safe to show.
    pub allow: Option<String>,
}

/// Lists what a box has been refused in all its runs, each once and the latest last. The box may be running.
pub fn refused(stored: &StoredBox) -> Result<Vec<Refused>> {
    let file = stored.path().join(FILE);
    let refusals = read(&file).cannot_at("read", &file)?;
    Ok(refusals.into_iter().map(|refusal| Refused { allow: rule_for(&refusal), refusal }).collect())
}

fn read(file: &Path) -> io::Result<Vec<Refusal>> {
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read?,
    };
    // A power cut may have torn a line.
    let latest_first = bytes.rsplit(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
    let mut seen = HashSet::new();
    let mut refusals = Vec::from_iter(latest_first.filter(|it: &Refusal| seen.insert(it.clone())).take(MOST_KEPT));
    refusals.reverse();
    Ok(refusals)
}

fn line(refusal: &Refusal) -> Vec<u8> {
    [serde_json::to_vec(refusal).expect("a refusal is plain data"), vec![b'\n']].concat()
}

/// The box chooses the name, and must not get a wildcard or a port of its choice past the user.
fn rule_for(refusal: &Refusal) -> Option<String> {
    let is_one_host = refusal.host.parse::<std::net::IpAddr>().is_ok()
        || refusal.host.starts_with(|first: char| first.is_ascii_alphanumeric())
            && refusal.host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    Some(refusal.place()).filter(|place| is_one_host && place.parse::<Allow>().is_ok())
}

/// The refusals of one boot.
pub(super) struct RefusalLog {
    name: BoxName,
    file: PathBuf,
    notices: Notices,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stored: HashSet<Refusal>,
    /// Those since the user was last told.
    untold: Vec<Refusal>,
    has_more: bool,
    last: Option<(Refusal, Instant)>,
}

impl RefusalLog {
    pub fn new(stored: &StoredBox, notices: &Notices) -> Self {
        let (name, file) = (stored.name().clone(), stored.path().join(FILE));
        Self { name, file, notices: notices.clone(), state: Mutex::default() }
    }

    /// Returns false if it only repeats the last.
    pub fn add(&self, refusal: &Refusal) -> bool {
        let mut state = self.state.lock();
        if !state.untold.contains(refusal) {
            state.has_more |= state.untold.len() == MOST_TOLD;
            state.untold.push(refusal.clone());
            state.untold.truncate(MOST_TOLD);
        }
        if state.stored.len() < MOST_KEPT && state.stored.insert(refusal.clone()) {
            self.store(refusal).or_log("remember a refusal");
            self.explain(std::slice::from_ref(refusal)).into_iter().for_each(|note| self.notices.log(note));
        }
        let is_repeat = state.last.as_ref().is_some_and(|(last, at)| last == refusal && at.elapsed() < REPEAT);
        if !is_repeat {
            state.last = Some((refusal.clone(), Instant::now()));
        }
        !is_repeat
    }

    fn store(&self, refusal: &Refusal) -> io::Result<()> {
        let mut file = File::options().append(true).create(true).open(&self.file)?;
        file.write_all(&line(refusal))?;
        if file.metadata()?.len() > MAX_FILE {
            durable::replace(&self.file, &Vec::from_iter(read(&self.file)?.iter().flat_map(line)))?;
        }
        Ok(())
    }

    /// Returns what to tell the user of the refusals since this was last called.
    pub fn take_untold(&self) -> Vec<String> {
        let State { untold, has_more, .. } = &mut *self.state.lock();
        let mut notes = self.explain(&std::mem::take(untold));
        if std::mem::take(has_more) {
            notes.push(format!("it was kept from more, which `cordon inspect {}` lists", self.name));
        }
        notes
    }

    fn explain(&self, refusals: &[Refusal]) -> Vec<String> {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for refusal in refusals {
            by_reason.entry(refusal.reason).or_default().push(refusal);
        }
        let note = |(reason, refusals): (Reason, Vec<&Refusal>)| {
            let why = match reason {
                Reason::NotAllowed => "not named by --allow",
                Reason::Closed => "closed to every box",
                Reason::OwnAddress => "the host's own address, which only a list of hosts can open",
                Reason::Nameless => {
                    "no site's name could be read; to open all sites there, give the address to --allow"
                }
            };
            let places = Vec::from_iter(refusals.iter().map(|it| escape(&it.place()).to_string())).join(", ");
            let rules = Vec::from_iter(refusals.into_iter().filter_map(rule_for).map(|rule| shell_word(&rule)));
            let mut note = format!("the box was kept from {places} ({why})");
            if !rules.is_empty() {
                let (name, flags, rules) = (&self.name, rules.join(" --allow "), rules.join(" "));
                note += &format!(
                    "\nif you trust that, add --allow {flags}, or while it runs, `cordon allow {name} {rules}`"
                );
            }
            note
        };
        by_reason.into_iter().map(note).collect()
    }
}
