//! A live guest under audit: running the checks, confirming what they find, raising an alarm and rolling back.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_alarm::MachineFacts;
use cordon_guard::evidence::Inventory;
use cordon_guard::{AuditGate, Trigger};
use cordon_introspect::{Kernel, RamFile, View};
use cordon_log::schema::machine::Position;
use cordon_machine::{Controls, Paused};

use crate::checks::{CHECKS, Check, Rules, Suspicion};
use crate::evidence;

/// How long a running kernel may stay in the middle of a change before that counts as harm.
const TIMEOUT: Duration = Duration::from_secs(5);
/// How long the guest first runs before it is looked at again.
const PAUSE: Duration = Duration::from_millis(1);
const BETWEEN_INVENTORIES: Duration = Duration::from_secs(1);

pub enum Verdict {
    Clean,
    /// The guest has been left halted.
    Harmed(Box<Harm>),
    /// The machine ended in the middle of something that may have been harm.
    Unknown,
}

pub struct Harm {
    pub scanner: &'static str,
    /// The name of the check, unless output was at fault.
    pub check: Option<&'static str>,
    pub suspicion: Suspicion,
}

pub struct Guest {
    machine: Controls,
    ram: RamFile,
    kernel: Kernel,
    /// There is one for each of [`CHECKS`], in the same order.
    checks: Vec<Box<dyn Check>>,
    gate: Arc<AuditGate>,
    began: Instant,
    /// When the last clean audit began, and where a recorded guest was then.
    clean_at: Instant,
    clean_position: Option<Position>,
    /// What the guest had open at a clean audit, and when that was.
    inventory: Option<Inventory>,
    inventory_at: Instant,
    halted: Option<Paused>,
}

impl Guest {
    /// Takes the guest's kernel, as it is now, as the baseline for later audits.
    pub fn new(machine: Controls, rules: &Rules, gate: Arc<AuditGate>) -> io::Result<Self> {
        let began = Instant::now();
        let position = machine.position();
        let ram = RamFile::open(machine.ram())?;
        let kernel = Kernel::find(&ram).map_err(io::Error::other)?;
        let (view, _halted) = (View::new(&kernel, &ram), machine.pause());
        let checks =
            CHECKS.iter().map(|kind| (kind.start)(&view, rules)).collect::<Result<_, _>>().map_err(io::Error::other)?;
        let inventory = Some(evidence::inventory(&view));
        Ok(Self {
            machine,
            ram,
            kernel,
            checks,
            gate,
            began,
            clean_at: began,
            clean_position: position,
            inventory,
            inventory_at: began,
            halted: None,
        })
    }

    pub fn audit(&mut self, trigger: Trigger) -> Verdict {
        let began = Instant::now();
        let position = self.machine.position();
        let is_due = trigger == Trigger::Epoch && self.inventory_at.elapsed() >= BETWEEN_INVENTORIES;
        let inventory = is_due.then(|| evidence::inventory(&View::new(&self.kernel, &self.ram)));
        for index in 0..self.checks.len() {
            match self.examine(index, trigger) {
                Verdict::Clean => {}
                other => return other,
            }
        }
        self.clean_at = began;
        self.clean_position = position;
        if is_due {
            self.inventory = inventory;
            self.inventory_at = began;
        }
        Verdict::Clean
    }

    fn examine(&mut self, index: usize, trigger: Trigger) -> Verdict {
        // Most of what is seen in a running guest is gone a moment later.
        if self.look(index, trigger).is_empty() || self.look(index, Trigger::Recheck).is_empty() {
            return Verdict::Clean;
        }
        let mut waited = Duration::ZERO;
        loop {
            self.halt();
            match self.look(index, Trigger::Recheck).into_iter().min_by_key(|suspicion| !suspicion.is_settled) {
                Some(it) if it.is_settled || waited > TIMEOUT => {
                    let (scanner, check) = (CHECKS[index].scanner, Some(CHECKS[index].name));
                    return Verdict::Harmed(Box::new(Harm { scanner, check, suspicion: it }));
                }
                Some(_) if self.machine.has_ended() => return Verdict::Unknown,
                Some(_) => self.halted = None,
                None => {
                    self.halted = None;
                    return Verdict::Clean;
                }
            }
            let pause = PAUSE + waited / 8;
            std::thread::sleep(pause);
            // Only time in which the guest could run counts.
            if !self.machine.is_paused() {
                waited += pause;
            }
        }
    }

    fn look(&mut self, index: usize, trigger: Trigger) -> Vec<Suspicion> {
        let (view, check) = (View::new(&self.kernel, &self.ram), &mut self.checks[index]);
        let found = CHECKS[index].run(&mut **check, &view, trigger);
        self.gate.note_once(check.notes());
        found
    }

    fn halt(&mut self) {
        self.halted.get_or_insert_with(|| self.machine.pause());
    }

    /// Halts the guest, gathers evidence and reports to the hooks. The guest stays halted afterwards.
    pub fn raise_alarm(&mut self, harm: &Harm) {
        self.halt();
        let view = View::new(&self.kernel, &self.ram);
        let mut alarm = evidence::alarm(&view, harm.scanner, &harm.suspicion);
        let since_start = |instant: Instant| (instant - self.began).as_micros() as u64;
        alarm.raised_at = since_start(Instant::now());
        alarm.clean_at = since_start(self.clean_at);
        let segment = self.machine.position().map(|position| position.segment);
        let check = harm.check.map(Into::into);
        alarm.machine = Some(MachineFacts { check, clean: self.clean_position, segment, ..evidence::facts(&view) });
        let directory = self.gate.hooks().begin_alarm(&alarm);
        alarm.processes = evidence::inventory(&view).since(self.inventory.take());
        match directory {
            Ok(directory) => evidence::keep_dump(&mut alarm, &directory, evidence::AFTER, &view, &self.ram),
            Err(error) => alarm.missing.push(format!("{}: {error}", evidence::AFTER)),
        }
        self.gate.hooks().respond(alarm);
    }

    /// Lets the guest go on from the last clean audit. The baseline stays the same.
    pub fn roll_back(&mut self) -> cordon_base::Result<()> {
        self.machine.roll_back(self.clean_position.unwrap_or_default())?;
        for check in &mut self.checks {
            check.forget();
        }
        self.halted = None;
        Ok(())
    }

    pub fn machine(&self) -> &Controls {
        &self.machine
    }
}
