//! A box's history: a line of JSON as each run begins, and another as it ends.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::SystemTime;

use cordon_base::{Context, Result};
use cordon_boxfs::HiddenPaths;
use cordon_changes::Run;
use serde::{Deserialize, Serialize};

use crate::layout::{HISTORY, read_if_there};

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Line {
    Start {
        started: SystemTime,
        /// Only those that no earlier run had.
        #[serde(flatten)]
        paths: HiddenPaths,
        /// Whether the run logs its base versions.
        #[serde(default)]
        bases: bool,
    },
    End {
        ended: SystemTime,
    },
}

impl Line {
    /// Adds it to the history of the box in `directory`. Returns the file, which has yet to be synced.
    pub fn append(&self, directory: &Path) -> Result<File> {
        let path = directory.join(HISTORY);
        let append = || {
            let mut file = File::options().append(true).create(true).open(&path)?;
            file.write_all(&[&b"\n"[..], &serde_json::to_vec(self)?].concat()).map(|()| file)
        };
        append().cannot_at("write", &path)
    }
}

#[derive(Default)]
pub struct History {
    /// Oldest first.
    pub runs: Vec<Run>,
    pub paths: HiddenPaths,
}

impl History {
    pub fn read(directory: &Path, stopped_uncleanly: impl FnOnce() -> bool) -> Result<Self> {
        let text = read_if_there(&directory.join(HISTORY))?.unwrap_or_default();
        let Self { mut runs, paths: mut all } = Self::default();
        // A crash may leave a line torn, but then the run that it was for never began, or never ended.
        for line in text.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()) {
            match (line, runs.last_mut()) {
                (Line::Start { started, mut paths, bases }, _) => {
                    runs.push(Run { started, ended: None, has_bases: bases });
                    all.hidden.append(&mut paths.hidden);
                    all.veiled.append(&mut paths.veiled);
                    all.shown.append(&mut paths.shown);
                }
                (Line::End { ended }, Some(run)) => run.ended = Some(ended),
                (Line::End { .. }, None) => {}
            }
        }
        // The log of bases is not synced, so only a run that ended cleanly, or has yet to, is sure to have all of its.
        let is_running = runs.last().is_some_and(|run| run.ended.is_none()) && !stopped_uncleanly();
        let over = runs.len() - usize::from(is_running);
        for run in &mut runs[..over] {
            run.has_bases &= run.ended.is_some();
        }
        Ok(Self { runs, paths: all })
    }
}
