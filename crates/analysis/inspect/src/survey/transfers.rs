//! Calls that move data through descriptors, or change the size of a file.

use cordon_abi::nr;
use cordon_log::schema::Fact;
use libc::{FALLOC_FL_COLLAPSE_RANGE, FALLOC_FL_INSERT_RANGE, FALLOC_FL_KEEP_SIZE};
use libc::{FALLOC_FL_PUNCH_HOLE, FALLOC_FL_ZERO_RANGE, PIPE_BUF};

use super::descriptors::Open;
use super::tree::InodeId;
use super::{Actor, Call, Survey};
use crate::files::Edit;
use crate::history::{Change, How, NodeId};
use crate::regenerate::Source;
use crate::report::is_source_code;

impl Call<'_> {
    /// Where the bytes that it moved can be had, if the log or the program's memory ever held them.
    pub(super) fn source(&self, event: u64) -> Option<Source> {
        let is_copy = self.from.is_some() && self.to.is_some();
        let copied = self.event.notes.iter().position(|note| matches!(note.fact, Some(Fact::Copied(_))));
        if is_copy { copied.map(|index| Source::Note { event, index }) } else { Some(Source::Call(event)) }
    }
}

impl Survey<'_> {
    pub(super) fn follow_transfer(&mut self, call: &Call) {
        let (by, [fd, second, third, fourth, ..]) = (call.by, call.args);
        match (call.number, call.result) {
            (nr::ftruncate, _) => drop(self.open_file(by, fd as u32).map(|id| self.truncate(by, id, second))),
            (nr::fallocate, _) => {
                self.open_file(by, fd as u32).inspect(|id| self.allocate(by, *id, second as i32, third, fourth));
            }
            (nr::lseek, _) if second != 0 || third as i32 == libc::SEEK_SET => {
                self.open_file(by, fd as u32).inspect(|id| self.edit(*id, Edit::Seek));
            }
            (_, 1..) => {
                call.from.and_then(|fd| self.open(by, fd)).inspect(|open| self.read(call, *open));
                call.to.and_then(|fd| self.open(by, fd)).inspect(|open| self.write(call, *open));
            }
            _ => {}
        }
    }

    fn read(&mut self, call: &Call, open: Open) {
        self.mark_busy(call.by);
        let node = match open {
            Open::File(id) => {
                if let Some(offset) = call.offset.filter(|_| self.in_detail && is_source_code(self.tree.name(id)))
                    && let source @ Some(Source::Call(_)) = call.source(self.ledger.now.event)
                {
                    self.tree[id].reads.push(Edit::Put {
                        offset,
                        length: call.result as u64,
                        source,
                        at_position: false,
                    });
                }
                self.read_if_hosts(call, id);
                Some(self.node_of(id))
            }
            Open::Channel(node) => Some(node),
            Open::Socket(inode) => self.pass(call, inode, false),
        };
        node.inspect(|node| self.ledger.flow(*node, call.by.program, How::Read));
    }

    fn write(&mut self, call: &Call, open: Open) {
        self.mark_busy(call.by);
        match open {
            Open::File(id) => {
                let (length, source) = (call.result as u64, call.source(self.ledger.now.event));
                let at_position = matches!(call.number, nr::write | nr::writev | nr::sendfile);
                call.offset.inspect(|&offset| self.edit(id, Edit::Put { offset, length, source, at_position }));
                self.change(call.by, id, How::Write, Change::Written, length);
            }
            Open::Channel(node) => self.send(call, node),
            Open::Socket(inode) => drop(self.pass(call, inode, true).map(|node| self.send(call, node))),
        }
    }

    /// A long write may wait for its reader, and so end after the first of it was read.
    fn send(&mut self, call: &Call, node: NodeId) {
        let first = if call.result > PIPE_BUF as i64 { call.after } else { self.ledger.now.event };
        self.ledger.flow_since(call.by.program, node, How::Write, first);
    }

    pub(super) fn truncate(&mut self, by: Actor, id: InodeId, size: u64) {
        if size == 0 && self.tree[id].is_blank {
            return;
        }
        self.edit(id, Edit::Resize(size));
        if size > 0 {
            return self.change(by, id, How::Truncate, Change::Written, 0);
        }
        self.renew(id, false);
        self.change(by, id, How::Truncate, Change::Emptied, 0);
    }

    fn allocate(&mut self, by: Actor, id: InodeId, mode: i32, offset: u64, length: u64) {
        let range = offset..offset.saturating_add(length);
        let content = match mode & !FALLOC_FL_KEEP_SIZE {
            FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE => Some(Edit::Zero(range.clone())),
            FALLOC_FL_COLLAPSE_RANGE => Some(Edit::Collapse(range.clone())),
            FALLOC_FL_INSERT_RANGE => Some(Edit::Insert(range.clone())),
            _ => None,
        };
        let size = matches!(mode, 0 | FALLOC_FL_ZERO_RANGE).then_some(Edit::Extend(range.end));
        for edit in content.into_iter().chain(size) {
            self.edit(id, edit);
            self.change(by, id, How::Write, Change::Written, 0);
        }
    }

    pub(super) fn edit(&mut self, id: InodeId, edit: Edit) {
        let edits = &mut self.tree[id].edits;
        if edit == Edit::Resize(0) {
            edits.clear();
        }
        if self.in_detail && (edit != Edit::Seek || edits.last().is_some_and(|last| *last != edit)) {
            edits.push(edit);
        }
    }
}
