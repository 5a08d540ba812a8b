//! Moments that a machine can go back to. A fork keeps a process's private memory; shared objects are copied.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::Duration;

use cordon_monitor::Result;
use cordon_monitor::holes::next_data;
use cordon_monitor::usage::amount;
use cordon_tracee::{Doing, Report};
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};

use super::machine::{Actor, Machine, State};
use crate::limits::Meter;

/// How many killed processes may go without being waited for.
const MOST_DYING: usize = 16;

/// It must not outlive its machine.
pub struct Snapshot {
    state: State,
    objects: HashMap<u32, File>,
    weight: u64,
}

impl Snapshot {
    /// What [`Machine::clock`] showed.
    pub fn clock(&self) -> Duration {
        self.state.clock
    }

    /// The most memory that it can come to keep, in bytes.
    pub fn weight(&self) -> u64 {
        self.weight
    }
}

impl Machine {
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        let supplies = &mut self.venue.supplies;
        let (mut objects, mut weight) = (HashMap::new(), 0);
        for (object, file) in supplies.objects() {
            let copy = File::from(memfd_create("snapshot", MemfdFlags::CLOEXEC).doing("copy shared memory")?);
            weight += overwrite(&copy, Some(file)).doing("copy shared memory")?;
            objects.insert(*object, copy);
        }
        let processes = self.state.actors.values().map(|actor| actor.paused.process.tid);
        weight +=
            processes.map(|tid| amount(tid, "status", &["RssAnon", "VmPTE"])).sum::<cordon_tracee::Result<u64>>()?;
        Ok(Snapshot { state: self.state.duplicate(&mut supplies.meter)?, objects, weight })
    }

    pub fn restore(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        let supplies = &mut self.venue.supplies;
        self.state = snapshot.state.duplicate(&mut supplies.meter)?;
        for (object, file) in supplies.objects() {
            overwrite(file, snapshot.objects.get(object)).doing("copy shared memory")?;
        }
        Ok(())
    }
}

impl State {
    fn duplicate(&mut self, meter: &mut Meter) -> Result<Self> {
        bury(meter)?;
        let copy = |(stream, actor): (&u32, &mut Actor)| Ok((*stream, Actor::new(actor.paused.duplicate(meter)?)));
        Ok(Self {
            actors: self.actors.iter_mut().map(copy).collect::<Result<_>>()?,
            hints: self.hints.clone(),
            ..*self
        })
    }
}

pub fn bury(meter: &mut Meter) -> Result<()> {
    while meter.dying() > MOST_DYING {
        if let Some(Report::Ended(tid, _)) = cordon_tracee::wait()? {
            meter.forget(tid);
        }
    }
    Ok(())
}

/// Makes `file` a copy of `source`, or with none, all zeros. Returns the memory that it then takes.
pub fn overwrite(file: &File, source: Option<&File>) -> io::Result<u64> {
    // Truncating would also drop the pages that processes have copied from it in private.
    fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, file.metadata()?.len().max(1))?;
    if let Some(source) = source {
        file.set_len(source.metadata()?.len())?;
        let (mut piece, mut offset) = (vec![0; 1 << 16], 0);
        while let Some(start) = next_data(source, offset)? {
            let count = source.read_at(&mut piece, start)?;
            file.write_all_at(&piece[..count], start)?;
            offset = start + count.max(1) as u64;
        }
    }
    Ok(file.metadata()?.blocks() * 512)
}
