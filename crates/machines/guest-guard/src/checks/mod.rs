//! A machine's scanners. Each decides from a view of the RAM alone, so they serve a live guest and a replay alike.

mod check;
mod heaps;
mod modules;
mod patches;
mod processes;
mod programs;
mod tables;
mod text;

use cordon_guard::{Finding, Trigger};
use cordon_introspect::{Result, View};

pub use self::check::{Check, Rules, Suspicion};

/// One kind of check.
pub struct CheckKind {
    pub name: &'static str,
    /// The scanner that its alarms are said to come from.
    pub scanner: &'static str,
    /// What it reads, in the words of the finding for when that cannot be read.
    subject: &'static str,
    /// Makes the check, with the guest as it now is for its baseline.
    pub start: fn(&View, &Rules) -> Result<Box<dyn Check>>,
}

/// What a module has done says more than that it is there, so the check for that comes last.
pub const CHECKS: [CheckKind; 6] = [
    CheckKind { name: "tables", scanner: "kernel", subject: "the kernel's tables", start: tables::start },
    CheckKind { name: "code", scanner: "kernel", subject: "the kernel's code", start: text::start },
    CheckKind { name: "tasks", scanner: "kernel", subject: "the kernel's lists of tasks", start: processes::start },
    CheckKind {
        name: "programs",
        scanner: "program",
        subject: "the names of the guest's programs",
        start: programs::start,
    },
    CheckKind { name: "heaps", scanner: "heap", subject: "the memory of the guest's programs", start: heaps::start },
    CheckKind { name: "modules", scanner: "kernel", subject: "the kernel's lists of modules", start: modules::start },
];

impl CheckKind {
    /// Runs `check`. A kernel whose structures cannot be read is either changing them or has been tampered with, so an
    /// error becomes a suspicion that is not settled.
    pub fn run(&self, check: &mut dyn Check, view: &View, trigger: Trigger) -> Vec<Suspicion> {
        check.audit(view, trigger).unwrap_or_else(|error| {
            let finding = Finding::new(format!("{} cannot be read: {error}", self.subject));
            vec![Suspicion { is_settled: false, ..finding.into() }]
        })
    }
}
