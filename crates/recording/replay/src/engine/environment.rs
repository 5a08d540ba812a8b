//! The empty box that a replay runs in.

use cordon_log::schema::Header;
use cordon_log::{Store, WorkloadKind};
use cordon_monitor::Result;
use cordon_monitor::arch::CpuModel;
use cordon_monitor::zygote::Zygote;

use super::process::Paused;
use super::resources::Resources;
use crate::error::damaged;
use crate::limits::Limits;

/// Dropping it ends all of its processes, so it must outlive them.
pub struct Environment {
    pub resources: Resources,
    zygote: Zygote,
}

impl Environment {
    /// The calling process must have only one thread, which becomes the tracer.
    pub fn new(store: &Store, limits: Limits) -> Result<Self> {
        cordon_monitor::allow_many_descriptors();
        let (zygote, socket) = Zygote::start(Zygote::prepare()?, &[])?;
        Ok(Self { resources: Resources::new(store.clone(), socket, limits), zygote })
    }

    /// A process with nothing mapped, whose one task has the id `pid`. `program` is the path of what it will hold.
    pub fn spawn(&mut self, stream: u32, pid: u32, program: &[u8]) -> Result<Paused> {
        let name = program.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        let name = format!("{:.64}", name.escape_ascii().to_string());
        Paused::new(self.zygote.fork()?, stream, (pid, pid), name, &mut self.resources.meter)
    }
}

/// Fails unless this cordon, on this CPU, can replay the processes of a log with this header.
pub fn check_header(header: &Header) -> Result<()> {
    if header.workload_kind()? != WorkloadKind::Process {
        return Err(damaged("it is not a recording of processes"));
    }
    check_needs(header)
}

/// As [`check_header`], but a log of any known kind passes if it needs nothing that is missing here.
pub fn check_needs(header: &Header) -> Result<()> {
    header.workload_kind()?;
    if header.agent > cordon_abi::agent::VERSION {
        return Err(cordon_log::too_new(cordon_log::FORMAT_VERSION + 1).into());
    }
    CpuModel::check(header)
}
