//! One address space: the tasks in it, and what each scanner knows of it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cordon_tracee::{DirtyPages, Error, Memory, Result, Tid, take_deferred};

use crate::subject::{Marks, Occasion};
use crate::{Finding, Incident, Scanner, Subject, now};

/// How often a suspicion is looked at again before the program is halted for it. Most are torn reads, and pass.
const RECHECKS: usize = 4;

/// A finding, and whose it is.
pub type Charge = (&'static str, Finding);

pub struct Space {
    /// Inside the box.
    pub pid: u32,
    pub program: PathBuf,
    /// While the space is locked, none of these can finish ending.
    pub tasks: BTreeMap<Tid, Task>,
    /// When its last clean audit began.
    pub clean_at: u64,
    /// Whether it is as its last audit saw it, having been halted or on its way out since.
    pub is_settled: bool,
    /// Its latest audit found no task through which to read it.
    pub is_out_of_reach: bool,
    /// Its latest audit that ran to the end had a finding.
    pub is_suspected: bool,
    pub notes: Vec<String>,
    scanners: Vec<(Box<dyn Scanner>, Marks)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Task {
    /// Inside the box.
    pub id: u32,
    pub pid: u32,
    /// At any moment it may be in another address space.
    pub is_in_exec: bool,
}

impl Space {
    pub fn new(pid: u32, program: PathBuf, scanners: Vec<Box<dyn Scanner>>, dirty: &DirtyPages) -> Self {
        let scanners = scanners.into_iter().map(|scanner| (scanner, Marks::new(dirty.another()))).collect();
        Self {
            pid,
            program,
            tasks: BTreeMap::new(),
            clean_at: now(),
            is_settled: false,
            is_out_of_reach: false,
            is_suspected: false,
            notes: Vec::new(),
            scanners,
        }
    }

    pub fn forked(&self, pid: u32, dirty: &DirtyPages) -> Self {
        let scanners = self.scanners.iter().map(|(scanner, _)| scanner.clone()).collect();
        Self { clean_at: self.clean_at, ..Self::new(pid, self.program.clone(), scanners, dirty) }
    }

    /// The tasks through which its memory can be read.
    pub fn readers(&self) -> impl Iterator<Item = Tid> {
        self.tasks.iter().filter(|(_, task)| !task.is_in_exec).map(|(tid, _)| *tid)
    }

    /// Returns a finding that has outlasted its rechecks. There is none if all its tasks have gone.
    pub fn audit(&mut self, occasion: Occasion) -> Result<Option<Charge>> {
        let began = now();
        self.is_out_of_reach = false;
        for tid in Vec::from_iter(self.readers()) {
            let outcome = self.audit_through(&Memory::of(tid), occasion);
            take_deferred()?;
            let charge = match outcome {
                Err(Error::Gone) => continue,
                other => other?,
            };
            self.is_suspected = charge.is_some();
            if charge.is_none() && occasion != Occasion::Recheck {
                self.clean_at = began;
            }
            return Ok(charge);
        }
        self.is_out_of_reach = true;
        Ok(None)
    }

    fn audit_through(&mut self, memory: &Memory, first: Occasion) -> Result<Option<Charge>> {
        let mut charge = None;
        for (scanner, marks) in &mut self.scanners {
            let mut found = None;
            for occasion in [first].into_iter().chain([Occasion::Recheck; RECHECKS]) {
                marks.begin_audit(occasion);
                let findings = scanner.audit(&mut Subject { memory, occasion, notes: &mut self.notes, marks })?;
                marks.end_audit(findings.iter().map(|finding| finding.pages.clone()).collect());
                found = findings.into_iter().min_by_key(|finding| !finding.pages.is_empty());
                match found {
                    Some(certain) if certain.pages.is_empty() => return Ok(Some((scanner.name(), certain))),
                    Some(_) => {}
                    None => break,
                }
            }
            charge = charge.or(found.map(|finding| (scanner.name(), finding)));
        }
        if charge.is_none() {
            // Memory that has gone has no written pages either, and so looks clean.
            memory.gather(std::slice::from_ref(&(0..1)), &mut [0])?;
        }
        Ok(charge)
    }

    pub fn witness(&mut self, tid: Tid, incident: Incident) -> Result<Option<Charge>> {
        let (memory, occasion) = (&Memory::of(tid), Occasion::Incident);
        for (scanner, marks) in &mut self.scanners {
            let subject = &mut Subject { memory, occasion, notes: &mut self.notes, marks };
            if let Some(finding) = scanner.witness(subject, incident)? {
                return Ok(Some((scanner.name(), finding)));
            }
        }
        Ok(None)
    }
}
