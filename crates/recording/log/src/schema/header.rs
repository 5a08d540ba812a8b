//! A log's first and last records.

use std::env::consts::ARCH;
use std::path::Path;
use std::time::SystemTime;

use cordon_base::{Diagnostic, ErrorKind, Result};
use prost::Message;

use super::witness::Witnessed;

/// The only architecture that was recorded before headers named one.
const FIRST_ARCHITECTURE: &str = "x86_64";

/// The first record.
#[derive(Clone, PartialEq, Message)]
pub struct Header {
    /// The release of cordon that made the recording.
    #[prost(string, tag = "1")]
    pub recorder: String,
    /// Microseconds since 1970.
    #[prost(uint64, tag = "2")]
    pub started: u64,
    #[prost(bytes = "vec", repeated, tag = "3")]
    pub command: Vec<Vec<u8>>,
    /// The version of the agent's layout, or 0 if there was no agent.
    #[prost(uint32, tag = "4")]
    pub agent: u32,
    /// The CPU features that the program was shown, and so may have used.
    #[prost(string, repeated, tag = "5")]
    pub features: Vec<String>,
    /// Where the CPU's XSAVE put each enabled component, if the program was shown XSAVE.
    #[prost(uint32, repeated, tag = "6")]
    pub xsave_offsets: Vec<u32>,
    /// A recording that has this also has a [`super::Departure`] for all that left the box.
    #[prost(message, optional, tag = "7")]
    pub watch: Option<AlarmSources>,
    /// What was recorded, as [`WorkloadKind::name`] spells it. Early recordings have neither this nor `architecture`,
    /// so read both through [`Header::workload_kind`].
    #[prost(string, tag = "8")]
    pub workload: String,
    /// The instruction set of what was recorded, as `uname -m` spells it.
    #[prost(string, tag = "9")]
    pub architecture: String,
    /// If the run had witnesses, the key of its digests, which its programs never learn.
    #[prost(bytes = "vec", tag = "10")]
    pub witness_key: Vec<u8>,
    /// The [`path_digest`] of each path that was hidden from the run. The names themselves would tell of the user's home.
    #[prost(fixed64, repeated, tag = "11")]
    pub hidden: Vec<u64>,
    /// If this is a recording of a machine, the version of QEMU that ran it.
    #[prost(string, tag = "20")]
    pub qemu: String,
}

/// The first eight bytes of the BLAKE3 hash of an absolute path, as a little-endian number.
pub fn path_digest(path: &Path) -> u64 {
    let hash = blake3::hash(path.as_os_str().as_encoded_bytes());
    u64::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index]))
}

/// What could raise an alarm in the run.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct AlarmSources {
    #[prost(bool, tag = "1")]
    pub has_guard: bool,
    #[prost(bool, tag = "2")]
    pub has_variants: bool,
    /// cordon began the run, after an alarm in the box's previous recording.
    #[prost(bool, tag = "3")]
    pub is_restart: bool,
}

/// The last record of a recording that was finished.
#[derive(Clone, PartialEq, Message)]
pub struct Seal {
    /// Why the run was stopped, if it did not end by itself.
    #[prost(string, tag = "1")]
    pub stopped: String,
    #[prost(message, optional, tag = "2")]
    pub witnessed: Option<Witnessed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkloadKind {
    /// A tree of processes, traced on the host's kernel.
    Process,
    /// A virtual machine, under QEMU.
    Machine,
}

impl WorkloadKind {
    /// How a header spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Machine => "machine",
        }
    }
}

impl Header {
    /// The header of a recording that starts at this moment, on this host.
    pub fn new(kind: WorkloadKind, command: Vec<Vec<u8>>) -> Self {
        Self {
            recorder: env!("CARGO_PKG_VERSION").into(),
            started: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64),
            command,
            workload: kind.name().into(),
            architecture: ARCH.into(),
            ..Self::default()
        }
    }

    /// What was recorded. Fails if this cordon cannot interpret the events: the kind is unknown, or the architecture
    /// is not the host's.
    pub fn workload_kind(&self) -> Result<WorkloadKind> {
        let architecture = if self.architecture.is_empty() { FIRST_ARCHITECTURE } else { &self.architecture };
        if architecture != ARCH {
            let cause = format_args!("the recording was made on {architecture:?}, and this cordon is for {ARCH}");
            return Err(Diagnostic::new(cause, "open it on a host of that architecture"));
        }
        match self.workload.as_str() {
            "process" => Ok(WorkloadKind::Process),
            "machine" => Ok(WorkloadKind::Machine),
            // Before headers named the kind, only a machine's had the version of QEMU.
            "" if self.qemu.is_empty() => Ok(WorkloadKind::Process),
            "" => Ok(WorkloadKind::Machine),
            other => {
                let cause = format_args!("the recording is of a {other:?} workload, which this cordon does not know");
                Err(Diagnostic::new(cause, "upgrade cordon").of_kind(ErrorKind::TooNew))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_gives_back_the_kind_that_it_was_made_with() {
        for kind in [WorkloadKind::Process, WorkloadKind::Machine] {
            assert_eq!(Header::new(kind, Vec::new()).workload_kind().unwrap(), kind);
        }
    }

    #[test]
    fn an_early_header_is_of_a_machine_only_if_it_names_qemu() {
        assert_eq!(Header::default().workload_kind().unwrap(), WorkloadKind::Process);
        let header = Header { qemu: "7.2.0".into(), ..Header::default() };
        assert_eq!(header.workload_kind().unwrap(), WorkloadKind::Machine);
    }

    #[test]
    fn an_unknown_kind_and_a_foreign_architecture_are_refused() {
        let unknown = Header { workload: "wasm".into(), ..Header::default() }.workload_kind().unwrap_err();
        assert_eq!(unknown.kind, ErrorKind::TooNew);
        assert!(unknown.to_string().contains("\"wasm\""), "{unknown}");
        let foreign = Header { architecture: "s390x".into(), ..Header::default() }.workload_kind().unwrap_err();
        assert!(foreign.to_string().contains("\"s390x\""), "{foreign}");
    }
}
