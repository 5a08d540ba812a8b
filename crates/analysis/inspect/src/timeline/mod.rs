//! What each process did: as a tree for people, and as lines of JSON for programs.

mod json;
mod tree;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use cordon_base::{Diagnostic, Result};

pub use self::json::write_json;
pub use self::tree::write_tree;
use crate::History;
use crate::history::{Deed, Entry, NodeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Exec,
    Exit,
    Write,
    Delete,
    Rename,
    Chmod,
    Connect,
    Accept,
    Signal,
    Alarm,
    Output,
    Console,
    Segment,
}

impl Kind {
    /// In the order of the variants.
    pub const NAMES: [&str; 13] = [
        "exec", "exit", "write", "delete", "rename", "chmod", "connect", "accept", "signal", "alarm", "output",
        "console", "segment",
    ];

    pub fn of(deed: &Deed) -> Self {
        match deed {
            Deed::Exec => Self::Exec,
            Deed::Exit(_) => Self::Exit,
            Deed::Write { .. } => Self::Write,
            Deed::Delete(_) => Self::Delete,
            Deed::Rename { .. } => Self::Rename,
            Deed::Chmod { .. } => Self::Chmod,
            Deed::Connect | Deed::FailToConnect { .. } => Self::Connect,
            Deed::Accept => Self::Accept,
            Deed::Signal { .. } => Self::Signal,
            Deed::Alarm { .. } => Self::Alarm,
            Deed::Output { .. } => Self::Output,
            Deed::Console(_) => Self::Console,
            Deed::Segment { .. } => Self::Segment,
        }
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

impl FromStr for Kind {
    type Err = &'static str;

    fn from_str(name: &str) -> std::result::Result<Self, Self::Err> {
        use Kind::*;
        let all = [Exec, Exit, Write, Delete, Rename, Chmod, Connect, Accept, Signal, Alarm, Output, Console, Segment];
        all.into_iter().find(|kind| kind.name() == name).ok_or("there is no such kind")
    }
}

/// An entry must pass every part. An empty list passes all.
#[derive(Debug, Default)]
pub struct Filter {
    pub pids: Vec<u32>,
    /// Those that the processes started pass too, and so on.
    pub with_children: bool,
    pub kinds: Vec<Kind>,
    /// Absolute. All that is beneath one passes too.
    pub paths: Vec<PathBuf>,
    pub since: Option<Duration>,
    pub until: Option<Duration>,
}

/// The entries that have passed a filter.
pub struct Timeline<'a> {
    history: &'a History,
    pub entries: Vec<&'a Entry>,
    /// The user has asked for certain kinds, and so gets even the dullest of them.
    is_by_kind: bool,
}

impl<'a> Timeline<'a> {
    pub fn new(history: &'a History, filter: &Filter) -> Result<Self> {
        filter.pids.iter().try_for_each(|pid| history.check_pid(*pid))?;
        let mut processes = HashSet::<NodeId>::new();
        // A parent comes before its children.
        for (_, program) in history.programs() {
            let parent = program.parent.filter(|_| filter.with_children).map(|parent| history.program(parent).process);
            if filter.pids.contains(&program.pid) || parent.is_some_and(|parent| processes.contains(&parent)) {
                processes.insert(program.process);
            }
        }
        let is_wanted = |path: &Path| filter.paths.iter().any(|wanted| path.starts_with(wanted));
        let passes = |entry: &&Entry| {
            let time = Duration::from_micros(entry.at.time);
            (filter.pids.is_empty() || processes.contains(&history.program(entry.by).process))
                && (filter.kinds.is_empty() || filter.kinds.contains(&Kind::of(&entry.deed)))
                && (filter.paths.is_empty() || history.paths_in(entry).into_iter().flatten().any(is_wanted))
                && filter.since.is_none_or(|since| since <= time)
                && filter.until.is_none_or(|until| time <= until)
        };
        Ok(Self {
            history,
            entries: history.entries.iter().filter(passes).collect(),
            is_by_kind: !filter.kinds.is_empty(),
        })
    }
}

impl History {
    pub(crate) fn check_pid(&self, pid: u32) -> Result<()> {
        let missing =
            || Diagnostic::new(format_args!("the recording has no process {pid}"), "`cordon timeline` lists them");
        self.programs().any(|(_, program)| program.pid == pid).then_some(()).ok_or_else(missing)
    }

    /// The path that an entry is about, and the one that a file had before.
    fn paths_in<'a>(&'a self, entry: &'a Entry) -> [Option<&'a Path>; 2] {
        match &entry.deed {
            Deed::Exec => [Some(&self.image(entry.by).path), None],
            Deed::Write { path, .. } | Deed::Delete(path) | Deed::Chmod { path, .. } => [Some(path), None],
            Deed::Rename { from, to } => [Some(to), Some(from)],
            _ => [None, None],
        }
    }
}
