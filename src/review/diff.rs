//! `cordon diff`.

use std::borrow::Cow;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use cordon_changes::Risks;
use cordon_store::{BoxName, Home};
use serde::Serialize;

use super::entry::{Entry, Named};
use super::progress::Bar;
use super::repositories::Repositories;
use super::words::{kind_name, verb_name};
use super::{git_patch, patch, subject, summary};
use crate::failure::say;
use cordon_runtime::alarms::AlarmStore;

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    /// Only the changes at and beneath these paths, of files or in the registry
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Show how each file changed, as a unified diff, and the registry as a .reg file
    #[arg(long, conflicts_with = "json")]
    patch: bool,
    /// Make that a patch for `git apply`, of what is in the working directory
    #[arg(long, requires = "patch")]
    relative: bool,
    /// List all that is in big new and deleted folders and keys, and in git repositories
    #[arg(long)]
    all: bool,
    /// Print every change as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    path: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    path_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prefix: Option<Cow<'a, str>>,
    kind: &'static str,
    change: &'static str,
    risk: Option<String>,
    conflict: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    moved_from: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    moved_to: Option<Cow<'a, str>>,
}

impl<'a> Row<'a> {
    fn new(entry: Entry<'a>, risks: &Risks) -> Self {
        let (path, path_base64, kind) = match entry {
            Entry::File(change) => {
                let path = change.path.as_os_str();
                let encoded = path.to_str().is_none().then(|| BASE64_STANDARD.encode(path.as_bytes()));
                (path.to_string_lossy(), encoded, kind_name(change.latest().meta.kind))
            }
            Entry::Registry(change) => (change.edit.path().into(), None, "registry"),
        };
        Self {
            path,
            path_base64,
            prefix: entry.prefix().map(Path::to_string_lossy),
            kind,
            change: verb_name(entry.verb()),
            risk: entry.risk(risks),
            conflict: entry.conflict().is_some(),
            moved_from: entry.moved_from().map(Path::to_string_lossy),
            moved_to: entry.moved_to().map(Path::to_string_lossy),
        }
    }
}

pub fn execute(home: &Home, args: &Args) -> Result<()> {
    let stored = home.open_box(&args.name)?;
    let layers = subject::layers(&stored)?;
    subject::prepare_to_walk();
    let changes =
        cordon_changes::scan(&layers, &Bar::new()).with_context(|| format!("cannot review box \"{}\"", args.name))?;
    let named = Named::new(&args.paths, &changes)?;
    let shown: Vec<Entry> = Entry::all(changes.iter(), changes.registry()).filter(|&it| named.includes(it)).collect();
    let risks = Risks::new(&changes);
    let mut repositories = Repositories::find(home, &layers, &changes, &named)?;
    if args.all {
        repositories.unfold();
    }

    let colour = AutoStream::choice(&io::stdout());
    let for_terminal = io::stdout().is_terminal() || colour != ColorChoice::Never;
    let mut out: Box<dyn Write> = Box::new(BufWriter::new(io::stdout()));
    // Taking colours out would take a file's own escape sequences with them.
    if for_terminal || !args.patch {
        out = Box::new(AutoStream::new(out, colour));
    }
    if args.json {
        let rows: Vec<Row> = shown.iter().map(|&entry| Row::new(entry, &risks)).collect();
        writeln!(out, "{}", serde_json::to_string(&rows)?)?;
    } else if args.relative {
        git_patch::write(&mut out, &shown, &risks, for_terminal)?;
    } else if args.patch {
        let (bookkeeping, files): (Vec<_>, Vec<_>) = shown.iter().partition(|&&entry| repositories.of(entry).is_some());
        patch::write(&mut out, &files, &risks, for_terminal)?;
        patch::write_comment(&mut out, for_terminal, |it| {
            summary::write(it, &bookkeeping, &risks, &repositories, |_| true)
        })?;
    } else {
        summary::write(&mut out, &shown, &risks, &repositories, |entry| args.all || named.has(entry))?;
        writeln!(out, "{}", summary::totals(&shown, &risks))?;
    }
    out.flush()?;
    if !shown.is_empty() && stored.may_have_torn_files() {
        say(format_args!("box \"{}\" needs --force to be committed: {}", args.name, super::objections::UNCLEAN));
    }
    if AlarmStore::of(&stored).has_any() {
        say(format_args!(
            "a run raised an alarm, so any change may be an intruder's; see `cordon report {}`",
            args.name
        ));
    }
    Ok(())
}
