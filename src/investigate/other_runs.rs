//! Telling of a box's other runs, after the answer to `why`.

use cordon_base::escape;
use cordon_inspect::count;
use cordon_log::RecordingName;
use cordon_replayer::other_runs::{Bearing, OtherRuns};

use crate::failure::say;

pub fn print(own: &RecordingName, others: &OtherRuns) {
    let mut lines = Vec::new();
    for (runs, which) in [(others.unrecorded_earlier, "earlier run"), (others.unrecorded_later, "later run")] {
        if runs > 0 {
            let verb = if runs == 1 { "was" } else { "were" };
            lines.push(format!("{} {verb} not recorded, and may have changed any file", count(runs as u64, which)));
        }
    }
    let mut unrelated = Vec::new();
    for (name, outcome) in &others.searched {
        match outcome {
            Ok(Some(bearing)) => {
                lines.push(format!("{name} {}: ask `cordon why {name}` too", describe(bearing, name < own)))
            }
            Ok(None) => unrelated.push(name.to_string()),
            Err(error) => lines.push(format!("{name} was not searched: {error}")),
        }
    }
    if !unrelated.is_empty() {
        lines.push(format!("nothing that bears on it was found in {}", unrelated.join(", ")));
    }
    if others.unsearched > 0 {
        lines.push(format!("`cordon ls` lists {} more, not searched", others.unsearched));
    }
    if !lines.is_empty() {
        let (of_box, lines) = (&own.of_box, lines.join("\n"));
        say(format_args!("this is about {own} alone, and box \"{of_box}\" has had other runs\n{lines}"));
    }
}

fn describe(bearing: &Bearing, is_earlier: bool) -> String {
    let when = if is_earlier { "before" } else { "afterwards" };
    match bearing {
        Bearing::Connected(peer) => format!("had connections with {}", escape(peer)),
        Bearing::Changed(path) => format!("changed {} {when}", escape(path)),
        Bearing::Used(path) => format!("used {} {when}", escape(path)),
        Bearing::ChangedCause(path) => format!("had changed {}, which is among the causes", escape(path)),
    }
}
