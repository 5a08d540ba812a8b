//! Finding the recordings that a word on the command line means.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cordon_base::{Diagnostic, ErrorKind};
use cordon_log::export::{Unpacked, UnpackedRecording};
use cordon_log::{Catalog, Recording, RecordingName};
use cordon_replay::Regenerator;
use cordon_replayer::Replayer;

use super::limits::LimitFlags;
use super::progress::Bar;
use crate::draft::is_standard_stream;
use crate::failure::say;

/// A recording that the user has named.
pub struct Opened {
    /// What to call it.
    pub name: String,
    pub recording: Recording,
}

impl Opened {
    /// Long work shows a progress bar, until the replayer is dropped.
    pub fn replayer(&self, limits: LimitFlags) -> cordon_base::Result<Box<dyn Replayer>> {
        cordon_replayer::open(&self.name, &self.recording, limits.choices(), Rc::new(Bar::new()))
    }
}

/// One recording in the catalog, or those in an export.
pub struct Found {
    word: String,
    pub all: Vec<Opened>,
    _unpacked: Option<Unpacked>,
}

impl Found {
    /// `word` is `BOX.N`, `BOX`, a path with a `/`, or such a path and `:BOX.N` or `:BOX`.
    pub fn new(catalog: &Catalog, word: &str, limits: LimitFlags) -> Result<Self> {
        if !word.contains('/') {
            let name = find_in_catalog(catalog, word)?;
            let all = vec![Opened { name: name.to_string(), recording: catalog.get(&name) }];
            return Ok(Self { word: word.into(), all, _unpacked: None });
        }
        let split = word.rsplit_once(':').filter(|(path, _)| !Path::new(word).exists() && Path::new(path).exists());
        let (path, wanted) = split.map_or((word, None), |(path, name)| (path, Some(name)));
        Self::in_export(catalog, word, path, wanted, limits)
    }

    /// As [`Self::new`], and `-` is an export on standard input. It suits a command that reads nothing else there.
    pub fn or_input(catalog: &Catalog, word: &str, limits: LimitFlags) -> Result<Self> {
        if is_standard_stream(word.as_ref()) {
            return Self::in_export(catalog, word, word, None, limits);
        }
        Self::new(catalog, word, limits)
    }

    fn in_export(catalog: &Catalog, word: &str, path: &str, wanted: Option<&str>, limits: LimitFlags) -> Result<Self> {
        let unpacked = unpack(catalog, path.as_ref(), limits)?;
        let mut chosen = Vec::from_iter(&unpacked.recordings);
        if let Some(wanted) = wanted {
            let matching = chosen
                .iter()
                .filter(|UnpackedRecording { name, .. }| name.of_box == wanted || name.to_string() == wanted);
            let Some(latest) = matching.max_by_key(|UnpackedRecording { name, .. }| name) else {
                let names =
                    Vec::from_iter(chosen.iter().map(|UnpackedRecording { name, .. }| name.to_string())).join(", ");
                return Err(
                    Diagnostic::new(format!("{path} has no recording {wanted:?}"), format!("it has {names}")).into()
                );
            };
            chosen = vec![latest];
        }
        let is_alone = unpacked.recordings.len() == 1;
        let all = chosen.into_iter().map(|UnpackedRecording { name, recording, .. }| Opened {
            name: if is_alone { path.into() } else { format!("{path}:{name}") },
            recording: recording.clone(),
        });
        Ok(Self { word: word.into(), all: all.collect(), _unpacked: Some(unpacked) })
    }

    /// The recording, for a command that takes only one.
    pub fn one(&self) -> Result<&Opened> {
        let [only] = &self.all[..] else {
            let names = Vec::from_iter(self.all.iter().map(|it| it.name.as_str())).join(", ");
            let cause = format!("{} holds {} recordings", self.word, self.all.len());
            let remedy = match is_standard_stream(self.word.as_ref()) {
                true => "`cordon import -` adds them to the state directory, and prints their names".into(),
                false => format!("name one of them: {names}"),
            };
            return Err(Diagnostic::new(cause, remedy).into());
        };
        Ok(only)
    }
}

pub fn find_in_catalog(catalog: &Catalog, word: &str) -> Result<RecordingName> {
    match catalog.find(word) {
        Err(Diagnostic { kind: ErrorKind::NotFound, .. }) if is_standard_stream(word.as_ref()) => {
            let cause = "this command cannot read a recording from standard input";
            Err(Diagnostic::new(cause, "`cordon import -` adds it to the state directory, and prints its name").into())
        }
        Err(Diagnostic { kind: ErrorKind::NotFound, .. }) if Path::new(word).is_file() => {
            let remedy = match word.contains('/') {
                true => format!("it is a file: `cordon import {word}` makes a recording of it"),
                false => format!("for the file of that name, write ./{word}"),
            };
            Err(Diagnostic::new(format!("there is no recording {word:?}"), remedy).into())
        }
        Ok(latest) if latest.of_box == word => Ok(before_restart(catalog, &latest).unwrap_or(latest)),
        found => Ok(found?),
    }
}

/// If cordon began a recording by restarting after an alarm, the one that has the alarm. That is what a box's name
/// means then, for every command, so that the events which its report names can be looked up.
fn before_restart(catalog: &Catalog, restart: &RecordingName) -> Option<RecordingName> {
    let alarmed = RecordingName { number: restart.number.checked_sub(1)?, ..restart.clone() };
    // If either cannot be read, the name keeps its plain meaning, and whoever opens that reports any damage.
    let header = |name| Some(catalog.get(name).read().ok()?.header().clone());
    let after = header(restart).filter(|header| header.watch.is_some_and(|watch| watch.is_restart))?;
    // An imported recording has another number than it had.
    header(&alarmed).filter(|before| before.command == after.command && before.started < after.started)?;
    say(format_args!(
        "{} means {alarmed}, which raised its last alarm; the run since the restart is {restart}",
        restart.of_box
    ));
    Some(alarmed)
}

pub fn unpack(catalog: &Catalog, path: &Path, limits: LimitFlags) -> Result<Unpacked> {
    let regenerator = Regenerator(limits.choices().resolve(Duration::ZERO));
    let unpacked = if is_standard_stream(path) {
        let refusal =
            Diagnostic::new("standard input is a terminal", "pipe an export into it, or give the name of a file");
        ensure!(!io::stdin().is_terminal(), refusal);
        Unpacked::receive(catalog, io::stdin(), path, &regenerator)
    } else {
        Unpacked::open(catalog, path, &regenerator)
    };
    let unpacked = unpacked.with_context(|| format!("cannot use {}", path.display()))?;
    for UnpackedRecording { name, .. } in unpacked.recordings.iter().filter(|held| held.is_repacked) {
        say(format_args!(
            "{name} has another head than the file gives: this cordon compresses logs differently from its recorder\n\
             to check it against a head that you kept, use the cordon that recorded it"
        ));
    }
    Ok(unpacked)
}
