//! What each process did: as a tree for people, and as lines of JSON for programs.

mod json;
mod tree;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use cordon_base::Result;

pub use self::json::write_json;
pub use self::tree::write_tree;
use crate::History;
use crate::history::{Entry, NodeId, Operation};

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
    Witness,
    Refused,
    Read,
}

impl Kind {
    /// In the order of the variants.
    pub const NAMES: [&str; 16] = [
        "exec", "exit", "write", "delete", "rename", "chmod", "connect", "accept", "signal", "alarm", "output",
        "console", "segment", "witness", "refused", "read",
    ];

    pub fn of(operation: &Operation) -> Self {
        match operation {
            Operation::Exec => Self::Exec,
            Operation::Exit(_) => Self::Exit,
            Operation::Read => Self::Read,
            Operation::Write { .. } => Self::Write,
            Operation::Delete(_) => Self::Delete,
            Operation::Rename { .. } => Self::Rename,
            Operation::Chmod { .. } => Self::Chmod,
            Operation::Connect | Operation::FailToConnect { .. } => Self::Connect,
            Operation::Accept => Self::Accept,
            Operation::Refused { .. } => Self::Refused,
            Operation::Signal { .. } => Self::Signal,
            Operation::Alarm { .. } => Self::Alarm,
            Operation::Testimony(_) => Self::Witness,
            Operation::Output { .. } => Self::Output,
            Operation::Console(_) => Self::Console,
            Operation::Segment { .. } => Self::Segment,
        }
    }

    /// Whether it is left out unless it is asked for.
    fn is_on_request(self) -> bool {
        matches!(self, Self::Read | Self::Refused)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

impl FromStr for Kind {
    type Err = &'static str;

    fn from_str(name: &str) -> std::result::Result<Self, Self::Err> {
        use Kind::*;
        let all = [
            Exec, Exit, Write, Delete, Rename, Chmod, Connect, Accept, Signal, Alarm, Output, Console, Segment,
            Witness, Refused, Read,
        ];
        all.into_iter().find(|kind| kind.name() == name).ok_or("there is no such kind")
    }
}

/// An entry must pass every part. An empty list passes all, but for the kinds that are listed on request.
#[derive(Debug, Default)]
pub struct Filter {
    pub pids: Vec<u32>,
    /// Those that the processes started pass too, and so on.
    pub with_children: bool,
    pub kinds: Vec<Kind>,
    /// Absolute. All that is beneath one passes too.
    pub paths: Vec<PathBuf>,
    pub since: Option<Time>,
    pub until: Option<Time>,
}

#[derive(Clone, Copy, Debug)]
pub enum Time {
    SinceStart(Duration),
    Clock(SystemTime),
}

impl Time {
    fn by_clock(self, history: &History) -> SystemTime {
        match self {
            Self::SinceStart(length) => history.clock(0).checked_add(length).unwrap_or(history.clock(u64::MAX)),
            Self::Clock(time) => time,
        }
    }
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
            let (time, kind) = (history.clock(entry.at.time), Kind::of(&entry.operation));
            (filter.pids.is_empty() || processes.contains(&history.program(entry.by).process))
                && (filter.kinds.is_empty() && !kind.is_on_request() || filter.kinds.contains(&kind))
                && (filter.paths.is_empty() || history.paths_in(entry).into_iter().flatten().any(is_wanted))
                && filter.since.is_none_or(|since| since.by_clock(history) <= time)
                && filter.until.is_none_or(|until| time <= until.by_clock(history))
        };
        Ok(Self {
            history,
            entries: history.entries.iter().filter(passes).collect(),
            is_by_kind: !filter.kinds.is_empty(),
        })
    }
}
