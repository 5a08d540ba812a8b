//! `report -o`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cordon_alarm::Alarm;
use cordon_base::escape;
use cordon_changes::Places;
use cordon_inspect::report::{Page, PageOptions};
use cordon_store::Home;

use super::rec::Rec;
use crate::draft::Draft;
use crate::failure::say;
use crate::recordings::{LimitFlags, catalog, find_in_catalog};

#[derive(clap::Args)]
pub struct PageFlags {
    /// Write one self-contained page of HTML, with the timeline, causes, diffs and connections too
    #[arg(short, long, value_name = "FILE.html", conflicts_with = "json")]
    output: Option<PathBuf>,
    /// Let the page quote source code from this folder [default: the working directory, unless it holds your home]
    #[arg(long, value_name = "DIR", requires = "output")]
    source: Vec<PathBuf>,
    /// Leave tokens, passwords and keys in the page, which otherwise masks them
    #[arg(long, requires = "output")]
    show_secrets: bool,
}

impl PageFlags {
    /// Writes the page, if one is wanted. It is about the recording that `subject` means to every other command, unless
    /// a later run, which was not recorded, has raised an alarm.
    pub fn write(
        &self,
        home: &Home,
        subject: &str,
        alarms: &[Alarm],
        notes: &[String],
        limits: LimitFlags,
    ) -> Option<Result<()>> {
        let output = self.output.as_ref()?;
        Some(self.directories().and_then(|directories| {
            let recording = choose(home, subject, alarms.last())?;
            // An alarm whose recording has been removed is shown without it.
            let of_run = recording.as_ref().or(alarms.last().and_then(|alarm| alarm.recording.as_ref()));
            let (alarms, others): (Vec<_>, Vec<_>) =
                alarms.iter().cloned().partition(|it| subject.contains('/') || it.recording.as_ref() == of_run);
            let runs = BTreeSet::from_iter(others.iter().map(|it| it.recording.as_deref().unwrap_or("not recorded")));
            let elsewhere = (!runs.is_empty())
                .then(|| format!("{subject} has alarms from other runs too: {}", Vec::from_iter(runs).join(", ")));
            if let Some(remark) = &elsewhere {
                say(format_args!("{remark}; for a page on one, name it as BOX.N"));
            }
            let options = PageOptions {
                name: subject,
                alarms: &alarms,
                places: &Places::of_host(),
                source_directories: &directories,
                remarks: &Vec::from_iter(elsewhere.into_iter().chain(notes.iter().cloned())),
                shows_secrets: self.show_secrets,
            };
            write(home, recording.map(|recording| Rec { recording, limits }), options, output)
        }))
    }

    fn directories(&self) -> Result<Vec<PathBuf>> {
        let real =
            |directory: &PathBuf| directory.canonicalize().with_context(|| format!("cannot use {}", escape(directory)));
        self.source.iter().map(real).chain(project_directory().filter(|_| self.source.is_empty()).map(Ok)).collect()
    }
}

/// The recording that the page is about, if it has one.
fn choose(home: &Home, subject: &str, last: Option<&Alarm>) -> Result<Option<String>> {
    if subject.contains('/') {
        return Ok(Some(subject.into()));
    }
    let (catalog, unrecorded) = (catalog(home), last.filter(|alarm| alarm.recording.is_none()));
    let name = match find_in_catalog(&catalog, subject) {
        Err(_) if last.is_some() => return Ok(None),
        name => name?,
    };
    let started = catalog.get(&name).read()?.header().started;
    Ok(unrecorded.is_none_or(|alarm| alarm.time < started).then(|| name.to_string()))
}

fn write(home: &Home, rec: Option<Rec>, options: PageOptions, output: &Path) -> Result<()> {
    let mut draft = Draft::of(output, home)?;
    let page = match rec {
        Some(rec) => rec.examine(home, |replayer| {
            Page::new(replayer.investigation(), replayer.run_data()?, &PageOptions { name: replayer.name(), ..options })
        })?,
        None => Page::without_recording(&options),
    };
    page.write(&mut draft.out).with_context(|| format!("cannot write {}", escape(output)))?;
    draft.finish()?;
    let quoted: String = page.quoted.iter().map(|path| format!("\nit quotes this host's {}", escape(path))).collect();
    let secrets = match options.shows_secrets {
        true => "secrets and all",
        false => "with secrets masked (--show-secrets keeps them)",
    };
    say(format_args!("wrote {}, which shows command lines and changed files, {secrets}{quoted}", escape(output)));
    Ok(())
}

/// The working directory, unless it holds all of the user's files.
fn project_directory() -> Option<PathBuf> {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok()).unwrap_or_else(|| "/".into());
    std::env::current_dir().ok().filter(|directory| !home.starts_with(directory))
}
