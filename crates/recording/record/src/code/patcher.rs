//! Patching the code of the current task, in a way that the log repeats for replay.

use cordon_abi::{Args, nr};
use cordon_log::schema::Act;
use cordon_monitor::Result;
use cordon_monitor::layout::Layout;
use cordon_monitor::patches::{PatchTarget, Patches};
use cordon_tracee::Memory;

use crate::current::Current;

pub struct Patcher<'a, 'b>(pub &'a mut Current<'b>);

impl PatchTarget for Patcher<'_, '_> {
    fn parts(&mut self) -> (&mut Patches, &Layout, &Memory) {
        let space = &mut *self.0.space;
        (&mut space.patches, &space.layout, &space.memory)
    }

    fn map_stubs(&mut self, args: &Args, act: Act) -> Result<bool> {
        let is_mapped = self.0.try_inject(nr::mmap, args)? as u64 == args[0];
        if is_mapped {
            self.0.log_mapping(act);
        }
        Ok(is_mapped)
    }

    fn write_code(&mut self, address: u64, bytes: Vec<u8>) -> Result<()> {
        self.0.patch(address, bytes)
    }
}
