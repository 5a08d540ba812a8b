//! Wrapping the generators that a variant has mapped, and taking their output from the leader.

use std::collections::HashMap;

use cordon_abi::{Args, PAGE, nr};
use cordon_log::Hash;
use cordon_monitor::Result;
use cordon_monitor::arch::{JUMP_WINDOW_BYTES, RegistersExt, Wrapper, jump_window};
use cordon_monitor::layout::Backing;
use cordon_monitor::patches::PatchTarget;
use cordon_record::lockstep::Leader;

use super::entries::{Entry, entries};
use crate::source::Source;

/// A wrapper calls `getrandom` with these flags, which the kernel refuses without touching the buffer.
const TAG: u32 = 0xc0d0_0000;
/// How many places are tried for a wrapper.
const MOST_PLACES: usize = 4;

/// The generators in each file that has been mapped as code.
#[derive(Default)]
pub struct Generators(HashMap<Hash, Vec<Entry>>);

impl Generators {
    /// Wraps those of `source`, wherever the variant has their code.
    pub fn wrap(&mut self, source: &Source, variant: &mut impl PatchTarget) -> Result<()> {
        for entry in self.0.entry(source.content).or_insert_with(|| entries(&source.file)) {
            let mappings = variant.parts().1.iter().filter(|it| it.backing == Backing::Content(source.content));
            let code = mappings.filter(|it| it.allows(libc::PROT_EXEC) && it.is_fixed());
            for address in Vec::from_iter(code.filter_map(|it| it.address_of(entry.offset))) {
                wrap_at(address, entry, variant)?;
            }
        }
        Ok(())
    }
}

/// A function that cannot be wrapped is left as it is, and raises an alarm if its output differs.
fn wrap_at(address: u64, entry: &Entry, variant: &mut impl PatchTarget) -> Result<()> {
    let (_, layout, memory) = variant.parts();
    let code = memory.code(address, JUMP_WINDOW_BYTES);
    let Some(window) = jump_window(&code, address) else { return Ok(()) };
    // Another mapping of the same file finds this one wrapped.
    if layout.at(window[0].near_branch_target()).is_some_and(|it| it.has_stubs) {
        return Ok(());
    }
    // Unlike the stub of a syscall, a wrapper may lie in the arena, since every variant has it.
    let wrapper = Wrapper { buffer: entry.buffer, number: nr::getrandom, tag: TAG };
    let Some(patch) = layout.room_near(address, PAGE).take(MOST_PLACES).find_map(|place| wrapper.at(&window, place))
    else {
        return Ok(());
    };
    if variant.map_stub_page(patch.stub.start)? { variant.apply(&patch) } else { Ok(()) }
}

/// If the leader's syscall is a wrapper's, the address and the bytes of its generator's output.
pub fn output(leader: &Leader, number: u32, args: &Args) -> Option<(u64, Vec<u8>)> {
    let is_in_wrapper = || leader.layout().at(leader.registers().ip()).is_some_and(|it| it.has_stubs);
    let is_wrappers = number == nr::getrandom && args[2] == u64::from(TAG) && is_in_wrapper();
    is_wrappers.then(|| (args[0], leader.memory().bytes(args[0], args[1])))
}
