//! Stopping tasks for a look at them, without disturbing their tracer.

use std::time::{Duration, Instant};

use cordon_sys::trace::ptrace;

use crate::{Extended, Registers, Tid};

/// A task as [`halt`] found it.
#[derive(Debug)]
pub struct Halted {
    pub tid: Tid,
    pub registers: Registers,
    pub extended: Extended,
}

/// Stops this thread's tracees, and leaves their stops to be reported as usual.
///
/// Those that the kernel keeps waiting are left out. They stop before they run another instruction.
pub fn halt(tids: &[Tid]) -> Vec<Halted> {
    const TIMEOUT: Duration = Duration::from_millis(100);
    // Reading the registers is also the test of whether a task has stopped, so a failure only means "not yet".
    let look = |tid: Tid| {
        let (general, xsave) = ptrace::general(tid.0).ok().zip(ptrace::xsave(tid.0).ok())?;
        Some(Halted { tid, registers: Registers(general), extended: Extended::from_xsave(&xsave) })
    };
    let stopping = Vec::from_iter(tids.iter().copied().filter(|tid| look(*tid).is_some() || tid.interrupt().is_ok()));
    let deadline = Instant::now() + TIMEOUT;
    let await_stop = |tid| loop {
        match look(tid) {
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_micros(50)),
            found => return found,
        }
    };
    stopping.into_iter().filter_map(await_stop).collect()
}
