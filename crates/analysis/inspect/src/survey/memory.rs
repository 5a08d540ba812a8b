//! Mapped files and shared memory, through which information passes with no call to show for it.

use std::ops::Range;

use cordon_abi::nr;
use cordon_log::schema::{Act, Map, Resize, Span};
use foldhash::HashMap;
use libc::{MAP_ANONYMOUS, PROT_WRITE};

use super::ledger::Ledger;
use super::tree::InodeId;
use super::{Actor, Call, Survey};
use crate::files::Edit;
use crate::history::{Change, How, Node, NodeId};
use crate::regenerate::Source;

/// The flows of any further mappings of one address space never end.
const MOST_MAPPINGS: usize = 1024;

#[derive(Default)]
pub struct Objects(HashMap<u32, Object>);

#[derive(Default)]
struct Object {
    size: u64,
    /// The file that it is, if that may have been written through a mapping.
    file: Option<InodeId>,
    node: Option<NodeId>,
}

/// A shared mapping.
#[derive(Clone)]
pub struct Mapping {
    range: Range<u64>,
    object: u32,
    file: Option<InodeId>,
    node: NodeId,
    is_writable: bool,
    flows: Vec<usize>,
}

impl Objects {
    pub fn resize(&mut self, resize: &Resize) {
        self.0.entry(resize.object).or_default().size = resize.size;
    }
}

impl Mapping {
    /// The same mapping in a program's address space.
    pub fn joined_by(self, program: NodeId, ledger: &mut Ledger) -> Self {
        let mut flows = vec![ledger.lasting_flow(self.node, program, How::Read)];
        flows.extend(self.is_writable.then(|| ledger.lasting_flow(program, self.node, How::Write)));
        Self { flows, ..self }
    }

    pub fn end(self, ledger: &mut Ledger) {
        self.flows.into_iter().for_each(|flow| ledger.end_flow(flow));
    }
}

fn range_of(address: u64, length: u64) -> Range<u64> {
    address..address.saturating_add(length)
}

impl Survey<'_> {
    pub(super) fn follow_memory(&mut self, call: &Call) {
        if !matches!(call.number, nr::mmap | nr::shmat | nr::munmap | nr::shmdt | nr::mprotect | nr::mremap) {
            return;
        }
        let Some(space) = self.processes.spaces.get_mut(&call.by.stream) else { return };
        let mut mappings = std::mem::take(&mut space.mappings);
        for act in call.event.acts().take(MOST_MAPPINGS) {
            match act {
                Act::Map(map) if map.address == call.result as u64 => mappings.extend(self.map(call, map)),
                Act::Unmap(Span { address, length, .. }) => {
                    let gone = range_of(*address, *length);
                    let ended = mappings.extract_if(.., |it| gone.start <= it.range.start && it.range.end <= gone.end);
                    ended.for_each(|mapping| mapping.end(&mut self.ledger));
                }
                Act::Protect(Span { address, length, value }) if *value as i32 & PROT_WRITE != 0 => {
                    let opened = range_of(*address, *length);
                    let within =
                        mappings.iter_mut().filter(|it| it.range.start < opened.end && opened.start < it.range.end);
                    within.for_each(|mapping| self.allow_writing(call.by, mapping));
                }
                Act::Remap(remap) => {
                    let moved = mappings.iter_mut().filter(|it| it.range.start == remap.address);
                    moved.for_each(|mapping| mapping.range = range_of(remap.new_address, remap.new_length));
                }
                _ => {}
            }
        }
        mappings.truncate(MOST_MAPPINGS);
        self.processes.spaces.entry(call.by.stream).and_modify(|space| space.mappings = mappings);
    }

    fn map(&mut self, call: &Call, map: &Map) -> Option<Mapping> {
        let is_of_file = call.number == nr::mmap && call.args[3] as i32 & MAP_ANONYMOUS == 0;
        let file = self.open_file(call.by, call.args[4] as u32).filter(|_| is_of_file);
        let node = match file {
            Some(file) => self.node_of(file),
            None if map.object == 0 => return None,
            None => {
                let object = self.objects.0.entry(map.object).or_default();
                *object.node.get_or_insert_with(|| self.ledger.add(Node::SharedMemory))
            }
        };
        if !map.shared {
            self.ledger.flow(node, call.by.program, How::Read);
            return None;
        }
        let range = range_of(map.address, map.length);
        let mapping = Mapping { range, object: map.object, file, node, is_writable: false, flows: Vec::new() };
        let mut mapping = mapping.joined_by(call.by.program, &mut self.ledger);
        if map.protection as i32 & PROT_WRITE != 0 {
            self.allow_writing(call.by, &mut mapping);
        }
        Some(mapping)
    }

    fn allow_writing(&mut self, by: Actor, mapping: &mut Mapping) {
        if std::mem::replace(&mut mapping.is_writable, true) {
            return;
        }
        mapping.flows.push(self.ledger.lasting_flow(by.program, mapping.node, How::Write));
        if let Some(file) = mapping.file {
            self.objects.0.entry(mapping.object).or_default().file = Some(file);
            self.change(by, file, How::Write, Change::Mapped, 0);
        }
    }

    /// Replay keeps all of a mapped file in its object, so from here on that is where the file's bytes come from.
    pub(super) fn release_object(&mut self, object: u32) {
        if let Some(Object { size, file: Some(file), .. }) = self.objects.0.remove(&object) {
            let source = Some(Source::Object { object, event: self.ledger.now.event });
            self.edit(file, Edit::Resize(0));
            self.edit(file, Edit::Put { offset: 0, length: size, source, at_position: false });
        }
    }

    pub(super) fn release_all_objects(&mut self) {
        Vec::from_iter(self.objects.0.keys().copied()).into_iter().for_each(|object| self.release_object(object));
    }
}
