//! cordon's log of its own work, which a user can attach to a report of a bug.
//!
//! Code writes to it with the macros of `tracing`. A supervisor keeps it in a file of its box. `CORDON_LOG` chooses how
//! much is logged, and sends it to standard error as well. Each line is written before the macro returns, so the last
//! one is there even after a hang or a crash.

use std::cell::Cell;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::panic::Location;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::{Diagnostic, ErrorKind, Result, escape_line};

const VARIABLE: &str = "CORDON_LOG";
/// A file of this size replaces the older of the two, so that a log never takes more than twice as much.
const FILE_LIMIT: u64 = 512 << 10;
const LINE_LIMIT: usize = 4 << 10;

static FILE: Mutex<Option<RotatingFile>> = Mutex::new(None);

thread_local! {
    /// Set in the only thread of a forked child, which must keep away from the parent's file and its lock.
    static IS_FORKED: Cell<bool> = const { Cell::new(false) };
}

/// Starts logging for this process and those that it forks. Call it once, before anything else.
pub fn init() -> Result<()> {
    let setting = std::env::var(VARIABLE).ok().filter(|setting| !setting.is_empty());
    let filter = match &setting {
        Some(setting) => parse_filter(setting)?,
        None => Targets::new().with_default(Level::INFO),
    };
    let to_stderr = setting.is_some();
    let lines = tracing_subscriber::fmt::layer().with_thread_names(true).with_writer(move || Line { to_stderr });
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(filter).with(lines))
        .map_err(Diagnostic::from_message)
}

/// A level, or a list of levels and `CRATE=LEVEL`. Crates that it does not name stay at `info`.
fn parse_filter(setting: &str) -> Result<Targets> {
    let mistake = || {
        let remedy = "give error, warn, info, debug or trace, or a list such as info,cordon_gate=trace";
        Diagnostic::new(format_args!("cannot understand {VARIABLE}={setting:?}"), remedy).of_kind(ErrorKind::Usage)
    };
    let mut filter = Targets::new().with_default(Level::INFO);
    for part in setting.split(',').map(str::trim) {
        filter = match part.split_once('=') {
            Some((target, level)) => filter.with_target(target, level.parse::<Level>().map_err(|_| mistake())?),
            None => filter.with_default(part.parse::<Level>().map_err(|_| mistake())?),
        };
    }
    Ok(filter)
}

/// The two files of the log in `directory`, the older first. Either may be missing.
pub fn paths(directory: &Path) -> [PathBuf; 2] {
    ["cordon.log.old", "cordon.log"].map(|name| directory.join(name))
}

/// From now on this process logs to [`paths`] in `directory`. No other thread may be logging yet.
pub fn keep_in(directory: &Path) -> io::Result<()> {
    let file = RotatingFile::open(paths(directory), FILE_LIMIT)?;
    // What a fork has left there has no descriptor any more, so it must not be dropped.
    std::mem::forget(FILE.lock().replace(file));
    IS_FORKED.set(false);
    Ok(())
}

/// Must be the first thing that a forked child does, since the file's descriptor is the parent's alone.
pub fn leave_file_to_parent() {
    IS_FORKED.set(true);
}

/// Takes each event as one write.
struct Line {
    to_stderr: bool,
}

impl Write for Line {
    /// A line that cannot be written is lost: there is nowhere left to say so.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = format!("{}\n", escape_line(event[..event.len().min(LINE_LIMIT)].trim_ascii_end()));
        if self.to_stderr {
            let _ = rustix::io::write(rustix::stdio::stderr(), line.as_bytes());
        }
        if !IS_FORKED.get()
            && let Some(file) = &mut *FILE.lock()
        {
            let _ = file.append(line.as_bytes());
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A file that takes the place of an older one whenever it has reached a limit.
pub struct RotatingFile {
    /// The older first.
    paths: [PathBuf; 2],
    limit: u64,
    file: File,
    size: u64,
}

impl RotatingFile {
    pub fn open(paths: [PathBuf; 2], limit: u64) -> io::Result<Self> {
        let file = File::options().append(true).create(true).open(&paths[1])?;
        let size = file.metadata()?.len();
        Ok(Self { paths, limit, file, size })
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.size >= self.limit {
            // If an earlier attempt has renamed the file and then failed, there is nothing to rename.
            if self.paths[1].exists() {
                fs::rename(&self.paths[1], &self.paths[0])?;
            }
            *self = Self::open(self.paths.clone(), self.limit)?;
        }
        self.file.write_all(bytes)?;
        self.size += bytes.len() as u64;
        Ok(())
    }
}

/// For a failure that cordon can carry on after, and that should still leave a trace.
pub trait OrLog<T> {
    /// Logs "cannot ACTION: ..." as a warning.
    fn or_log(self, action: impl Display) -> Option<T>;
}

impl<T, E: Display> OrLog<T> for Result<T, E> {
    #[track_caller]
    fn or_log(self, action: impl Display) -> Option<T> {
        let at = Location::caller();
        self.inspect_err(|error| tracing::warn!(target: "cordon", %at, "cannot {action}: {error}")).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_keeps_its_latest_lines_within_twice_its_limit() {
        let directory = tempfile::tempdir().unwrap();
        let mut log = RotatingFile::open(paths(directory.path()), 100).unwrap();
        for number in 1000..2000 {
            log.append(format!("{number}\n").as_bytes()).unwrap();
        }
        let kept = paths(directory.path()).map(|path| fs::read_to_string(path).unwrap()).concat();
        assert_eq!(kept, String::from_iter((1960..2000).map(|number| format!("{number}\n"))));
    }

    #[test]
    fn a_filter_is_a_level_or_a_list_and_a_misspelt_one_is_refused() {
        let filter = parse_filter("warn, cordon_gate=trace").unwrap();
        assert!(filter.would_enable("cordon_gate::net", &Level::TRACE) && !filter.would_enable("cordon", &Level::INFO));
        assert_eq!(parse_filter("verbose").unwrap_err().kind, ErrorKind::Usage);
    }
}
