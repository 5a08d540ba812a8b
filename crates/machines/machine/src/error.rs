//! Telling what QEMU and the other tools said when they failed.

use std::fmt::Display;

use cordon_base::{Diagnostic, ErrorKind};

/// QEMU refused, ended or hung.
pub(crate) fn qemu_failed(how: impl Display) -> Diagnostic {
    Diagnostic::from_message(format_args!("QEMU failed: {how}")).of_kind(ErrorKind::Subprocess)
}

/// The last few lines of what another program said, made safe to show.
pub(crate) fn last_lines(said: &[u8], count: usize) -> String {
    let text = String::from_utf8_lossy(said);
    let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
    let safe = |line: &&str| String::from_iter(line.chars().take(300).map(|it| if it.is_control() { '?' } else { it }));
    Vec::from_iter(lines[lines.len().saturating_sub(count)..].iter().map(safe)).join("\n")
}
