//! A box's processes and their open files, and how those have changed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};

use cordon_alarm::{Credentials, OpenFile, Presence, Process};
use cordon_tracee::{Error, Tid, if_alive, procfs};

use super::sockets;
use crate::space::SharedSpace;

const MAX_PROCESSES: usize = 1024;
pub const MAX_FILES: usize = 1024;
const LONGEST_COMMAND: u64 = 4096;

/// A box's processes. They are keyed by pid and program, so that an exec shows as one process gone and another new.
#[derive(Default)]
pub struct Inventory {
    processes: BTreeMap<(u32, String), Entry>,
    /// Any task, through which to ask the box's network about its sockets.
    through: Option<Tid>,
    /// Why a live process is listed without its arguments and files.
    pub failure: Option<Error>,
}

#[derive(Default)]
pub struct Entry {
    pub argv: Vec<String>,
    pub credentials: Option<Credentials>,
    pub files: Vec<(u32, String)>,
}

impl FromIterator<((u32, String), Entry)> for Inventory {
    fn from_iter<T: IntoIterator<Item = ((u32, String), Entry)>>(processes: T) -> Self {
        Self { processes: processes.into_iter().take(MAX_PROCESSES).collect(), ..Self::default() }
    }
}

impl Inventory {
    pub(crate) fn take(spaces: &[SharedSpace]) -> Self {
        let mut inventory = Self::default();
        for space in spaces.iter().take(MAX_PROCESSES) {
            let (key, tid) = {
                let space = space.lock();
                ((space.pid, space.program.to_string_lossy().into()), space.tasks.keys().next().copied())
            };
            let Some(tid) = tid else { continue };
            let entry = Entry::of(tid).map_err(|cause| procfs::explain(tid, "look at a process in /proc", cause));
            let entry = if_alive(entry).unwrap_or_else(|error| {
                inventory.failure = Some(error);
                None
            });
            inventory.processes.insert(key, entry.unwrap_or_default());
            inventory.through = Some(tid);
        }
        inventory
    }

    /// Lists everything in either inventory, and says what has changed. The box must still be halted.
    pub fn since(self, before: Option<Self>) -> Vec<Process> {
        let sockets = self.through.map(sockets::by_link).unwrap_or_default();
        let (mut now, mut before) = (self.processes, before.unwrap_or_default().processes);
        let keys = std::collections::BTreeSet::from_iter(now.keys().chain(before.keys()).cloned());
        let compare = |key: (u32, String)| {
            let (new, old) = (now.remove(&key), before.remove(&key));
            let presence = presence(new.is_some(), old.is_some());
            let (new, old) = (new.unwrap_or_default(), old.unwrap_or_default());
            let all = std::collections::BTreeSet::from_iter(new.files.iter().chain(&old.files));
            let file = |it: &(u32, String)| OpenFile {
                descriptor: it.0,
                name: sockets.get(&it.1).unwrap_or(&it.1).clone(),
                presence: self::presence(new.files.contains(it), old.files.contains(it)),
            };
            let files = all.into_iter().map(file).collect();
            let Entry { argv, credentials, .. } = if presence == Presence::Gone { old } else { new };
            Process { pid: key.0, program: key.1, argv, credentials, presence, files }
        };
        keys.into_iter().map(compare).collect()
    }
}

fn presence(is_there: bool, was_there: bool) -> Presence {
    match (is_there, was_there) {
        (true, true) => Presence::Unchanged,
        (true, false) => Presence::New,
        (false, _) => Presence::Gone,
    }
}

impl Entry {
    fn of(tid: Tid) -> io::Result<Self> {
        let mut command = Vec::new();
        File::open(procfs::path(tid, "cmdline"))?.take(LONGEST_COMMAND).read_to_end(&mut command)?;
        let argv = String::from_utf8_lossy(&command).trim_end_matches('\0').split('\0').map(str::to_owned).collect();
        let mut files = Vec::new();
        for entry in fs::read_dir(procfs::path(tid, "fd"))?.take(MAX_FILES) {
            let entry = entry?;
            let Ok(descriptor) = entry.file_name().to_string_lossy().parse() else { continue };
            match fs::read_link(entry.path()) {
                Ok(target) => files.push((descriptor, target.to_string_lossy().into())),
                // The descriptor has been closed since it was listed, or its path is too long to tell.
                Err(cause) if matches!(cause.raw_os_error(), Some(libc::ENOENT | libc::ENAMETOOLONG)) => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(Self { argv, credentials: None, files })
    }
}
