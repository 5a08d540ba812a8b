//! What a run needs in order to have witnesses.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_base::Cancellation;
use cordon_witness::{Gate, Key};

#[derive(Debug)]
pub struct WitnessSetup {
    pub key: Key,
    pub gate: Arc<Gate>,
    /// Where to keep copies of large files while they are being written.
    pub directory: PathBuf,
    pub is_killed: Cancellation,
}

/// Says why this host cannot count what each task reads and writes, if it cannot. A recording must then do without the
/// agent.
pub fn why_no_witnesses() -> Option<&'static str> {
    let has =
        |file: &str, text: &str| std::fs::read(file).map(|content| String::from_utf8_lossy(&content).contains(text));
    if !matches!(has("/proc/thread-self/io", "rchar: "), Ok(true)) {
        return Some("this kernel does not count what each thread reads and writes");
    }
    // Both have the kernel read files in a task's name, and count that among the task's own reads.
    let measures_files =
        ["ima_policy=", "ima_tcb"].iter().any(|option| !matches!(has("/proc/cmdline", option), Ok(false)));
    let is_muddled = measures_files
        || Path::new("/etc/ima/ima-policy").exists()
        || !matches!(has("/proc/self/mountinfo", " - ecryptfs "), Ok(false));
    is_muddled.then_some("with IMA or eCryptfs, the kernel's counts of what a thread reads include its own reads")
}
