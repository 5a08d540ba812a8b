//! `cordon demo`, and the trial recording of `cordon doctor`. Both run cordon's own commands, as a user would.

mod installer;
mod server;
mod stage;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use cordon_store::Home;

use self::stage::Stage;

pub fn run(real: &Home) -> Result<()> {
    let stage = Stage::new(real)?;
    installer::show(&stage)?;
    server::show(&stage)
}

/// Records and verifies a signal in a loop without system calls, which takes all that the recorder needs of the machine.
pub fn trial_recording(home: Option<&Path>) -> Result<String> {
    const SCRIPT: &str = "trap exit USR1; (sleep 0.02; kill -USR1 $$) & while :; do n=$((n + 1)); done";
    let stage = Stage::new(&Home::open(home)?)?;
    for args in [&["run", "--box", "try", "--record", "--", "sh", "-c", SCRIPT][..], &["verify", "try"]] {
        let done = stage.cordon(args)?.output().context("cannot run cordon")?;
        let complaint = String::from_utf8_lossy(&done.stderr);
        ensure!(done.status.success(), "{}", complaint.trim().trim_start_matches("cordon: "));
    }
    Ok("a trial run was recorded and replayed, with ptrace and hardware breakpoints".into())
}
