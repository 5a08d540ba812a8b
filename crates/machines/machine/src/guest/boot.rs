//! Booting a kernel once, up to where it would need a disk.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use cordon_base::{Context, Diagnostic, Result};
use cordon_log::Hash;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{RecvFlags, recv};

use super::{KERNEL, MODULES, Progress, kernel};
use crate::error::last_lines;
use crate::protocol::{Answer, Message};
use crate::qemu::{Journal, LOG_HEADER, Purpose, Rig, SMALL_IMAGE, Vm};
use crate::sparse::memfd;
use crate::state::About;
use crate::{Cache, Engine, Qemu, State};

const PATIENCE: Duration = Duration::from_secs(180);
/// About how long a boot takes.
const USUAL: Duration = Duration::from_secs(5);

/// The state of the kernel in `directory` once it has booted, from the cache if it is there.
pub fn booted(
    qemu: &Qemu,
    cache: &Cache,
    directory: &Path,
    engine: Engine,
    memory: u64,
    progress: Progress,
) -> Result<State> {
    let read = |name| fs::read(directory.join(name)).cannot_at("read", &directory.join(name));
    let initramfs = kernel::initramfs(&read(MODULES)?);
    let key = format!("{} {engine:?} {memory} {} {}", qemu.version(), Hash::of(&read(KERNEL)?), Hash::of(&initramfs));
    let name = format!("booted-{:.12}", Hash::of(key.as_bytes()).to_string());
    let saved = cache.entry(&name, &State::FILES, |into| {
        let kernel = File::open(directory.join(KERNEL)).cannot_at("open", &directory.join(KERNEL))?;
        boot(&Rig::new(qemu, engine, kernel, memory, memfd("disk")?)?, &initramfs, into, progress)
    })?;
    State::open(&saved)
}

fn boot(rig: &Rig, initramfs: &[u8], into: &Path, progress: Progress) -> Result<()> {
    let (mut archive, log) = (memfd("initramfs")?, memfd("log")?);
    archive.write_all(initramfs).cannot("write the initramfs")?;
    rig.qemu.create_image(&rig.disk, SMALL_IMAGE)?;
    let mut vm = Vm::start(rig, Purpose::Boot { initramfs: &archive }, Journal::Record(&log), crate::random()?)?;
    vm.go()?;

    set_socket_timeout(&rig.link, Timeout::Recv, Some(Duration::from_millis(100))).cannot("set up a socket")?;
    let (began, mut frame) = (Instant::now(), [0; 64]);
    let mut is_ready = || {
        let heard = recv(&rig.link, &mut frame, RecvFlags::empty());
        heard.is_ok_and(|(length, _)| Message::parse(&frame[..length]) == Some(Message::Machine(Answer::Ready)))
    };
    while !is_ready() {
        let elapsed = began.elapsed();
        progress("booting the kernel", (100.0 * elapsed.div_duration_f32(elapsed + USUAL / 2)) as u64);
        if vm.has_shut_down()? || elapsed > PATIENCE {
            let remedy = match rig.engine {
                Engine::Kvm => "KVM does not work on every host, above all not on every virtual one: try without --kvm",
                _ => {
                    "it needs a serial console, an initramfs, devtmpfs, virtio and packet sockets, and enough --memory"
                }
            };
            let said = last_lines(&vm.console.take(), 8);
            return Err(Diagnostic::new("the guest's kernel did not boot", format!("{said}\n{remedy}").trim_start()));
        }
    }
    vm.stop()?;
    // A counted machine refuses while an event is on its way.
    while let Err(error) = vm.save_devices() {
        if began.elapsed() > PATIENCE {
            return Err(error);
        }
        vm.go().and_then(|()| vm.stop())?;
    }
    vm.quit()?;
    let mut header = vec![0; if rig.engine == Engine::Counted { LOG_HEADER } else { 0 }];
    log.read_exact_at(&mut header, 0).cannot("read QEMU's log")?;
    State::save(rig, &About::new(rig, header), into)
}
