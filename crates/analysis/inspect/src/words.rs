//! The parts of a history in words. Whatever a program chose comes out escaped, and on one line.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cordon_base::{escape, escape_line, shell_word};
use serde_json::{Map, Value};

use crate::History;
use crate::history::{Change, Connection, Entry, Node, NodeId, Operation, ProgramKind, Protocol, Side};

/// A longer command is cut short. JSON has all of it.
const LONGEST_COMMAND: usize = 240;
const LONGEST_FORKED: usize = 40;

const SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];

pub fn signal_name(number: i32) -> String {
    let name = SIGNALS.get((number as usize).wrapping_sub(1));
    name.map_or_else(|| format!("signal {number}"), |name| format!("SIG{name}"))
}

/// As in "1 file" and "2 files".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn seconds(microseconds: u64) -> String {
    format!("{}.{:03}", microseconds / 1_000_000, microseconds / 1000 % 1000)
}

pub fn shorten(mut text: String, most: usize) -> String {
    if let Some((end, _)) = text.char_indices().nth(most) {
        text.replace_range(end.., "…");
    }
    text
}

pub fn command(argv: &[OsString]) -> String {
    shorten(Vec::from_iter(argv.iter().take(LONGEST_COMMAND).map(shell_word)).join(" "), LONGEST_COMMAND)
}

/// Adds a path to a JSON object, and if it is not UTF-8, its bytes too.
pub fn insert_path(object: &mut Map<String, Value>, key: &str, path: &Path) {
    object.insert(key.into(), path.to_string_lossy().into());
    if path.to_str().is_none() {
        object.insert(format!("{key}_base64"), BASE64_STANDARD.encode(path.as_os_str().as_bytes()).into());
    }
}

pub fn argv_json(argv: &[OsString]) -> Value {
    argv.iter().map(|word| word.to_string_lossy()).collect()
}

/// The other side, and the traffic, as one side saw them.
fn seen_from(connection: &Connection, side: Side) -> String {
    let port = connection.address(Side::Server).internet().filter(|_| side == Side::Server);
    let port = port.map(|address| format!(" on port {}", address.port())).unwrap_or_default();
    let [sent, received] = [connection.sent, connection.received].map(|bytes| bytes[side as usize]);
    let (other, protocol) = (connection.party(side.other()), connection.protocol.name());
    let withheld = if connection.withheld == 0 { String::new() } else { format!(", withheld {}", connection.withheld) };
    format!("{other}{port} ({protocol}; sent {}{withheld}, received {received})", count(sent, "byte"))
}

/// A program's command line. That is the program's to make up, so its file is named too if it suggests another.
pub fn command_of(history: &History, program: NodeId) -> String {
    let image = history.image(program);
    let path = image.interpreter.as_ref().unwrap_or(&image.path);
    let names = [image.argv.first().map(Path::new), Some(path)].map(|it| it.and_then(Path::file_name));
    match names {
        [Some(called), Some(file)] if file.as_bytes().starts_with(called.as_bytes()) => command(&image.argv),
        _ => format!("{}  ({})", command(&image.argv), escape(path)),
    }
}

pub fn describe(history: &History, node: NodeId) -> String {
    match &history[node] {
        Node::Program(program) if program.kind == ProgramKind::Fork => {
            format!("[{}] a fork of {}", program.pid, shorten(command(&history.image(node).argv), LONGEST_FORKED))
        }
        Node::Program(program) if program.kind == ProgramKind::Guest => {
            format!("the guest, running {}", command(&history.command))
        }
        Node::Program(program) => format!("[{}] {}", program.pid, command_of(history, node)),
        Node::File(file) => {
            format!("{}{}", escape(file.path()), if file.is_deleted { " (since deleted)" } else { "" })
        }
        Node::Connection(it) if it.protocol == Protocol::Unix => {
            format!("Unix socket {}", it.address(Side::Server))
        }
        Node::Connection(it) => {
            let [client, server] = [Side::Client, Side::Server].map(|side| it.address(side));
            let what = if it.protocol == Protocol::Tcp { "TCP connection" } else { "UDP datagrams" };
            match (it.programs, server.internet()) {
                ([None, _], Some(server)) => format!("{what} from {client} to port {}", server.port()),
                ([_, None], _) => format!("{what} to {}", it.party(Side::Server)),
                _ => format!("{what} from {client} to {server}"),
            }
        }
        Node::Pipe => "a pipe".into(),
        Node::SocketPair => "a socket pair".into(),
        Node::SharedMemory => "shared memory".into(),
        Node::PseudoTerminals => "a pseudo-terminal".into(),
        Node::Standard(0) => "the run's input".into(),
        Node::Standard(1) => "the run's output".into(),
        Node::Standard(_) => "the run's error output".into(),
    }
}

/// What was done, without who did it.
pub fn describe_entry(history: &History, entry @ Entry { by, on, operation, .. }: &Entry) -> String {
    match operation {
        Operation::Exec => format!("ran {}", command_of(history, *by)),
        Operation::Exit(status) if libc::WIFSIGNALED(*status) => {
            format!("was killed by {}", signal_name(libc::WTERMSIG(*status)))
        }
        Operation::Exit(status) => format!("exited with status {}", libc::WEXITSTATUS(*status)),
        Operation::Write { path, change, bytes, .. } => {
            let path = escape(path);
            let amount = if *bytes == 0 { String::new() } else { format!(" ({})", count(*bytes, "byte")) };
            match change {
                Change::Created => format!("created {path}{amount}"),
                Change::Emptied if *bytes == 0 => format!("emptied {path}"),
                Change::Emptied => format!("overwrote {path}{amount}"),
                Change::Written if *bytes == 0 => format!("resized {path}"),
                Change::Written => format!("wrote to {path}{amount}"),
                Change::Mapped => format!("mapped {path} for writing"),
                Change::Directory => format!("made the folder {path}"),
                Change::Symlink(target) => format!("made the link {path} -> {}", escape(target)),
                Change::HardLink(target) => format!("made {path} a hard link to {}", escape(target)),
            }
        }
        Operation::Read => format!("read {}", escape(history.paths_in(entry)[0].unwrap_or(Path::new("")))),
        Operation::Delete(path) => format!("deleted {}", escape(path)),
        Operation::Rename { from, to } => format!("renamed {} to {}", escape(from), escape(to)),
        Operation::Chmod { path, mode } => format!("set the mode of {} to {mode:o}", escape(path)),
        Operation::Connect => format!("connected to {}", seen_from(history.connection(*on), Side::Client)),
        Operation::FailToConnect { address, errno, .. } => {
            format!("failed to connect to {address}: {}", std::io::Error::from_raw_os_error(*errno).kind())
        }
        Operation::Accept => format!("accepted from {}", seen_from(history.connection(*on), Side::Server)),
        Operation::Refused { host, port, path } => {
            let place = path.as_ref().map(|it| it.as_os_str()).or(host.as_ref().map(AsRef::as_ref)).unwrap_or_default();
            format!("was refused {}{}", escape(place), port.map(|it| format!(", port {it}")).unwrap_or_default())
        }
        Operation::Signal { number, sender: None } => format!("got {}", signal_name(*number)),
        Operation::Signal { number, sender: Some(pid) } => format!("got {} from [{pid}]", signal_name(*number)),
        Operation::Alarm { scanner, summary } => format!("ALARM ({}): {}", escape(scanner), escape(summary)),
        Operation::Testimony(testimony) => {
            let lead = if testimony.is_contradiction() { "CONTRADICTED" } else { "not confirmed" };
            format!("{lead}: {}", cordon_witness::describe(testimony))
        }
        Operation::Output { bytes, start } if *bytes > start.len() as u64 => {
            format!("printed {}… ({})", escape_line(start), count(*bytes, "byte"))
        }
        Operation::Output { start, .. } => {
            format!("printed {}", escape_line(start.strip_suffix(b"\n").unwrap_or(start)))
        }
        Operation::Console(line) => format!("kernel: {}", escape_line(line)),
        Operation::Segment { number, is_rollback: true, .. } => {
            format!("was rolled back to its last clean audit; segment {number} began, in a new generation")
        }
        Operation::Segment { number, is_new_generation: true, .. } => {
            format!("segment {number} began, in a new generation")
        }
        Operation::Segment { number, .. } => format!("segment {number} began"),
    }
}
