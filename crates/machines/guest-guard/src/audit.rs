//! One audit: from suspicion to alarm, and back to the last clean audit.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_alarm::MachineFacts;
use cordon_guard::evidence::Inventory;
use cordon_guard::{GuardHooks, MOST_NOTES, Occasion};
use cordon_introspect::{Kernel, RamFile};
use cordon_log::schema::machine::Position;
use cordon_machine::{Controls, Paused};

use crate::checks::{Check, KINDS, Rules, Suspicion};
use crate::evidence;

/// How long a running kernel may stay in the middle of a change, and how soon it is first looked at again.
const PATIENCE: Duration = Duration::from_secs(5);
const RESPITE: Duration = Duration::from_millis(1);
const BETWEEN_INVENTORIES: Duration = Duration::from_secs(1);

pub enum Verdict {
    Clean,
    /// The guest is halted.
    Harmed(Box<Charge>),
    /// The machine ended in the middle of something that may have been harm.
    Unknown,
}

pub struct Charge {
    pub scanner: &'static str,
    /// The name of the check, unless output was at fault.
    pub check: Option<&'static str>,
    pub suspicion: Suspicion,
}

pub struct Auditor {
    machine: Controls,
    ram: RamFile,
    kernel: Kernel,
    /// One of each of the [`KINDS`].
    checks: Vec<Box<dyn Check>>,
    hooks: Arc<dyn GuardHooks>,
    began: Instant,
    /// When the last clean audit began, and where a recorded guest was then.
    clean: (Instant, Option<Position>),
    inventory: (Instant, Option<Inventory>),
    noted: HashSet<String>,
    halted: Option<Paused>,
}

impl Auditor {
    /// Takes the guest's kernel, as it is now, for the standard of what it should be.
    pub fn new(machine: Controls, rules: &Rules, hooks: Arc<dyn GuardHooks>) -> io::Result<Self> {
        let (began, position, ram) = (Instant::now(), machine.position(), RamFile::open(machine.ram())?);
        let kernel = Kernel::find(&ram).map_err(io::Error::other)?;
        let (view, _halted) = (kernel.view(&ram), machine.pause());
        let checks =
            KINDS.iter().map(|kind| (kind.start)(&view, rules)).collect::<Result<_, _>>().map_err(io::Error::other)?;
        let (clean, inventory) = ((began, position), (began, Some(evidence::inventory(&view))));
        let noted = HashSet::new();
        Ok(Self { machine, ram, kernel, checks, hooks, began, clean, inventory, noted, halted: None })
    }

    pub fn audit(&mut self, occasion: Occasion) -> Verdict {
        let now = (Instant::now(), self.machine.position());
        let is_due = occasion == Occasion::Epoch && self.inventory.0.elapsed() >= BETWEEN_INVENTORIES;
        let inventory = is_due.then(|| evidence::inventory(&self.kernel.view(&self.ram)));
        for index in 0..self.checks.len() {
            match self.examine(index, occasion) {
                Verdict::Clean => {}
                other => return other,
            }
        }
        self.clean = now;
        if is_due {
            self.inventory = (now.0, inventory);
        }
        Verdict::Clean
    }

    fn examine(&mut self, index: usize, occasion: Occasion) -> Verdict {
        // Most of what is seen in a running guest is gone a moment later.
        if self.look(index, occasion).is_empty() || self.look(index, Occasion::Recheck).is_empty() {
            return Verdict::Clean;
        }
        let mut waited = Duration::ZERO;
        loop {
            self.halt();
            match self.look(index, Occasion::Recheck).into_iter().min_by_key(|suspicion| !suspicion.is_settled) {
                Some(it) if it.is_settled || waited > PATIENCE => {
                    let (scanner, check) = (KINDS[index].scanner, Some(KINDS[index].name));
                    return Verdict::Harmed(Box::new(Charge { scanner, check, suspicion: it }));
                }
                Some(_) if self.machine.has_ended() => return Verdict::Unknown,
                Some(_) => self.halted = None,
                None => {
                    self.halted = None;
                    return Verdict::Clean;
                }
            }
            let respite = RESPITE + waited / 8;
            std::thread::sleep(respite);
            // Only time in which the guest could run counts.
            if !self.machine.is_paused() {
                waited += respite;
            }
        }
    }

    fn look(&mut self, index: usize, occasion: Occasion) -> Vec<Suspicion> {
        let (view, check) = (self.kernel.view(&self.ram), &mut self.checks[index]);
        let found = KINDS[index].run(&mut **check, &view, occasion);
        for note in check.notes() {
            if self.noted.len() < MOST_NOTES && self.noted.insert(note.clone()) {
                self.hooks.note(&note);
            }
        }
        found
    }

    fn halt(&mut self) {
        self.halted.get_or_insert_with(|| self.machine.pause());
    }

    /// The guest stays halted afterwards.
    pub fn raise(&mut self, charge: &Charge) {
        self.halt();
        let view = self.kernel.view(&self.ram);
        let mut alarm = evidence::alarm(&view, charge.scanner, &charge.suspicion);
        let since_start = |instant: Instant| (instant - self.began).as_micros() as u64;
        (alarm.raised_at, alarm.clean_at) = (since_start(Instant::now()), since_start(self.clean.0));
        let segment = self.machine.position().map(|position| position.segment);
        let check = charge.check.map(Into::into);
        alarm.machine = Some(MachineFacts { check, clean: self.clean.1, segment, ..evidence::facts(&view) });
        let folder = self.hooks.begin_alarm(&alarm);
        alarm.processes = evidence::inventory(&view).since(self.inventory.1.take());
        match folder {
            Ok(folder) => evidence::keep_dump(&mut alarm, &folder, evidence::AFTER, &view, &self.ram),
            Err(error) => alarm.missing.push(format!("{}: {error}", evidence::AFTER)),
        }
        self.hooks.respond(alarm);
    }

    /// Lets the guest go on from the last clean audit. The standard of what its kernel should be stays the same.
    pub fn roll_back(&mut self) -> cordon_base::Result<()> {
        self.machine.roll_back(self.clean.1.unwrap_or_default())?;
        self.checks.iter_mut().for_each(|check| check.forget());
        self.halted = None;
        Ok(())
    }

    pub fn machine(&self) -> &Controls {
        &self.machine
    }
}
