//! `logs`.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Result, bail};
use cordon_base::Diagnostic;
use cordon_sandbox::{State, StoredBox, log_paths};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

pub fn print(stored: &StoredBox, follow: bool) -> Result<()> {
    let [older, newer] = log_paths(stored);
    let Ok(mut log) = File::open(&newer) else {
        let name = stored.name();
        bail!(Diagnostic::new(
            format_args!("box \"{name}\" has no log, since no service has run in it"),
            format_args!("start one with `cordon run --box {name} --detach -- COMMAND`"),
        ));
    };
    File::open(older).ok().map(|mut older| show(&mut older)).transpose()?;
    loop {
        let is_last = !follow || stored.state() == State::Stopped && !stored.is_locked();
        let rotated = File::open(&newer)
            .ok()
            .filter(|now| now.metadata().ok().map(|it| it.ino()) != log.metadata().ok().map(|it| it.ino()));
        show(&mut log)?;
        match rotated {
            Some(fresh) => log = fresh,
            None if is_last => return Ok(()),
            None => std::thread::sleep(FOLLOW_INTERVAL),
        }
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
