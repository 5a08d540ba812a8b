//! Starting a supervisor whose box is a machine.

use std::cell::{Cell, OnceCell};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};
use cordon_base::Diagnostic;
use cordon_machine::{Live, Machine, Network, Qemu, Setup, State};
use cordon_sandbox::{BoxName, Client, Job, LockedBox, Outfit};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use super::{memory_of, tools, with_bar};
use crate::boxes::WatchFlags;

/// What a machine resumes.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    /// Its kernel, freshly booted.
    Afresh,
    Snapshot(&'a BoxName),
}

/// As [`Client::found`].
pub fn found(
    locked: LockedBox,
    first: Option<&Job>,
    watch: &WatchFlags,
    start: Start,
) -> Result<(Client, Vec<String>)> {
    watch.recording.check_for_machine()?;
    ensure!(!watch.lockstep.is_on(), Diagnostic::new("a machine has no variants", "run the program in a box"));
    let (memory, (qemu, cache), machine) = (memory_of(locked.options())?, tools()?, Machine::of(locked.path()));
    let booted =
        |progress: cordon_machine::Progress| machine.booted(&qemu, &cache, memory, watch.recording.record, progress);
    if let Start::Afresh = start {
        // Here, where the user can watch and interrupt it.
        with_bar(booted)?;
        cordon_sys::process::wait_until_alone();
    }
    // A machine that is run again after an alarm starts afresh, on its disk as it was.
    let (start, disk) = (Cell::new(start), OnceCell::new());
    Ok(Client::found(locked, first, |locked| {
        match disk.get() {
            Some(disk) => machine.replace_disk(disk)?,
            None if watch.guard.restarts() => drop(disk.set(machine.copy_disk()?)),
            None => {}
        }
        let (state, has_service) = match start.replace(Start::Afresh) {
            Start::Afresh => (booted(&|_, _| ())?, false),
            Start::Snapshot(tag) => machine.snapshot(tag).map(|it| (it.state, it.service.is_some()))?,
        };
        outfit(locked, first, watch, qemu.clone(), state, has_service).map_err(crate::failure::flatten)
    })?)
}

/// This runs in the supervisor's process.
fn outfit(
    locked: &LockedBox,
    first: Option<&Job>,
    watch: &WatchFlags,
    qemu: Qemu,
    state: State,
    has_service: bool,
) -> Result<Outfit> {
    let mut setup =
        Setup { has_service, ..Setup::new(qemu, Machine::of(locked.path()), state, locked.name().as_str()) };
    let command = first.iter().flat_map(|job| &job.launch.argv).map(|word| word.as_bytes().to_vec()).collect();
    let greeter;
    (setup.recording, greeter) = watch.recording.plan_for_machine(locked, command, watch.guard.is_on());
    crate::guard::machine::fit(&mut setup, locked, &watch.guard)?;

    let (wire, card) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
        .context("cannot make a socket")?;
    let prepared = crate::network::prepare(locked.options())?.for_machine(card);
    let (has_ipv6, resolver) = (prepared.has_ipv6(), prepared.resolv_conf().unwrap_or_default());
    setup.network = (!prepared.is_closed()).then_some(Network { wire, has_ipv6, resolver });

    let mut outfit = Outfit::default();
    crate::network::connect(&mut outfit, prepared, setup.hold.clone(), greeter);
    outfit.salvage = Some(|locked| crate::guard::salvage(locked).map_err(crate::failure::flatten));
    Ok(Outfit { guest: Some(Box::new(Live::new(setup))), ..outfit })
}
