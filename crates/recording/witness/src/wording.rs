//! A testimony in words. Whatever a program or a recording chose comes out escaped, and on one line.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cordon_base::{escape, escape_line};
use cordon_log::schema::{Subject, Testimony};

/// JSON has all of an excerpt.
const LONGEST_QUOTED: usize = 80;

/// What a subject is called in JSON.
pub fn subject_name(subject: Subject) -> String {
    format!("{subject:?}").to_lowercase()
}

pub fn describe(testimony: &Testimony) -> String {
    let Testimony { name, pid, doubt, seen, logged, offset, excerpt, .. } = testimony;
    let name = escape(OsStr::from_bytes(name));
    let (mut text, witness) = match testimony.subject() {
        Subject::Calls if testimony.is_contradiction() => {
            return format!("process {pid} overwrote the records of its own calls");
        }
        Subject::Calls => (format!("the calls of process {pid}"), "the witnesses saw"),
        Subject::Reads => (format!("what process {pid} read"), "the kernel counted"),
        Subject::Writes => (format!("what process {pid} wrote"), "the kernel counted"),
        Subject::File => (name.to_string(), "the file held"),
        Subject::Change => (format!("process {pid} made {name}, or set its mode, unlogged"), "the file held"),
        Subject::Input | Subject::Output if !testimony.name.is_empty() => (name.to_string(), "the gate saw"),
        Subject::Input => ("standard input".into(), "the gate saw"),
        Subject::Output => ("standard output".into(), "the gate saw"),
        Subject::Error => ("standard error".into(), "the gate saw"),
        Subject::Terminal => ("the terminal".into(), "the gate saw"),
        Subject::Sent => (format!("what was sent to {name}"), "the gate saw"),
        Subject::Received => (format!("what came from {name}"), "the gate saw"),
    };
    let bytes = |count: u64| format!("{count} byte{}", if count == 1 { "" } else { "s" });
    match (seen, logged) {
        (0, 0) => {}
        _ if seen == logged => text += &format!(": {witness} {}, but not those of the log", bytes(*seen)),
        _ => text += &format!(": {witness} {}, and the log has {logged}", bytes(*seen)),
    }
    if let Some(offset) = offset {
        text += &format!("; they part at byte {offset}");
    }
    if !excerpt.is_empty() {
        let (quoted, rest) = excerpt.split_at(excerpt.len().min(LONGEST_QUOTED));
        text += &format!("; seen: \"{}\"{}", escape_line(quoted), if rest.is_empty() { "" } else { "…" });
    }
    if !doubt.is_empty() {
        text += &format!(" ({})", escape(doubt));
    }
    text
}
