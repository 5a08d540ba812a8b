//! `files`, and the box for `shell --at`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use cordon_base::{Diagnostic, ErrorKind, escape};
use cordon_inspect::{Case, Files, Written, count};
use cordon_store::{BoxName, BoxOptions, Home};

use super::Rec;
use crate::draft::is_standard_stream;
use crate::failure::say;

/// How many files a warning names.
const MOST_NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    rec: Rec,
    /// As they stood once this event was over [default: the last]
    #[arg(long, value_name = "EVENT")]
    at: Option<u64>,
    /// A new or empty folder, in which each file goes at its absolute path
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
}

pub fn write(home: &Home, Args { rec, at, to }: Args) -> Result<()> {
    let refusal =
        Diagnostic::new("a folder cannot go to standard output", "give --to a folder; for one named -, write ./-");
    ensure!(!is_standard_stream(&to), refusal.of_kind(ErrorKind::Usage));
    let (written, is_of_machine) =
        rec.examine(home, |case, _| Ok((Files::at(case, at)?.write_to(case, &to)?, case.is_of_machine()?)))?;
    say(format_args!("wrote {} to {}{}", count(written.files as u64, "file"), escape(&to), deletions(&written)));
    if is_of_machine && at.is_some() {
        say("what the guest had yet to write to its disk is not there; `cordon shell --at` shows that too");
    }
    warn(&written);
    Ok(())
}

/// Makes a box whose changes are the run's, as they stood at an event.
/// For a machine, it also returns the snapshot to resume.
pub fn box_at(home: &Home, rec: &Rec, at: u64, options: BoxOptions) -> Result<(BoxName, Option<BoxName>)> {
    rec.examine(home, |case, of| {
        if !case.is_of_machine()? {
            return box_with_files(home, case, of, at, options).map(|name| (name, None));
        }
        let (name, tag) = crate::machines::bring_to_life(home, case, at)?;
        say(format_args!(
            "this is the guest of {of}, running on from event {at} with no network; it goes when the shell ends"
        ));
        Ok((name, Some(tag)))
    })
}

fn box_with_files(home: &Home, case: Case, of: &str, at: u64, options: BoxOptions) -> cordon_base::Result<BoxName> {
    let name = BoxName::fresh();
    let made = cordon_store::LockedBox::create(home, &name, options)?;
    let filled = made.layers().and_then(|layers| Files::at(case, Some(at))?.write_as_changes(case, &layers));
    let written = filled.inspect_err(|_| drop(made.remove()))?;
    let files = count(written.files as u64, "file");
    say(format_args!(
        "this box has {files} from {of} as of event {at}{}; it goes when the shell ends",
        deletions(&written)
    ));
    warn(&written);
    Ok(name)
}

fn deletions(written: &Written) -> String {
    if written.deleted == 0 {
        String::new()
    } else {
        format!("; the run had deleted {} of the host's", written.deleted)
    }
}

fn warn(written: &Written) {
    let warnings = [
        (&written.unknown, "left out, since the recording does not hold their content"),
        (&written.left_out, "left out, since each box has its own /dev and /run; `cordon files` gives them"),
    ];
    for (paths, why) in warnings.into_iter().filter(|(paths, _)| !paths.is_empty()) {
        let named: String = paths.iter().take(MOST_NAMED).map(|path| format!("\n{}", escape(path))).collect();
        let more = paths.len().checked_sub(MOST_NAMED + 1).map(|more| format!("\nand {} more", more + 1));
        say(format_args!("{why}:{named}{}", more.unwrap_or_default()));
    }
}
