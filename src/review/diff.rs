//! `cordon diff`.

use std::borrow::Cow;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anstream::AutoStream;
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use cordon_changes::{Change, Risks};
use cordon_sandbox::{BoxName, Home};
use serde::Serialize;

use super::progress::Bar;
use super::summary::{self, kind_name, verb_name};
use super::{patch, subject};

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    /// Only the changes at and beneath these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Show how each file changed, as a unified diff
    #[arg(long, conflicts_with = "json")]
    patch: bool,
    /// List all that is in big new and deleted folders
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
    kind: &'static str,
    change: &'static str,
    risk: Option<String>,
    conflict: bool,
}

impl<'a> Row<'a> {
    fn new(change: &'a Change, risks: &Risks) -> Self {
        let path = change.path.as_os_str();
        Self {
            path: path.to_string_lossy(),
            path_base64: path.to_str().is_none().then(|| BASE64_STANDARD.encode(path.as_bytes())),
            kind: kind_name(change.latest().meta.kind),
            change: verb_name(change.verb()),
            risk: risks.of(change).map(|risk| risk.to_string()),
            conflict: change.conflict.is_some(),
        }
    }
}

pub fn execute(home: &Home, args: &Args) -> Result<()> {
    let layers = subject::layers(&home.open_box(&args.name)?)?;
    subject::prepare_to_walk();
    let changes =
        cordon_changes::scan(&layers, &Bar::new()).with_context(|| format!("cannot review box \"{}\"", args.name))?;
    let paths = args.paths.iter().map(|path| subject::locate(path, &changes)).collect::<Result<Vec<_>>>()?;
    let is_wanted = |change: &&Change| paths.is_empty() || paths.iter().any(|path| change.path.starts_with(path));
    let shown: Vec<&Change> = changes.iter().filter(is_wanted).collect();
    let risks = subject::risks();

    let colour = AutoStream::choice(&io::stdout());
    let mut out = AutoStream::new(Box::new(BufWriter::new(io::stdout())) as Box<dyn Write>, colour);
    if args.json {
        let rows: Vec<Row> = shown.iter().map(|change| Row::new(change, &risks)).collect();
        writeln!(out, "{}", serde_json::to_string(&rows)?)?;
    } else if args.patch {
        let for_terminal = io::stdout().is_terminal();
        shown.iter().try_for_each(|change| patch::write(&mut out, change, &risks, for_terminal))?;
    } else {
        let unfolded = |change: &Change| args.all || paths.contains(&change.path);
        summary::write(&mut out, &shown, &risks, unfolded)?;
        writeln!(out, "{}", summary::totals(&shown, &risks))?;
    }
    Ok(out.flush()?)
}
