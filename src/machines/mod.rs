//! Machines: the commands that make them and keep their snapshots.

mod create;
mod snapshots;

use anyhow::Result;
pub use cordon_runtime::machine::tools;

pub use self::create::MachineFlags;
pub use self::snapshots::Command;

/// For `cordon doctor`.
pub fn check_qemu() -> Result<String> {
    let (qemu, _) = tools()?;
    cordon_machine::try_recording(&qemu)?;
    Ok(format!("a trial machine was recorded and replayed by version {}, {}", qemu.version(), qemu.program().display()))
}

pub fn check_builders() -> Result<String> {
    cordon_machine::check_builders()?;
    Ok("mmdebstrap, mke2fs and xz are installed".into())
}
