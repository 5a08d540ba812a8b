//! Undoing a run that touched a patch.
//!
//! A debug register reports an access only once it is over, so by then the program has read the patch's bytes or mixed
//! its own with them. The process goes back to a restore point from before the patch, and makes the access again
//! without it. Up to the access both runs are the same, so the second needs no probe and misses nothing.

use cordon_abi::PAGE;
use cordon_abi::agent::CONTROL;
use cordon_log::schema::Landmark;
use cordon_monitor::{Result, landmark};
use cordon_tracee::{Extended, Registers};

use super::process::Paused;
use super::resources::{Resources, SavedObjects};

/// The part of the agent's control block that changes as it answers calls.
const CONTROL_BYTES: u64 = 16;

#[derive(Debug)]
pub enum RestorePoint {
    /// `memory` has addresses, and what was there. An empty content stands for a page of zeros.
    Pages {
        registers: Box<Registers>,
        extended: Extended,
        memory: Vec<(u64, Vec<u8>)>,
    },
    Fork {
        copy: Box<Paused>,
        objects: SavedObjects,
    },
}

impl RestorePoint {
    /// For a run towards a landmark, which lists every page that the run can write.
    pub fn of_pages(paused: &Paused, landmark: &Landmark) -> Result<Self> {
        let mut memory = vec![(CONTROL, paused.process.memory.bytes(CONTROL, CONTROL_BYTES))];
        let pages = Vec::from_iter(landmark::pages(landmark).map(|(page, _)| page));
        landmark::read_pages(&paused.process.memory, &pages, |page, content| {
            // Fresh memory is the usual case, and needs no copy.
            memory.push((page, content.filter(|it| *it != [0; PAGE as usize]).unwrap_or_default().to_vec()));
            true
        });
        Ok(Self::Pages { registers: Box::new(paused.stopped.registers), extended: paused.stopped.extended()?, memory })
    }

    /// For any run, provided that no other process is running. Restoring it gives the process another real thread.
    pub fn of_fork(paused: &mut Paused, resources: &mut Resources) -> Result<Self> {
        resources.meter.reap()?;
        Ok(Self::Fork { objects: resources.save_objects()?, copy: Box::new(paused.duplicate(&mut resources.meter)?) })
    }

    pub fn restore(self, paused: &mut Paused, resources: &Resources) -> Result<()> {
        match self {
            Self::Pages { registers, extended, memory } => {
                for (address, bytes) in &memory {
                    let bytes = if bytes.is_empty() { &[0; PAGE as usize] } else { &bytes[..] };
                    // If a page cannot be written, the program has not written it either.
                    let _is_writable = paused.process.memory.write(*address, bytes);
                }
                paused.stopped.registers = *registers;
                Ok(paused.stopped.set_extended(&extended)?)
            }
            Self::Fork { copy, objects } => {
                *paused = *copy;
                resources.restore_objects(&objects)
            }
        }
    }
}
