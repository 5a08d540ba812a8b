//! Mapped files and shared memory, through which information passes with no call to show for it.

use std::ops::Range;

use cordon_abi::nr;
use cordon_log::schema::{Act, Map, Resize, Span};
use foldhash::HashMap;
use libc::{MAP_ANONYMOUS, PROT_WRITE};

use super::call::{Actor, Call};
use super::processes::Mapping;
use super::state::State;
use crate::file_tree::InodeId;
use crate::history::{Change, How, Node, NodeId};
use crate::layout::Edit;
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

fn range_of(address: u64, length: u64) -> Range<u64> {
    address..address.saturating_add(length)
}

impl Objects {
    pub fn resize(&mut self, resize: &Resize) {
        self.0.entry(resize.object).or_default().size = resize.size;
    }

    pub fn follow_call(&mut self, state: &mut State, call: &Call) {
        if !matches!(call.number, nr::mmap | nr::shmat | nr::munmap | nr::shmdt | nr::mprotect | nr::mremap) {
            return;
        }
        let Some(space) = state.processes.spaces.get_mut(&call.by.stream) else { return };
        let mut mappings = std::mem::take(&mut space.mappings);
        for act in call.event.acts().take(MOST_MAPPINGS) {
            match act {
                Act::Map(map) if map.address == call.result as u64 => mappings.extend(self.map(state, call, map)),
                Act::Unmap(Span { address, length, .. }) => {
                    let gone = range_of(*address, *length);
                    for mapping in
                        mappings.extract_if(.., |it| gone.start <= it.range.start && it.range.end <= gone.end)
                    {
                        mapping.end(&mut state.builder);
                    }
                }
                Act::Protect(Span { address, length, value }) if *value as i32 & PROT_WRITE != 0 => {
                    let opened = range_of(*address, *length);
                    let within =
                        mappings.iter_mut().filter(|it| it.range.start < opened.end && opened.start < it.range.end);
                    for mapping in within {
                        self.allow_writing(state, call.by, mapping);
                    }
                }
                Act::Remap(remap) => {
                    for mapping in mappings.iter_mut().filter(|it| it.range.start == remap.address) {
                        mapping.range = range_of(remap.new_address, remap.new_length);
                    }
                }
                _ => {}
            }
        }
        mappings.truncate(MOST_MAPPINGS);
        if let Some(space) = state.processes.spaces.get_mut(&call.by.stream) {
            space.mappings = mappings;
        }
    }

    fn map(&mut self, state: &mut State, call: &Call, map: &Map) -> Option<Mapping> {
        let is_of_file = call.number == nr::mmap && call.args[3] as i32 & MAP_ANONYMOUS == 0;
        let file = state.processes.open_file(call.by, call.args[4] as u32).filter(|_| is_of_file);
        let node = match file {
            Some(file) => {
                let node = state.node_of(file);
                state.builder.enter_read(call.by.program, node);
                node
            }
            None if map.object == 0 => return None,
            None => {
                let object = self.0.entry(map.object).or_default();
                *object.node.get_or_insert_with(|| state.builder.add(Node::SharedMemory))
            }
        };
        if !map.shared {
            state.builder.flow(node, call.by.program, How::Read);
            return None;
        }
        let range = range_of(map.address, map.length);
        let mapping = Mapping { range, object: map.object, file, node, is_writable: false, flows: Vec::new() };
        let mut mapping = mapping.joined_by(call.by.program, &mut state.builder);
        if map.protection as i32 & PROT_WRITE != 0 {
            self.allow_writing(state, call.by, &mut mapping);
        }
        Some(mapping)
    }

    fn allow_writing(&mut self, state: &mut State, by: Actor, mapping: &mut Mapping) {
        if std::mem::replace(&mut mapping.is_writable, true) {
            return;
        }
        mapping.flows.push(state.builder.lasting_flow(by.program, mapping.node, How::Write));
        if let Some(file) = mapping.file {
            self.0.entry(mapping.object).or_default().file = Some(file);
            state.change(by, file, How::Write, Change::Mapped, 0);
        }
    }

    /// Replay keeps all of a mapped file in its object, so from here on that is where the file's bytes come from.
    pub fn release(&mut self, state: &mut State, object: u32) {
        if let Some(Object { size, file: Some(file), .. }) = self.0.remove(&object) {
            let source = Some(Source::Object { object, event: state.builder.now.event });
            state.edit(file, Edit::Resize(0));
            state.edit(file, Edit::Put { offset: 0, length: size, source, at_position: false });
        }
    }

    pub fn release_all(&mut self, state: &mut State) {
        for object in Vec::from_iter(self.0.keys().copied()) {
            self.release(state, object);
        }
    }
}
