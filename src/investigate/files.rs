//! `files`, and the box for `shell --at`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use cordon_base::{Diagnostic, ErrorKind, escape};
use cordon_inspect::count;
use cordon_inspect::extract::{self, Written};
use cordon_replayer::RestoredBox;
use cordon_store::{BoxName, BoxOptions, Home};

use super::rec::{Rec, warn_if_contradicted};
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
    let (written, caveat) = rec.examine(home, |replayer| {
        warn_if_contradicted(replayer)?;
        let files = replayer.files(at)?;
        Ok((extract::to_directory(&files, replayer.investigation(), &to)?, files.caveat))
    })?;
    say(format_args!("wrote {} to {}{}", count(written.files as u64, "file"), escape(&to), deletions(&written)));
    if let Some(caveat) = caveat {
        say(caveat);
    }
    warn(&written);
    Ok(())
}

/// Makes a box that holds the run as it stood at an event. Also returns the snapshot to resume, if it has one.
pub fn box_at(home: &Home, rec: &Rec, at: u64, options: BoxOptions) -> Result<(BoxName, Option<BoxName>)> {
    let (restored, of) =
        rec.examine(home, |replayer| Ok((replayer.restore_box(home, at, options)?, replayer.name().to_owned())))?;
    match restored {
        RestoredBox::Files { name, written } => {
            let (files, deletions) = (count(written.files as u64, "file"), deletions(&written));
            say(format_args!(
                "this box has {files} from {of} as of event {at}{deletions}; it goes when the shell ends"
            ));
            warn(&written);
            Ok((name, None))
        }
        RestoredBox::Snapshot { name, snapshot } => {
            say(format_args!(
                "this is the guest of {of}, running on from event {at} with no network; it goes when the shell ends"
            ));
            Ok((name, Some(snapshot)))
        }
    }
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
