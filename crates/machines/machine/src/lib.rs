//! Machines: a guest operating system under stock QEMU, run, saved, recorded and replayed.
//!
//! ```text
//!  guest                        |  QEMU, jailed  |  supervisor
//!  command <-> init <-> card ---+----------------+--> link --> the command's streams
//!  programs <---------> eth0 ---+----------------+--> the gate
//!  RAM -------------------------+--- a memfd ----+--> the guard
//!                               |  log of inputs +--> the recording
//! ```
//!
//! Every run resumes a saved [`State`]. The usual one is of a kernel that has booted but has yet to see a disk, so it
//! serves every machine that has that kernel. Whatever comes from a guest, or from QEMU, is hostile.

mod cache;
mod error;
mod guest;
mod live;
mod parcel;
mod protocol;
mod qemu;
mod record;
mod replay;
mod sparse;
mod state;
mod stored;
mod trial;

use cordon_base::{Context, Result};

pub use cache::Cache;
pub use guest::{MEMORY, Progress, Recipe, USUAL_MEMORY, check_builders};
pub use live::{Controls, MachineHooks, MachineWorkload, Network, Paused, Setup, deliver};
pub use parcel::Parcel;
pub use protocol::Stream;
pub use qemu::{Engine, Qemu};
pub use record::RecordPlan;
pub use replay::{Audience, Limits, Replay, Script, Segment};
pub use state::State;
pub use stored::{Machine, Snapshot};
pub use trial::try_recording;

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    // Up to 256 bytes come whole.
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()).cannot("get random bytes")?;
    Ok(bytes)
}
