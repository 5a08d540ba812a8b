//! What a check is, and what it finds.

use cordon_guard::scanners::Forbidden;
use cordon_guard::{Finding, Trigger};
use cordon_introspect::{Result, View};

#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// Programs that must not run. None may be given by its hash.
    pub forbidden: Vec<Forbidden>,
    /// Patterns of the names of modules that may be loaded.
    pub allowed_modules: Vec<String>,
}

/// Looks for one kind of harm in a guest's RAM. Calls never overlap, but may come from any thread.
pub trait Check: Send {
    /// Returns what is wrong. The guest may be running, so structures may be torn; an error says that they could not be
    /// followed. In a recheck, it may leave out what passed when it last looked.
    fn audit(&mut self, view: &View, trigger: Trigger) -> Result<Vec<Suspicion>>;

    /// Drops whatever it has cached, because the guest has been rolled back. The baseline is kept.
    fn forget(&mut self) {}

    /// Takes what it has to tell the user that is no alarm.
    fn notes(&mut self) -> Vec<String> {
        Vec::new()
    }
}

#[derive(Clone, Debug)]
pub struct Suspicion {
    pub finding: Finding,
    /// The process that it is about. Its addresses are in that process's memory, or else in the kernel's.
    pub pid: Option<u32>,
    /// False if the kernel is in the middle of something that could explain it.
    pub is_settled: bool,
}

impl From<Finding> for Suspicion {
    fn from(finding: Finding) -> Self {
        Self { finding, pid: None, is_settled: true }
    }
}

/// Returns the address of the first byte in which two pieces of memory differ, with the bytes expected from there on.
pub fn difference(address: u64, expected: &[u8], found: &[u8]) -> Option<(u64, Vec<u8>)> {
    const SHOWN: usize = 48;
    let first = expected.iter().zip(found).position(|(expected, found)| expected != found)?;
    Some((address + first as u64, expected[first..].iter().take(SHOWN).copied().collect()))
}
