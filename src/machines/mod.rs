//! Machines: making them, fitting a supervisor with one, and their snapshots.

mod create;
mod debug;
mod outfit;
mod replay;
mod snapshots;

use anyhow::{Result, ensure};
use cordon_base::Diagnostic;
use cordon_inspect::Progress;
use cordon_log::Freed;
use cordon_machine::{Cache, MEMORY, Machine, Qemu, USUAL_MEMORY};
use cordon_sandbox::{BoxOptions, Home, Quotas, StoredBox};

pub use self::create::{MachineFlags, clone};
pub use self::debug::Debuggee;
pub use self::outfit::{Start, found};
pub use self::replay::{bring_to_life, has_no_processes, is_of_machine, play};
pub use self::snapshots::Command;
use crate::recordings::Bar;

pub fn tools() -> Result<(Qemu, Cache)> {
    let cache = Cache::open()?;
    Ok((Qemu::find(&cache)?, cache))
}

fn with_bar<T>(work: impl FnOnce(cordon_machine::Progress) -> T) -> T {
    let bar = Bar::new();
    work(&|activity, hundredths| bar.show(activity, hundredths, 100))
}

/// The size of a machine's RAM. Refuses the options that a machine cannot honour.
fn memory_of(options: &BoxOptions) -> Result<u64> {
    let Quotas { memory, cpus, nice, pids, disk } = options.quotas;
    let unfit = [
        ("--hide", !options.hide.is_empty()),
        ("--expose", !options.expose.is_empty()),
        ("--display", options.display),
        ("--cpus", cpus.is_some()),
        ("--nice", nice.is_some()),
        ("--pids", pids.is_some()),
        ("--disk", disk.is_some()),
    ];
    if let Some((flag, _)) = unfit.iter().find(|(_, is_given)| *is_given) {
        let remedy = "a machine has one processor and its own disk, and sees none of the host's files";
        return Err(Diagnostic::new(format_args!("{flag} does not apply to a machine"), remedy).into());
    }
    let memory = memory.unwrap_or(USUAL_MEMORY).next_multiple_of(1 << 20);
    ensure!(
        MEMORY.contains(&memory),
        Diagnostic::new("a machine cannot have that much or that little memory", "give 128M to 3G")
    );
    Ok(memory)
}

/// The host's `$SHELL` means nothing in a guest.
pub fn shell() -> Vec<std::ffi::OsString> {
    ["/bin/sh", "-c", "[ -x /bin/bash ] && exec /bin/bash; exec /bin/sh"].map(Into::into).into()
}

/// For the commands that read a box's changes.
pub fn refuse_review(stored: &StoredBox) -> Result<()> {
    let cause =
        format!("\"{}\" is a machine, whose files are its own and cannot be compared with the host's", stored.name());
    ensure!(!stored.options().machine, Diagnostic::new(cause, "`cordon files` gives what a recorded run changed"));
    Ok(())
}

/// For `cordon gc`.
pub fn collect_garbage(home: &Home) -> Result<Freed> {
    // A box that is too damaged to open is for `cordon rm`.
    let boxes = home.box_names()?.into_iter().filter_map(|name| home.open_box(&name).ok());
    boxes.map(|stored| Ok(Machine::of(stored.path()).collect_garbage()?)).sum()
}

/// For `cordon doctor`.
pub fn check_qemu() -> Result<String> {
    let (qemu, _) = tools()?;
    Ok(format!("version {}, {}", qemu.version(), qemu.program().display()))
}

pub fn check_builders() -> Result<String> {
    cordon_machine::check_builders()?;
    Ok("mmdebstrap and mke2fs are installed".into())
}
