//! Calls that move data through descriptors, or change the size of a file.

use cordon_abi::nr;
use libc::{FALLOC_FL_COLLAPSE_RANGE, FALLOC_FL_INSERT_RANGE, FALLOC_FL_KEEP_SIZE};
use libc::{FALLOC_FL_PUNCH_HOLE, FALLOC_FL_ZERO_RANGE, PIPE_BUF};

use super::call::{Actor, Call};
use super::inputs::Inputs;
use super::processes::Open;
use super::sockets::Sockets;
use super::state::State;
use crate::file_tree::{InodeId, is_source_code};
use crate::history::{Change, How, NodeId};
use crate::layout::Edit;
use crate::regenerate::Source;

pub fn follow_call(state: &mut State, sockets: &mut Sockets, inputs: &Inputs, call: &Call) {
    let (by, [fd, second, third, fourth, ..]) = (call.by, call.args);
    if matches!(call.number, nr::ftruncate | nr::fallocate | nr::lseek) {
        let Some(id) = state.processes.open_file(by, fd as u32) else { return };
        match call.number {
            nr::ftruncate => state.truncate(by, id, second),
            nr::fallocate => allocate(state, by, id, second as i32, third, fourth),
            _ if second != 0 || third as i32 == libc::SEEK_SET => state.edit(id, Edit::Seek),
            _ => {}
        }
    } else if call.result > 0 {
        if let Some(open) = call.from.and_then(|fd| state.processes.open(by, fd)) {
            read(state, sockets, inputs, call, open);
        }
        if let Some(open) = call.to.and_then(|fd| state.processes.open(by, fd)) {
            write(state, sockets, inputs, call, open);
        }
    }
}

fn read(state: &mut State, sockets: &mut Sockets, inputs: &Inputs, call: &Call, open: Open) {
    state.processes.mark_busy(call.by);
    let node = match open {
        Open::File(id) => {
            if let Some(offset) = call.offset.filter(|_| state.in_detail && is_source_code(state.tree.name(id)))
                && let source @ Some(Source::Call(_)) = call.source(state.builder.now.event)
            {
                state.tree[id].reads.push(Edit::Put { offset, length: call.result as u64, source, at_position: false });
            }
            inputs.read_if_hosts(state, call, id);
            let node = state.node_of(id);
            state.builder.enter_read(call.by.program, node);
            Some(node)
        }
        Open::Channel(node) => Some(node),
        Open::Socket(inode) => sockets.transfer(state, inputs, call, inode, false),
    };
    if let Some(node) = node {
        state.builder.flow(node, call.by.program, How::Read);
    }
}

fn write(state: &mut State, sockets: &mut Sockets, inputs: &Inputs, call: &Call, open: Open) {
    state.processes.mark_busy(call.by);
    match open {
        Open::File(id) => {
            let (length, source) = (call.result as u64, call.source(state.builder.now.event));
            let at_position = matches!(call.number, nr::write | nr::writev | nr::sendfile);
            if let Some(offset) = call.offset {
                state.edit(id, Edit::Put { offset, length, source, at_position });
            }
            state.change(call.by, id, How::Write, Change::Written, length);
        }
        Open::Channel(node) => send(state, call, node),
        Open::Socket(inode) => {
            if let Some(node) = sockets.transfer(state, inputs, call, inode, true) {
                send(state, call, node);
            }
        }
    }
}

/// A long write may wait for its reader, and so end after the first of it was read.
fn send(state: &mut State, call: &Call, node: NodeId) {
    let first = if call.result > PIPE_BUF as i64 { call.after } else { state.builder.now.event };
    state.builder.flow_since(call.by.program, node, How::Write, first);
}

fn allocate(state: &mut State, by: Actor, id: InodeId, mode: i32, offset: u64, length: u64) {
    let range = offset..offset.saturating_add(length);
    let content = match mode & !FALLOC_FL_KEEP_SIZE {
        FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE => Some(Edit::Zero(range.clone())),
        FALLOC_FL_COLLAPSE_RANGE => Some(Edit::Collapse(range.clone())),
        FALLOC_FL_INSERT_RANGE => Some(Edit::Insert(range.clone())),
        _ => None,
    };
    let size = matches!(mode, 0 | FALLOC_FL_ZERO_RANGE).then_some(Edit::Extend(range.end));
    for edit in content.into_iter().chain(size) {
        state.edit(id, edit);
        state.change(by, id, How::Write, Change::Written, 0);
    }
}
