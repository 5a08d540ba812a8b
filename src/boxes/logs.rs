//! `logs`.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use cordon_base::{Context, Diagnostic, logging};
use cordon_store::{State, StoredBox};
use cordon_supervisor::log_paths;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

pub fn print_output(stored: &StoredBox, follow: bool) -> Result<()> {
    let name = stored.name();
    let if_missing = Diagnostic::new(
        format_args!("box \"{name}\" has no log, since no service has run in it"),
        format_args!("start one with `cordon run --box {name} --detach -- COMMAND`"),
    );
    print(stored, log_paths(stored), follow, if_missing)
}

pub fn print_diagnostics(stored: &StoredBox, follow: bool) -> Result<()> {
    let name = stored.name();
    let if_missing = Diagnostic::new(
        format_args!("box \"{name}\" has no diagnostic log"),
        "one is written whenever the box runs; for any other command, set CORDON_LOG=debug",
    );
    print(stored, logging::paths(stored.path()), follow, if_missing)
}

/// Prints both files of a rotating log, and with `follow` what is added to it until the box stops.
fn print(stored: &StoredBox, [older, newer]: [PathBuf; 2], follow: bool, if_missing: Diagnostic) -> Result<()> {
    let mut log = open(&newer)?.ok_or(if_missing)?;
    if let Some(mut older) = open(&older)? {
        show(&mut older)?;
    }
    loop {
        let is_last = !follow || stored.state() == State::Stopped && !stored.is_locked();
        let rotated = match open(&newer)? {
            Some(now) if now.metadata()?.ino() != log.metadata()?.ino() => Some(now),
            _ => None,
        };
        show(&mut log)?;
        match rotated {
            Some(fresh) => log = fresh,
            None if is_last => return Ok(()),
            None => std::thread::sleep(FOLLOW_INTERVAL),
        }
    }
}

fn open(path: &Path) -> Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => Ok(Some(opened.cannot_at("read", path)?)),
    }
}

/// A service is untrusted, so a terminal is shown its control characters and not given them to obey.
fn show(log: &mut File) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if out.is_terminal() {
        let mut bytes = Vec::new();
        log.read_to_end(&mut bytes)?;
        let harmless = |it: char| {
            if it.is_control() && !"\n\t\r".contains(it) { it.escape_default().to_string() } else { it.into() }
        };
        out.write_all(String::from_utf8_lossy(&bytes).chars().map(harmless).collect::<String>().as_bytes())?;
    } else {
        io::copy(log, &mut out)?;
    }
    out.flush()
}
