//! `files`, and the box for `shell --at`.

use std::path::PathBuf;

use anyhow::Result;
use cordon_changes::escape;
use cordon_inspect::{Files, Written, count};
use cordon_sandbox::{BoxName, BoxOptions, Home};

use super::Rec;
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
    let written = rec.examine(home, |case, _| Files::at(case, at)?.write_to(case, &to))?;
    say(format_args!("wrote {} to {}{}", count(written.files as u64, "file"), escape(&to), deletions(&written)));
    warn(&written);
    Ok(())
}

/// Makes a box whose changes are the run's, as they stood at an event.
pub fn box_at(home: &Home, rec: &Rec, at: u64, options: BoxOptions) -> Result<BoxName> {
    let name = BoxName::fresh();
    let made = home.create_box(&name, options)?;
    let filled = made.layers().map_err(Into::into).and_then(|layers| {
        rec.examine(home, |case, of| Ok((Files::at(case, Some(at))?.write_as_changes(case, &layers)?, of.to_owned())))
    });
    let (written, of) = filled.inspect_err(|_| drop(made.remove()))?;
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
