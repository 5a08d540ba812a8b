//! Readying a box for a command.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use cordon_base::status::OWN_ERROR;
use serde::{Deserialize, Serialize};

use super::Launch;

const SHELL: &str = "/bin/sh";

/// What is done in a box before each of its commands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prelude {
    /// For the shell. If it fails it must say why, and the command does not run.
    pub script: String,
    /// Variables for the command, each `NAME=value`.
    pub set: Vec<String>,
    pub unset: Vec<String>,
}

impl Prelude {
    /// Gives `launch` its script and its variables.
    pub(crate) fn fit(&self, launch: &mut Launch) {
        let names = || self.set.iter().chain(&self.unset).map(|entry| split(entry.as_ref()).0);
        launch.env.retain(|entry| names().all(|name| name != split(entry).0));
        launch.env.extend(self.set.iter().map(Into::into));
        launch.prelude = Some(self.script.clone());
    }
}

/// Runs the script to its end, and says whether it succeeded.
pub(super) fn run(script: &str, env: &[OsString]) -> io::Result<bool> {
    let mut shell = Command::new(SHELL);
    shell.args(["-c", script, "cordon"]).env_clear().envs(env.iter().map(|entry| split(entry)));
    Ok(shell.stdin(Stdio::null()).status()?.success())
}

/// A command that runs the script and then becomes `argv`. A watcher sees only what follows the first exec.
pub(super) fn before(script: &str, argv: Vec<OsString>) -> io::Result<Vec<OsString>> {
    // In a file, to keep it out of the timeline.
    const FILE: &str = "/run/cordon/prelude";
    std::fs::write(FILE, format!("({script}) </dev/null || exit {}\nexec \"$@\"\n", OWN_ERROR))?;
    Ok([SHELL, "-c", &format!(". {FILE}"), "cordon"].map(OsString::from).into_iter().chain(argv).collect())
}

fn split(entry: &OsStr) -> (&OsStr, &OsStr) {
    let mut parts = entry.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}
