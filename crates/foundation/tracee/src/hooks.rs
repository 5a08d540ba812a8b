//! Something that looks at processes from the side, whoever their tracer is.

use std::time::{Duration, Instant};

use cordon_abi::nr;
use cordon_sys::trace::ptrace;

use crate::{DirtyPages, Extended, Registers, Signal, Stopped, Tid};

/// Is told, on the tracer's thread, of all that begins, ends or threatens an address space.
pub trait TraceHooks: std::fmt::Debug + Send + Sync {
    /// At the end of an exec, before the program's first instruction. It may change the stack and the registers.
    fn started(&self, task: &mut Stopped, dirty: DirtyPages);
    /// Before `child` runs. It has no tracker if it shares its parent's memory.
    fn spawned(&self, parent: Tid, child: Tid, dirty: Option<DirtyPages>);
    /// Before a call to `mmap` or `mprotect`. A tracer need not report them all: the observer says which it wants.
    fn mapping(&self, task: &Stopped);
    fn executing(&self, tid: Tid);
    fn exec_failed(&self, tid: Tid);
    /// Before the task is told of a fault of its own.
    fn faulted(&self, tid: Tid, signal: &Signal);
    /// Before the tracer itself changes memory that the program could not.
    fn patching(&self, tid: Tid, address: u64, bytes: &[u8]);
    /// Before a call that [`is_killing`]. The tracer then resumes that task alone, until the call's end.
    fn killing(&self, task: &Stopped);
    /// Straight after that, even if the task could not be resumed.
    fn killed(&self, killer: Tid);
    /// While the task's memory is still there. A task that is killed at the wrong moment skips this.
    fn exiting(&self, task: &Stopped);
    /// The task has ended, or has a new program.
    fn left(&self, tid: Tid);
    /// To be called between any two reports. While it returns false, the tracer is to resume no task.
    fn may_resume(&self) -> bool;
}

/// Whether these are the registers of a call that sends SIGKILL.
pub fn is_killing(registers: &Registers) -> bool {
    let signal = match registers.syscall_number() {
        nr::kill | nr::tkill | nr::rt_sigqueueinfo | nr::pidfd_send_signal => registers.args()[1],
        nr::tgkill | nr::rt_tgsigqueueinfo => registers.args()[2],
        _ => 0,
    };
    signal as i32 == libc::SIGKILL
}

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
    const PATIENCE: Duration = Duration::from_millis(100);
    let look = |tid: Tid| {
        let (general, xsave) = ptrace::general(tid.0).ok().zip(ptrace::xsave(tid.0).ok())?;
        Some(Halted { tid, registers: Registers(general), extended: Extended::from_xsave(&xsave) })
    };
    let stopping = Vec::from_iter(tids.iter().copied().filter(|tid| look(*tid).is_some() || tid.interrupt().is_ok()));
    let deadline = Instant::now() + PATIENCE;
    let await_stop = |tid| loop {
        match look(tid) {
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_micros(50)),
            found => return found,
        }
    };
    stopping.into_iter().filter_map(await_stop).collect()
}
