//! Fork, exec, signals and exit.

use std::path::Path;

use cordon_abi::{Args, nr};
use cordon_log::schema::{AlarmRecord, Begin, Event, Spawn};
use foldhash::HashMap;

use super::descriptors::Table;
use super::memory::Mapping;
use super::tree::{InodeId, Kind, ROOT, View};
use super::{Actor, Call, Survey, as_path, words};
use crate::history::{Deed, How, Image, Node, NodeId, Program};

#[derive(Default)]
pub struct Processes {
    pub tasks: HashMap<u32, Task>,
    pub live: HashMap<u32, Process>,
    pub spaces: HashMap<u32, Space>,
}

pub struct Task {
    pub stream: u32,
    pub pid: u32,
    /// The number of its latest event.
    pub latest: u64,
    /// The call that it is in, and its last event before that.
    pub call: Option<(u32, Args, u64)>,
}

pub struct Process {
    pub program: NodeId,
    /// Since its fork it has done nothing that a shell would not do to prepare for exec.
    is_fresh: bool,
    tasks: u32,
    pub view: View,
    pub umask: u32,
    /// Its descriptors, from the end of one stream to the start of the next.
    carried: Table,
    /// The signals that it has had, each with its sender. Only the first of each is entered.
    signals: Vec<(i32, Option<u32>)>,
}

/// What the tasks of a stream share.
#[derive(Default)]
pub struct Space {
    tasks: u32,
    /// The process whose descriptors these are.
    owner: u32,
    pub table: Table,
    pub mappings: Vec<Mapping>,
}

/// The most kinds of signal that are remembered for a process.
const MOST_SIGNALS: usize = 64;
/// How many of the latest programs may be the one that an alarm names.
const MOST_SEARCHED: usize = 4096;

impl Process {
    fn new(program: NodeId, view: View, umask: u32) -> Self {
        Self { program, is_fresh: true, tasks: 0, view, umask, carried: Table::default(), signals: Vec::new() }
    }
}

impl Survey<'_> {
    /// An exec has succeeded.
    pub(super) fn begin(&mut self, event: &Event, begin: &Begin) {
        let (pid, now, image) = (event.task, self.ledger.now, self.ledger.history.images.len());
        let files = Vec::from_iter(
            [&begin.script, &begin.program].into_iter().filter(|it| !it.is_empty()).map(|it| as_path(it)),
        );
        let [path, interpreter] = [0, 1].map(|index| files.get(index).map(|path| path.to_path_buf()));
        self.ledger.history.images.push(Image {
            path: path.unwrap_or_default(),
            interpreter,
            argv: words(&begin.argv),
        });

        let mut process = self.processes.live.remove(&pid).unwrap_or_else(|| {
            let process = NodeId(self.ledger.history.nodes.len() as u32);
            let first = Program { pid, process, parent: None, image, is_fork: false, began: now, ended: None };
            Process::new(self.ledger.add(Node::Program(first)), View { root: ROOT, directory: ROOT }, begin.umask)
        });
        let (before, is_fresh) = (process.program, std::mem::take(&mut process.is_fresh));
        let program = Program { image, is_fork: false, ..self.ledger.history.program(before).clone() };
        if is_fresh {
            self.ledger.history[before] = Node::Program(program);
        } else {
            self.end_program(before);
            process.program = self.ledger.add(Node::Program(Program { began: now, ..program }));
            self.ledger.flow(before, process.program, How::Exec);
        }
        for path in files {
            let file = self.file_called(path);
            let file = self.node_of(file);
            self.ledger.flow(file, process.program, How::Load);
        }
        self.ledger.enter(process.program, process.program, Deed::Exec);

        let table = std::mem::take(&mut process.carried);
        self.processes.spaces.insert(event.stream, Space { owner: pid, table, ..Space::default() });
        self.processes.live.insert(pid, process);
        self.add_task(pid, pid, event.stream);
    }

    pub(super) fn spawn(&mut self, by: Actor, &Spawn { task, pid, stream, .. }: &Spawn) {
        self.mark_busy(by);
        let Some(&Process { view, umask, .. }) = self.processes.live.get(&by.pid) else { return };
        if pid != by.pid {
            let (process, parent) = (NodeId(self.ledger.history.nodes.len() as u32), Some(by.program));
            let (image, began) = (self.ledger.history.program(by.program).image, self.ledger.now);
            self.ledger.add(Node::Program(Program { pid, process, parent, image, is_fork: true, began, ended: None }));
            self.ledger.flow(by.program, process, How::Fork);
            self.ledger.end_bursts(by.program);
            self.processes.live.insert(pid, Process::new(process, view, umask));
            if let Some(space) = self.processes.spaces.get(&by.stream).filter(|_| stream != by.stream) {
                let (table, mappings) = (space.table.clone(), space.mappings.clone());
                let mappings = mappings.into_iter().map(|it| it.joined_by(process, &mut self.ledger)).collect();
                self.processes.spaces.insert(stream, Space { tasks: 0, owner: pid, table, mappings });
            }
        }
        self.add_task(task, pid, stream);
    }

    fn add_task(&mut self, task: u32, pid: u32, stream: u32) {
        self.processes.tasks.insert(task, Task { stream, pid, latest: self.ledger.now.event, call: None });
        self.processes.spaces.entry(stream).or_default().tasks += 1;
        self.processes.live.entry(pid).and_modify(|process| process.tasks += 1);
    }

    /// A task leaves its stream: with a status, or else for exec.
    pub(super) fn end(&mut self, by: Actor, task: u32, status: Option<i32>) {
        let Processes { tasks, live, spaces } = &mut self.processes;
        let (Some(_), Some(process), Some(space)) =
            (tasks.remove(&task), live.get_mut(&by.pid), spaces.get_mut(&by.stream))
        else {
            return;
        };
        (process.tasks, space.tasks) = (process.tasks.saturating_sub(1), space.tasks.saturating_sub(1));
        if status.is_none() {
            process.carried = space.table.clone();
        }
        let has_ended = process.tasks == 0;
        if space.tasks == 0 {
            spaces.remove(&by.stream).into_iter().flat_map(|it| it.mappings).for_each(|it| it.end(&mut self.ledger));
        }
        if let Some(status) = status.filter(|_| has_ended) {
            live.remove(&by.pid);
            self.end_program(by.program);
            self.ledger.enter(by.program, by.program, Deed::Exit(status));
        }
    }

    fn end_program(&mut self, program: NodeId) {
        if let Node::Program(program) = &mut self.ledger.history[program] {
            program.ended = Some(self.ledger.now);
        }
    }

    pub(super) fn owns_space(&self, by: Actor) -> bool {
        self.processes.spaces.get(&by.stream).is_some_and(|space| space.owner == by.pid)
    }

    pub(super) fn mark_busy(&mut self, by: Actor) {
        self.processes.live.entry(by.pid).and_modify(|process| process.is_fresh = false);
    }

    pub(super) fn follow_process(&mut self, call: &Call) {
        let [first, second, third, ..] = call.args;
        let (task, number) = match call.number {
            nr::umask => return self.set_umask(call.by, first as u32),
            nr::kill | nr::tkill | nr::rt_sigqueueinfo => (first as u32, second as i32),
            nr::tgkill | nr::rt_tgsigqueueinfo => (second as u32, third as i32),
            _ => return,
        };
        let Processes { tasks, live, .. } = &self.processes;
        let target = live.get(tasks.get(&task).map_or(&task, |task| &task.pid)).map(|process| process.program);
        // Any other signal is noted as it is delivered.
        if let Some(target) = target.filter(|_| number == libc::SIGKILL) {
            self.ledger.flow(call.by.program, target, How::Signal);
            self.ledger.enter(target, target, Deed::Signal { number, sender: Some(call.by.pid) });
        }
    }

    /// `details` is a `siginfo_t`.
    pub(super) fn signalled(&mut self, to: Actor, details: &[u8]) {
        let [number, _, code, _, pid, ..] = details.as_chunks().0 else { return };
        let [number, code, pid] = [number, code, pid].map(|field| i32::from_le_bytes(*field));
        let is_sent = [libc::SI_USER, libc::SI_QUEUE, libc::SI_TKILL].contains(&code);
        let sender = Some(pid as u32).filter(|pid| is_sent && *pid != 0);
        if let Some(sender) = sender.filter(|pid| *pid != to.pid).and_then(|pid| self.processes.live.get(&pid)) {
            self.ledger.flow(sender.program, to.program, How::Signal);
        }
        let Some(Process { signals, .. }) = self.processes.live.get_mut(&to.pid) else { return };
        // Timers and runtimes send thousands, and a child's exit has an entry of its own.
        let is_routine = sender.is_none_or(|pid| pid == to.pid) && signals.contains(&(number, sender));
        if number != libc::SIGCHLD && !is_routine {
            signals.extend((signals.len() < MOST_SIGNALS).then_some((number, sender)));
            self.ledger.enter(to.program, to.program, Deed::Signal { number, sender });
        }
    }

    pub(super) fn alarmed(&mut self, AlarmRecord { scanner, summary, pid, .. }: &AlarmRecord) {
        // The process may have ended by now.
        let programs = || self.ledger.history.programs();
        let recent = programs().rev().take(MOST_SEARCHED).find(|(_, program)| program.pid == *pid).map(|(id, _)| id);
        let live = self.processes.live.get(pid).map(|process| process.program);
        if let Some(program) = live.or(recent).or_else(|| Some(programs().next()?.0)) {
            self.ledger.enter(program, program, Deed::Alarm { scanner: scanner.clone(), summary: summary.clone() });
        }
    }

    pub(super) fn change_directory(&mut self, by: Actor, path: &Path) {
        let spot = self.tree.exactly(path);
        let directory = self.tree.presume(&spot, Kind::Folder);
        self.processes.live.entry(by.pid).and_modify(|process| process.view.directory = directory);
    }

    pub(super) fn change_root(&mut self, by: Actor, root: InodeId) {
        self.processes.live.entry(by.pid).and_modify(|process| process.view.root = root);
    }

    fn set_umask(&mut self, by: Actor, umask: u32) {
        self.processes.live.entry(by.pid).and_modify(|process| process.umask = umask & 0o777);
    }
}
