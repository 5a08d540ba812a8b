//! Choosing the replayer.

use std::rc::Rc;
use std::time::Duration;

use cordon_base::Result;
use cordon_inspect::Progress;
use cordon_log::{Recording, WorkloadKind};
use cordon_replay::Limits;

use crate::machine::MachineReplayer;
use crate::process::ProcessReplayer;
use crate::replayer::{Opened, Replayer};

/// The limits that the user has set. The others are the usual ones.
#[derive(Clone, Copy, Debug, Default)]
pub struct LimitChoices {
    /// In bytes.
    pub memory: Option<u64>,
    pub patience: Option<Duration>,
}

impl LimitChoices {
    /// For a run that is known to have lasted `time_taken`.
    pub fn resolve(self, time_taken: Duration) -> Limits {
        let usual = Limits::usual(time_taken);
        Limits { memory: self.memory.unwrap_or(usual.memory), patience: self.patience.unwrap_or(usual.patience) }
    }
}

/// `name` is what messages call the recording. Fails if its header cannot be read, or gives a kind of workload or an
/// architecture that this cordon cannot replay.
pub fn open(
    name: &str,
    recording: &Recording,
    limits: LimitChoices,
    progress: Rc<dyn Progress>,
) -> Result<Box<dyn Replayer>> {
    let opened = |limits| Opened { name: name.into(), recording: recording.clone(), limits, progress };
    Ok(match recording.read()?.header().workload_kind()? {
        WorkloadKind::Process => Box::new(ProcessReplayer(opened(limits.resolve(recording.time_taken())))),
        // A guest's progress can be seen, so the length of its run does not matter.
        WorkloadKind::Machine => Box::new(MachineReplayer(opened(limits.resolve(Duration::ZERO)))),
    })
}
