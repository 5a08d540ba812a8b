//! What happened in a run: who did what, and what may have passed from where to where.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cordon_base::{Diagnostic, Result};
use cordon_log::schema::{Subject, Testimony, Witnessed};
use serde::{Deserialize, Serialize};

pub use crate::address::Address;
use crate::hosts::Hosts;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub command: Vec<OsString>,
    /// Where it was started. A machine's is empty.
    pub directory: PathBuf,
    /// Microseconds since 1970.
    pub started: u64,
    pub end: Moment,
    /// `None` if the recording is unsealed; otherwise why cordon stopped the run, if it did.
    pub seal: Option<String>,
    /// The hash of all of the log.
    pub head: String,
    /// Calls were logged inside the program, where a hostile one could forge them.
    pub has_agent: bool,
    /// Witnesses checked those calls.
    pub has_witnesses: bool,
    /// All that they saw, once the recording is sealed.
    #[serde(with = "crate::encoded")]
    pub witnessed: Witnessed,
    /// Whether a guard or variants could have raised an alarm, if the recording says.
    pub is_watched: Option<bool>,
    pub hosts: Hosts,
    /// In order, the events of the frames that a machine sent and the gate did not let out.
    pub withheld_frames: Vec<u64>,
    pub images: Vec<Image>,
    pub nodes: Vec<Node>,
    pub flows: Vec<Flow>,
    /// In the order of their events.
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment {
    pub event: u64,
    /// Microseconds since the start.
    pub time: u64,
}

/// What an exec started.
#[derive(Debug, Serialize, Deserialize)]
pub struct Image {
    pub path: PathBuf,
    /// If `path` is a script.
    pub interpreter: Option<PathBuf>,
    pub argv: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

/// Something that can hold information and pass it on.
#[derive(Debug, Serialize, Deserialize)]
pub enum Node {
    Program(Program),
    File(File),
    Connection(Connection),
    Pipe,
    SocketPair,
    SharedMemory,
    /// All that the box made for itself, since their two sides cannot be paired.
    PseudoTerminals,
    /// The standard input (0), output (1) or error (2) of the run.
    Standard(u32),
}

/// A process from its fork or exec to its next exec or its end. A child that only prepares for exec is not told apart
/// from what it becomes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub pid: u32,
    /// The first program of this process.
    pub process: NodeId,
    /// The program that forked this process.
    pub parent: Option<NodeId>,
    /// In [`History::images`].
    pub image: usize,
    pub kind: ProgramKind,
    pub began: Moment,
    pub ended: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProgramKind {
    Exec,
    /// It goes on with its parent's image.
    Fork,
    /// It stands for the whole guest of a machine.
    Guest,
}

/// One life of a file's content. Emptying the file starts another, which owes nothing to this one.
#[derive(Debug, Serialize, Deserialize)]
pub struct File {
    /// Each name that it has had, with the event from which it had it.
    pub names: Vec<(u64, PathBuf)>,
    /// The run did not make it.
    pub is_from_host: bool,
    pub is_deleted: bool,
}

/// A connection, or all the datagrams between two sockets. Arrays are by [`Side`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Connection {
    pub protocol: Protocol,
    /// As the box saw them.
    pub addresses: [Address; 2],
    /// The first program to use each side. A side that has none is outside the box.
    pub programs: [Option<NodeId>; 2],
    /// The true client, if it came through a published port.
    pub visitor: Option<SocketAddr>,
    /// The site that the client asked for, or the name that it had looked the server up by.
    pub host: Option<String>,
    pub opened: Moment,
    /// To the outside, only what left the box.
    pub sent: [u64; 2],
    /// The rest of what the side in the box sent.
    pub withheld: u64,
    pub received: [u64; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
    Unix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

/// Information may have passed at any event from `first` to `last`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    pub from: NodeId,
    pub to: NodeId,
    pub how: How,
    pub first: u64,
    pub last: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum How {
    Fork,
    Exec,
    /// From a program's file to the program.
    Load,
    Read,
    /// From a symbolic link to a program whose name led through it.
    Follow,
    Connect,
    Create,
    Truncate,
    Write,
    Chmod,
    Link,
    Rename,
    Delete,
    Signal,
}

/// A line of the timeline.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub at: Moment,
    /// A program.
    pub by: NodeId,
    /// The file or connection, or else the program itself.
    pub on: NodeId,
    pub operation: Operation,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Operation {
    Exec,
    /// As `wait` gives it.
    Exit(i32),
    /// A program's first read or mapping of a file.
    Read,
    /// A burst of changes to one file, from the event `since` to the entry's own.
    Write {
        path: PathBuf,
        change: Change,
        bytes: u64,
        since: u64,
    },
    Delete(PathBuf),
    Rename {
        from: PathBuf,
        to: PathBuf,
    },
    Chmod {
        path: PathBuf,
        mode: u32,
    },
    Connect,
    FailToConnect {
        address: Address,
        host: Option<String>,
        errno: i32,
    },
    Accept,
    /// An attempt on a closed host or a hidden path.
    Refused {
        /// A name as the program spelt it, or else an address.
        host: Option<String>,
        port: Option<u16>,
        path: Option<PathBuf>,
    },
    Signal {
        number: i32,
        sender: Option<u32>,
    },
    Alarm {
        scanner: String,
        summary: String,
    },
    Testimony(#[serde(with = "crate::encoded")] Box<Testimony>),
    /// A machine's command printed so many bytes, which began with `start`.
    Output {
        bytes: u64,
        start: Vec<u8>,
    },
    /// A line from a guest's kernel.
    Console(Vec<u8>),
    /// From 1.
    Segment {
        number: u64,
        is_new_generation: bool,
        /// It begins where an alarm took the machine back to.
        is_rollback: bool,
    },
}

/// How a burst of changes began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Created,
    Emptied,
    Written,
    /// For writing, so what changed and when is not known.
    Mapped,
    Directory,
    Symlink(PathBuf),
    HardLink(PathBuf),
}

impl Index<NodeId> for History {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl IndexMut<NodeId> for History {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }
}

impl History {
    pub fn all(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId(index as u32), node))
    }

    /// The time by the clock, so many microseconds after the start. A forged one is held to the years that can be written.
    pub fn clock(&self, time: u64) -> SystemTime {
        const END_OF_YEAR_9999: u64 = 253_402_300_799_000_000;
        UNIX_EPOCH + Duration::from_micros(self.started.saturating_add(time).min(END_OF_YEAR_9999))
    }

    pub fn programs(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Program)> {
        self.all().filter_map(|(id, node)| if let Node::Program(it) = node { Some((id, it)) } else { None })
    }

    pub fn connections(&self) -> impl Iterator<Item = (NodeId, &Connection)> {
        let all =
            self.all().filter_map(|(id, node)| if let Node::Connection(it) = node { Some((id, it)) } else { None });
        // A visitor may leave before any program accepts it.
        all.filter(|(_, it)| it.programs != [None; 2])
    }

    /// The files that had gone by this name by some event, in the order in which they got it.
    pub fn files_named(&self, path: &Path, until: u64) -> Vec<NodeId> {
        let mut named = Vec::from_iter(self.all().filter_map(|(id, node)| {
            let Node::File(file) = node else { return None };
            Some((file.names.iter().rfind(|(since, name)| name == path && *since <= until)?.0, id))
        }));
        named.sort();
        named.into_iter().map(|(_, id)| id).collect()
    }

    /// Whether it had an alarm, and is from a release that did not log what the gate let out.
    pub fn may_overstate_sent(&self) -> bool {
        self.is_watched.is_none() && self.has_alarm() && self.connections().any(|(_, it)| it.inside().is_some())
    }

    pub fn has_alarm(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.operation, Operation::Alarm { .. }))
    }

    /// What its witnesses say against it, and could not check.
    pub fn testimonies(&self) -> impl Iterator<Item = &Testimony> {
        self.entries.iter().filter_map(|entry| match &entry.operation {
            Operation::Testimony(testimony) => Some(&**testimony),
            _ => None,
        })
    }

    /// The paths that the run wrote, made, deleted, renamed or gave a mode.
    pub fn changed_paths(&self) -> impl Iterator<Item = &Path> {
        let paths = self.entries.iter().flat_map(|entry| match &entry.operation {
            Operation::Write { path, .. } | Operation::Delete(path) | Operation::Chmod { path, .. } => {
                [Some(path), None]
            }
            Operation::Rename { from, to } => [Some(from), Some(to)],
            _ => [None, None],
        });
        paths.flatten().map(PathBuf::as_path)
    }

    pub(crate) fn check_pid(&self, pid: u32) -> Result<()> {
        let missing =
            || Diagnostic::new(format_args!("the recording has no process {pid}"), "`cordon timeline` lists them");
        self.programs().any(|(_, program)| program.pid == pid).then_some(()).ok_or_else(missing)
    }

    /// The path that an entry is about, and the one that a file had before.
    pub fn paths_in<'a>(&'a self, entry: &'a Entry) -> [Option<&'a Path>; 2] {
        match &entry.operation {
            Operation::Exec => [Some(&self.image(entry.by).path), None],
            Operation::Write { path, .. } | Operation::Delete(path) | Operation::Chmod { path, .. } => {
                [Some(path), None]
            }
            Operation::Rename { from, to } => [Some(to), Some(from)],
            Operation::Refused { path, .. } => [path.as_deref(), None],
            Operation::Read => match &self[entry.on] {
                Node::File(file) => [Some(file.path_at(entry.at.event)), None],
                _ => [None, None],
            },
            Operation::Testimony(it) if matches!(it.subject(), Subject::File | Subject::Change) => {
                [Some(OsStr::from_bytes(&it.name).as_ref()), None]
            }
            _ => [None, None],
        }
    }

    pub fn program(&self, id: NodeId) -> &Program {
        let Node::Program(program) = &self[id] else { unreachable!("only programs act") };
        program
    }

    pub fn connection(&self, id: NodeId) -> &Connection {
        let Node::Connection(connection) = &self[id] else { unreachable!("sockets lead to connections") };
        connection
    }

    pub fn image(&self, program: NodeId) -> &Image {
        &self.images[self.program(program).image]
    }
}

impl Node {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Program(_) => "process",
            Self::File(_) => "file",
            Self::Connection(_) => "connection",
            Self::Pipe | Self::SocketPair => "pipe",
            Self::SharedMemory => "memory",
            Self::PseudoTerminals => "terminal",
            Self::Standard(_) => "stdio",
        }
    }

    /// Whether it leads out of the box, where the recording cannot follow.
    pub fn is_edge_of_box(&self) -> bool {
        match self {
            Self::Connection(connection) => connection.programs.contains(&None),
            other => matches!(other, Self::Standard(_)),
        }
    }
}

impl File {
    pub fn path_at(&self, event: u64) -> &Path {
        self.names.iter().rfind(|(since, _)| *since <= event).map_or(self.path(), |(_, path)| path)
    }

    pub fn path(&self) -> &Path {
        self.names.last().map_or(Path::new(""), |(_, path)| path)
    }
}

impl Connection {
    pub fn new(protocol: Protocol, opened: Moment) -> Self {
        Self {
            protocol,
            addresses: [Address::Unnamed, Address::Unnamed],
            programs: [None; 2],
            visitor: None,
            host: None,
            opened,
            sent: [0; 2],
            withheld: 0,
            received: [0; 2],
        }
    }

    /// The side that is in the box, if the other is not.
    pub fn inside(&self) -> Option<Side> {
        match self.programs {
            [Some(_), None] => Some(Side::Client),
            [None, Some(_)] => Some(Side::Server),
            _ => None,
        }
    }

    /// Who is truly at one side, with the name that it went by.
    pub fn party(&self, side: Side) -> String {
        match &self.host {
            Some(host) if side == Side::Server => format!("{} ({})", self.address(side), cordon_base::escape(host)),
            _ => self.address(side).to_string(),
        }
    }

    /// Who is truly at one side. The client of a Unix socket seldom has a name, and goes by the server's.
    pub fn address(&self, side: Side) -> Address {
        match (side, self.visitor) {
            (Side::Client, Some(visitor)) => Address::Internet(visitor),
            (Side::Client, None) if self.protocol != Protocol::Unix => self.addresses[0].clone(),
            _ => self.addresses[1].clone(),
        }
    }

    /// How many bytes one side sent, as far as the box saw.
    pub fn bytes_from(&self, side: Side) -> u64 {
        self.sent[side as usize].max(self.received[side.other() as usize])
    }
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Client { Self::Server } else { Self::Client }
    }
}

impl How {
    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Unix => "Unix",
        }
    }
}
