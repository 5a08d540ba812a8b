//! Readying a box for a command.

use std::ffi::OsString;
use std::io;
use std::process::{Command, Stdio};

use cordon_base::status::OWN_ERROR;
use cordon_sys::command::CommandSpec;

const SHELL: &str = "/bin/sh";

/// What is done in a box before each of its commands.
#[derive(Clone, Debug)]
pub struct Prelude {
    /// For the shell. If it fails it must say why, and the command does not run.
    pub script: String,
    /// Variables for the command, each `NAME=value`.
    pub set: Vec<String>,
    pub unset: Vec<String>,
}

impl Prelude {
    pub(crate) fn set_variables(&self, command: &mut CommandSpec) {
        for name in &self.unset {
            command.unset(name.as_ref());
        }
        for (name, value) in self.set.iter().filter_map(|variable| variable.split_once('=')) {
            command.set(name.as_ref(), value.as_ref());
        }
    }
}

/// Runs the script to its end, with the variables of `command`, and says whether it succeeded.
pub(crate) fn run(script: &str, command: &CommandSpec) -> io::Result<bool> {
    let mut shell = Command::new(SHELL);
    shell.args(["-c", script, "cordon"]).env_clear().envs(command.variables());
    Ok(shell.stdin(Stdio::null()).status()?.success())
}

/// Returns a command that runs the script and then becomes `argv`. A tracer sees only what follows the first exec.
pub(crate) fn before(script: &str, argv: Vec<OsString>) -> io::Result<Vec<OsString>> {
    // In a file, to keep it out of the timeline.
    const FILE: &str = "/run/cordon/prelude";
    std::fs::write(FILE, format!("({script}) </dev/null || exit {OWN_ERROR}\nexec \"$@\"\n"))?;
    Ok([SHELL, "-c", &format!(". {FILE}"), "cordon"].map(OsString::from).into_iter().chain(argv).collect())
}
