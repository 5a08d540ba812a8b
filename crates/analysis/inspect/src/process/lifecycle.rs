//! Fork, exec, signals and exit.

use std::path::Path;

use cordon_abi::nr;
use cordon_log::schema::{AlarmRecord, Begin, Event, Spawn, Testimony};

use super::call::{Actor, Call, as_path, words};
use super::processes::{Process, Processes, Space};
use super::state::State;
use crate::file_tree::{Kind, ROOT, View};
use crate::history::{How, Image, Node, NodeId, Operation, Program, ProgramKind};

/// The most kinds of signal that are remembered for a process.
const MOST_SIGNALS: usize = 64;
/// How many of the latest programs may be the one that an alarm names.
const MOST_SEARCHED: usize = 4096;

/// An exec has succeeded.
pub fn begin(state: &mut State, event: &Event, begin: &Begin) {
    let (pid, now, image) = (event.task, state.builder.now, state.builder.history.images.len());
    let files =
        Vec::from_iter([&begin.script, &begin.program].into_iter().filter(|it| !it.is_empty()).map(|it| as_path(it)));
    let [path, interpreter] = [0, 1].map(|index| files.get(index).map(|path| path.to_path_buf()));
    state.builder.history.images.push(Image { path: path.unwrap_or_default(), interpreter, argv: words(&begin.argv) });

    let mut process = state.processes.live.remove(&pid).unwrap_or_else(|| {
        let process = NodeId(state.builder.history.nodes.len() as u32);
        let first = Program { pid, process, parent: None, image, kind: ProgramKind::Exec, began: now, ended: None };
        Process::new(state.builder.add(Node::Program(first)), View { root: ROOT, directory: ROOT }, begin.umask)
    });
    let (before, is_fresh) = (process.program, std::mem::take(&mut process.is_fresh));
    let program = Program { image, kind: ProgramKind::Exec, ..state.builder.history.program(before).clone() };
    if is_fresh {
        state.builder.history[before] = Node::Program(program);
    } else {
        end_program(state, before);
        process.program = state.builder.add(Node::Program(Program { began: now, ..program }));
        state.builder.flow(before, process.program, How::Exec);
    }
    for path in files {
        let file = state.file_called(path);
        let file = state.node_of(file);
        state.builder.flow(file, process.program, How::Load);
    }
    state.builder.enter(process.program, process.program, Operation::Exec);

    let table = std::mem::take(&mut process.carried);
    state.processes.spaces.insert(event.stream, Space { owner: pid, table, ..Space::default() });
    state.processes.live.insert(pid, process);
    state.processes.add_task(pid, pid, event.stream, state.builder.now.event);
}

pub fn spawn(state: &mut State, by: Actor, &Spawn { task, pid, stream, .. }: &Spawn) {
    state.processes.mark_busy(by);
    let Some(&Process { view, umask, .. }) = state.processes.live.get(&by.pid) else { return };
    if pid != by.pid {
        let (process, parent) = (NodeId(state.builder.history.nodes.len() as u32), Some(by.program));
        let (image, began) = (state.builder.history.program(by.program).image, state.builder.now);
        state.builder.add(Node::Program(Program {
            pid,
            process,
            parent,
            image,
            kind: ProgramKind::Fork,
            began,
            ended: None,
        }));
        state.builder.flow(by.program, process, How::Fork);
        state.builder.end_bursts(by.program);
        state.processes.live.insert(pid, Process::new(process, view, umask));
        if let Some(space) = state.processes.spaces.get(&by.stream).filter(|_| stream != by.stream) {
            let (table, mappings) = (space.table.clone(), space.mappings.clone());
            let mappings = mappings.into_iter().map(|it| it.joined_by(process, &mut state.builder)).collect();
            state.processes.spaces.insert(stream, Space { tasks: 0, owner: pid, table, mappings });
        }
    }
    state.processes.add_task(task, pid, stream, state.builder.now.event);
}

/// A task leaves its stream: with a status, or else for exec.
pub fn end(state: &mut State, by: Actor, task: u32, status: Option<i32>) {
    let Processes { tasks, live, spaces } = &mut state.processes;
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
        for mapping in std::mem::take(&mut space.mappings) {
            mapping.end(&mut state.builder);
        }
        spaces.remove(&by.stream);
    }
    if let Some(status) = status.filter(|_| has_ended) {
        live.remove(&by.pid);
        end_program(state, by.program);
        state.builder.enter(by.program, by.program, Operation::Exit(status));
    }
}

fn end_program(state: &mut State, program: NodeId) {
    if let Node::Program(program) = &mut state.builder.history[program] {
        program.ended = Some(state.builder.now);
    }
}

pub fn follow_call(state: &mut State, call: &Call) {
    let [first, second, third, ..] = call.args;
    let (task, number) = match call.number {
        nr::umask => return state.processes.set_umask(call.by, first as u32),
        nr::kill | nr::tkill | nr::rt_sigqueueinfo => (first as u32, second as i32),
        nr::tgkill | nr::rt_tgsigqueueinfo => (second as u32, third as i32),
        _ => return,
    };
    let Processes { tasks, live, .. } = &state.processes;
    let target = live.get(tasks.get(&task).map_or(&task, |task| &task.pid)).map(|process| process.program);
    // Any other signal is noted as it is delivered.
    if let Some(target) = target.filter(|_| number == libc::SIGKILL) {
        state.builder.flow(call.by.program, target, How::Signal);
        state.builder.enter(target, target, Operation::Signal { number, sender: Some(call.by.pid) });
    }
}

/// `details` is a `siginfo_t`.
pub fn signalled(state: &mut State, to: Actor, details: &[u8]) {
    let [number, _, code, _, pid, ..] = details.as_chunks().0 else { return };
    let [number, code, pid] = [number, code, pid].map(|field| i32::from_le_bytes(*field));
    let is_sent = [libc::SI_USER, libc::SI_QUEUE, libc::SI_TKILL].contains(&code);
    let sender = Some(pid as u32).filter(|pid| is_sent && *pid != 0);
    if let Some(sender) = sender.filter(|pid| *pid != to.pid).and_then(|pid| state.processes.live.get(&pid)) {
        state.builder.flow(sender.program, to.program, How::Signal);
    }
    let Some(Process { signals, .. }) = state.processes.live.get_mut(&to.pid) else { return };
    // Timers and runtimes send thousands, and a child's exit has an entry of its own.
    let is_routine = sender.is_none_or(|pid| pid == to.pid) && signals.contains(&(number, sender));
    if number != libc::SIGCHLD && !is_routine {
        if signals.len() < MOST_SIGNALS {
            signals.push((number, sender));
        }
        state.builder.enter(to.program, to.program, Operation::Signal { number, sender });
    }
}

pub fn alarmed(state: &mut State, AlarmRecord { scanner, summary, pid, .. }: &AlarmRecord) {
    enter_for(state, *pid, Operation::Alarm { scanner: scanner.clone(), summary: summary.clone() });
}

pub fn testified(state: &mut State, testimony: &Testimony) {
    enter_for(state, testimony.pid, Operation::Testimony(testimony.clone().into()));
}

/// Enters something that is said of a process from outside.
pub fn enter_for(state: &mut State, pid: u32, operation: Operation) {
    // The process may have ended by now.
    let programs = || state.builder.history.programs();
    let recent = programs().rev().take(MOST_SEARCHED).find(|(_, program)| program.pid == pid).map(|(id, _)| id);
    let live = state.processes.live.get(&pid).map(|process| process.program);
    if let Some(program) = live.or(recent).or_else(|| Some(programs().next()?.0)) {
        state.builder.enter(program, program, operation);
    }
}

pub fn change_directory(state: &mut State, by: Actor, path: &Path) {
    if state.builder.history.directory.as_os_str().is_empty() {
        state.builder.history.directory = path.into();
    }
    let dentry = state.tree.exactly(path);
    let directory = state.tree.presume(&dentry, Kind::Directory);
    if let Some(process) = state.processes.live.get_mut(&by.pid) {
        process.view.directory = directory;
    }
}
