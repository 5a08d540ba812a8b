//! Trying a QEMU out on a machine that has nothing but its firmware.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use cordon_base::{Context, Result};

use crate::qemu::{Journal, Purpose, Rig, SMALL_IMAGE, Vm};
use crate::sparse::{self, memfd};
use crate::{Engine, MEMORY, Qemu, error};

const INSTRUCTIONS: u64 = 100_000;
const PATIENCE: Duration = Duration::from_secs(30);

/// Saves a machine, resumes and records it, and replays that.
pub fn try_recording(qemu: &Qemu) -> Result<()> {
    let rig = Rig::new(qemu, Engine::Counted, stub_kernel()?, *MEMORY.start(), memfd("disk")?)?;
    let (initramfs, base, log) = (stub_kernel()?, memfd("base")?, memfd("log")?);
    qemu.create_image(&rig.disk, SMALL_IMAGE)?;
    qemu.create_image(&base, SMALL_IMAGE)?;
    let start = |purpose, journal| Vm::start(&rig, purpose, journal, [1; 16]);

    let mut vm = start(Purpose::Boot { initramfs: &initramfs }, Journal::Discard)?;
    vm.save_devices()?;
    vm.quit()?;

    let mut vm = start(Purpose::Resume { base: &base }, Journal::Record(&log))?;
    vm.save_devices()?;
    let ram = memfd("ram")?;
    sparse::copy(&rig.ram, &ram).cannot("save the machine")?;
    run(&mut vm)?;
    vm.stop()?;
    vm.quit()?;

    sparse::copy(&ram, &rig.ram).cannot("load the machine")?;
    run(&mut start(Purpose::Resume { base: &base }, Journal::Replay(&log))?)
}

fn run(vm: &mut Vm) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    vm.go()?;
    while vm.instructions()? < INSTRUCTIONS {
        if Instant::now() > deadline {
            return Err(error::qemu_failed("its guest does not run"));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

/// A file that QEMU takes for a kernel, since it has the boot protocol's header. Its code is a jump to itself.
fn stub_kernel() -> Result<File> {
    let kernel = memfd("kernel")?;
    let written = kernel.set_len(64 << 10).and_then(|()| kernel.write_all_at(b"\xeb\xfeHdrS\x02\x02", 0x200));
    written.map(|()| kernel).cannot("write a file in memory")
}
