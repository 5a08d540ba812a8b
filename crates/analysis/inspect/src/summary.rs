//! What a box's runs did, in few enough words to tell a malicious install script from an honest one.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_base::escape;
use cordon_changes::Places;

use crate::History;
use crate::history::{Change, Entry, How, Node, NodeId, Operation, Side};
use crate::words::command;

/// Programs whose first argument is a script to run. A name may go on with a version.
const INTERPRETERS: [&str; 12] =
    ["bash", "bun", "dash", "deno", "lua", "node", "perl", "php", "python", "ruby", "sh", "zsh"];

/// Distinct things, in the order in which they first came.
#[derive(Debug)]
pub struct Distinct<T> {
    pub items: Vec<T>,
    seen: HashSet<T>,
}

impl<T> Default for Distinct<T> {
    fn default() -> Self {
        Self { items: Vec::new(), seen: HashSet::new() }
    }
}

impl<T: Clone + Eq + Hash> Extend<T> for Distinct<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, more: I) {
        self.items.extend(more.into_iter().filter(|item| self.seen.insert(item.clone())));
    }
}

/// Commands and hosts are safe to show.
#[derive(Debug, Default)]
pub struct Summary {
    /// That of each run.
    pub commands: Distinct<String>,
    pub programs: Distinct<PathBuf>,
    pub private_read: Distinct<PathBuf>,
    pub paths_refused: Distinct<PathBuf>,
    pub hosts_called: Distinct<String>,
    pub hosts_refused: Distinct<String>,
    /// The programs and scripts that the box wrote and then ran.
    pub dropped: Distinct<PathBuf>,
    /// What it wrote that the system or a tool would act on later, and why.
    pub persistence: Distinct<(PathBuf, String)>,
    /// Every path that the runs so far have written.
    written: HashSet<PathBuf>,
}

impl Summary {
    /// Adds a box's next run.
    pub fn add(&mut self, history: &History, is_private: impl Fn(&Path) -> bool, places: &Places) {
        self.commands.extend([command(&history.command)]);
        let mut loaded = HashMap::<NodeId, Vec<NodeId>>::new();
        for flow in history.flows.iter().filter(|flow| flow.how == How::Load) {
            loaded.entry(flow.to).or_default().push(flow.from);
        }
        for entry in &history.entries {
            match (&entry.operation, history.paths_in(entry)[0]) {
                (Operation::Exec, Some(path)) => {
                    self.programs.extend([path.into()]);
                    for file in loaded.remove(&entry.by).unwrap_or_default() {
                        self.dropped.extend(self.own_file(history, file, entry));
                    }
                }
                (Operation::Read, Some(path)) => match self.own_file(history, entry.on, entry) {
                    Some(own) => self.dropped.extend(is_script_of(history, entry.by, path).then_some(own)),
                    None => self.private_read.extend(is_private(path).then(|| path.into())),
                },
                (Operation::Write { change: Change::Directory, .. }, _) => {}
                (Operation::Write { .. } | Operation::Rename { .. }, Some(path)) => {
                    let reason = self.written.insert(path.into()).then(|| places.reason(path)).flatten();
                    self.persistence.extend(reason.map(|reason| (path.into(), reason.into())));
                }
                (Operation::Refused { .. }, Some(path)) => self.paths_refused.extend([path.into()]),
                (Operation::Refused { host: Some(host), port, .. }, _) => {
                    self.hosts_refused.extend([place(host, *port)])
                }
                (Operation::Connect, _) => self.hosts_called.extend(called(history, entry)),
                _ => {}
            }
        }
    }

    /// The path of a file at the time of an entry, if the box itself has written that file.
    fn own_file(&self, history: &History, file: NodeId, entry: &Entry) -> Option<PathBuf> {
        let Node::File(file) = &history[file] else { return None };
        let path = file.path_at(entry.at.event);
        (!file.is_from_host || self.written.contains(path)).then(|| path.into())
    }
}

/// A host, and perhaps a port of it, as it is safe to show.
pub fn place(host: &str, port: Option<u16>) -> String {
    match port {
        Some(port) if host.contains(':') => format!("[{}]:{port}", escape(host)),
        Some(port) => format!("{}:{port}", escape(host)),
        None => escape(host).to_string(),
    }
}

/// The server of a connection, if that is outside the box and was reached. The box's name server is left out.
fn called(history: &History, entry: &Entry) -> Option<String> {
    let connection = history.connection(entry.on);
    let server = connection.address(Side::Server).internet().filter(|_| connection.inside() == Some(Side::Client))?;
    let is_name_server = server.port() == 53 && server.ip().is_loopback();
    let was_kept_in = connection.withheld > 0 && connection.sent[Side::Client as usize] == 0;
    let host = connection.host.clone().unwrap_or_else(|| server.ip().to_string());
    (!is_name_server && !was_kept_in).then(|| place(&host, Some(server.port())))
}

/// Whether a program is an interpreter that was told to run the file at `path`.
fn is_script_of(history: &History, program: NodeId, path: &Path) -> bool {
    let image = history.image(program);
    let name = image.path.file_name().unwrap_or_default().to_string_lossy();
    let script = image.argv.iter().skip(1).find(|word| !word.as_bytes().starts_with(b"-")).map(Path::new);
    // Node.js finds a script without its extension.
    INTERPRETERS.contains(&name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.'))
        && script.is_some_and(|script| [path.file_name(), path.file_stem()].contains(&script.file_name()))
}
