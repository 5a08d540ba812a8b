//! What machines need of the host, and how they are found among its boxes.

use cordon_base::{Diagnostic, Result};
use cordon_confine::quota::Quotas;
use cordon_log::Freed;
use cordon_machine::{Cache, MEMORY, Machine, Qemu, USUAL_MEMORY};
use cordon_store::{BoxOptions, Home};

pub fn tools() -> Result<(Qemu, Cache)> {
    let cache = Cache::open()?;
    Ok((Qemu::find(&cache)?, cache))
}

/// Frees what a cordon that was killed left in any machine. A box that is too damaged to open is for `cordon rm`.
pub fn collect_garbage(home: &Home) -> Result<Freed> {
    let boxes = home.box_names()?.into_iter().filter_map(|name| home.open_box(&name).ok());
    boxes.map(|stored| Machine::of(stored.path()).collect_garbage()).sum()
}

/// The size of a machine's RAM. Refuses the options that a machine cannot honour.
pub fn memory_of(options: &BoxOptions) -> Result<u64> {
    let Quotas { memory, cpus, nice, pids, disk } = options.quotas;
    let needs_sandbox = [
        ("--secret", options.secrets().next().is_some()),
        ("--host-port", !options.host_port.is_empty()),
        ("--ssh-agent", options.ssh_agent),
    ];
    if let Some((flag, _)) = needs_sandbox.iter().find(|(_, is_given)| *is_given) {
        let remedy = "a machine has its own loopback and its own trusted certificates; run the program in a box";
        return Err(Diagnostic::new(format_args!("{flag} does not apply to a machine"), remedy));
    }
    let unfit = [
        ("--hide", !options.hide.is_empty()),
        ("--expose", !options.expose.is_empty()),
        ("--discard", !options.discard.is_empty()),
        ("--pin", !options.pin.is_empty()),
        ("--nested", options.nested),
        ("--display", options.display),
        ("--cpus", cpus.is_some()),
        ("--nice", nice.is_some()),
        ("--pids", pids.is_some()),
        ("--disk", disk.is_some()),
    ];
    if let Some((flag, _)) = unfit.iter().find(|(_, is_given)| *is_given) {
        let remedy = "a machine has one processor and its own disk, and sees none of the host's files";
        return Err(Diagnostic::new(format_args!("{flag} does not apply to a machine"), remedy));
    }
    let memory = memory.unwrap_or(USUAL_MEMORY).next_multiple_of(1 << 20);
    if !MEMORY.contains(&memory) {
        return Err(Diagnostic::new("a machine cannot have that much or that little memory", "give 128M to 3G"));
    }
    Ok(memory)
}
