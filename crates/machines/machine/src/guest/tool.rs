//! The host's programs that a guest is made with.

use std::process::{Command, Stdio};

use cordon_base::{Context, Diagnostic, Result};

use crate::error::last_lines;
use crate::qemu::search_path;

/// Finds a program. If it is missing, the remedy names `package`, which is where Debian has it.
pub fn find(name: &str, package: &str) -> Result<Command> {
    let directories = search_path().chain(["/usr/sbin".into(), "/sbin".into()]);
    let program = directories.map(|directory| directory.join(name)).find(|program| program.is_file());
    let missing =
        || Diagnostic::new(format_args!("there is no {name}"), format_args!("install it; Debian has it in {package}"));
    program.map(Command::new).ok_or_else(missing)
}

/// Runs a tool to its end, and returns what it printed.
pub fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().to_owned();
    let done = command.stdin(Stdio::null()).output().cannot(format_args!("run {program:?}"))?;
    if !done.status.success() {
        return Err(Diagnostic::new(format_args!("{program:?} failed"), last_lines(&done.stderr, 5)));
    }
    Ok(done.stdout)
}
