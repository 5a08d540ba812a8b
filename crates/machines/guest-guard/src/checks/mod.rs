//! A machine's scanners. Each decides from a view of the RAM alone, so they serve a live guest and a replay alike.

mod heaps;
mod modules;
mod patches;
mod processes;
mod programs;
mod tables;
mod text;

use cordon_guard::scanners::Forbidden;
use cordon_guard::{Finding, Occasion};
use cordon_introspect::{Result, View};

#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// None may be a hash.
    pub forbidden: Vec<Forbidden>,
    /// Patterns of the names of modules that may be loaded.
    pub allowed_modules: Vec<String>,
}

pub struct Kind {
    pub name: &'static str,
    /// That of its alarms.
    pub scanner: &'static str,
    /// What it reads, for when that cannot be read.
    subject: &'static str,
    /// Takes the guest as it is for the standard of what it should be.
    pub start: fn(&View, &Rules) -> Result<Box<dyn Check>>,
}

/// What a module has done says more than that it is there, so the check for that comes last.
pub const KINDS: [Kind; 6] = [
    Kind { name: "tables", scanner: "kernel", subject: "the kernel's tables", start: tables::start },
    Kind { name: "code", scanner: "kernel", subject: "the kernel's code", start: text::start },
    Kind { name: "tasks", scanner: "kernel", subject: "the kernel's lists of tasks", start: processes::start },
    Kind { name: "programs", scanner: "program", subject: "the names of the guest's programs", start: programs::start },
    Kind { name: "heaps", scanner: "heap", subject: "the memory of the guest's programs", start: heaps::start },
    Kind { name: "modules", scanner: "kernel", subject: "the kernel's lists of modules", start: modules::start },
];

pub trait Check: Send {
    /// In a recheck, it may leave out what passed when it last looked.
    fn audit(&mut self, view: &View, occasion: Occasion) -> Result<Vec<Suspicion>>;

    /// The guest has been taken back in time.
    fn forget(&mut self) {}

    /// Things to tell the user, which are no alarm.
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

impl Kind {
    /// A kernel whose structures cannot be read is either changing them, or has been tampered with.
    pub fn run(&self, check: &mut dyn Check, view: &View, occasion: Occasion) -> Vec<Suspicion> {
        check.audit(view, occasion).unwrap_or_else(|error| {
            let finding = Finding::new(format!("{} cannot be read: {error}", self.subject));
            vec![Suspicion { is_settled: false, ..finding.into() }]
        })
    }
}

/// The damage that begins at the first byte in which two pieces of memory differ.
fn difference(address: u64, right: &[u8], found: &[u8]) -> Option<(u64, Vec<u8>)> {
    const SHOWN: usize = 48;
    let first = right.iter().zip(found).position(|(right, found)| right != found)?;
    Some((address + first as u64, right[first..].iter().take(SHOWN).copied().collect()))
}
