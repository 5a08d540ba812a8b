//! Completing an event: giving the task its call's result, and applying the event's actions.

use cordon_abi::{Args, Memory as _, Shape, input_checksum, inputs, row};
use cordon_log::schema::Act;
use cordon_monitor::Result;
use cordon_tracee::Memory;

use super::compare::{Logged, diverged, syscall_name};
use super::environment::Environment;
use super::process::Paused;
use super::resources::Resources;
use crate::error::{damaged, no_process};

/// No call takes more than 2 GiB from a program, and a checksum of all that can be mapped would take days.
const MOST_SENT: u64 = 1 << 32;

/// A task's latest system call.
#[derive(Debug)]
pub struct Syscall {
    pub pid: u32,
    pub number: u32,
    pub args: Args,
    shape: Shape,
}

#[derive(Debug, Default)]
pub struct Completed {
    /// `None` if the event belongs to a stream whose last task has ended.
    pub syscall: Option<Syscall>,
    /// The processes that the event made, each with its stream.
    pub forked: Vec<(u32, Paused)>,
}

/// Completes an event in its stream's process, which must be at the event's point if it has one. An event that begins
/// a stream puts a process in `slot`. The driver decides what it means to `release` a shared object.
///
/// Fails with a divergence if the call sent other data than it did when it was recorded.
pub fn complete(
    slot: &mut Option<Paused>,
    logged: Logged,
    environment: &mut Environment,
    release: &mut dyn FnMut(&mut Resources, u32) -> Result<()>,
) -> Result<Completed> {
    let event = logged.event;
    if let (None, Some(Act::Begin(begin))) = (&slot, event.acts().next()) {
        *slot = Some(environment.spawn(event.stream, event.task, &begin.program)?);
    }
    let resources = &mut environment.resources;
    let Some(paused) = slot.as_mut().filter(|paused| !paused.process.has_ended()) else {
        // An address space lets go of its objects only after its last task has ended.
        for act in event.acts() {
            let Act::Release(object) = act else { return Err(no_process()) };
            release(resources, *object)?;
        }
        return if event.outcome.is_none() { Ok(Completed::default()) } else { Err(no_process()) };
    };

    let thread = paused.switch_to(event.task)?;
    let (number, args) = thread.call.unwrap_or_default();
    let shape = row(number).and_then(|row| row.shape(&args).ok()).unwrap_or(Shape::PLAIN);
    let syscall = Syscall { pid: thread.pid, number, args, shape };
    if let Some(outcome) = event.outcome {
        paused.stopped.registers.return_from(number, outcome.result);
    }
    let mut forked = Vec::new();
    for act in event.acts() {
        match act {
            Act::Release(object) => release(resources, *object)?,
            _ => forked.extend(paused.apply(act, resources)?),
        }
    }
    if let Some(outcome) = event.outcome {
        let memory = &paused.process.memory;
        syscall.check_amount(outcome.result, memory)?;
        if input_checksum(&shape, &args, outcome.result, memory) != outcome.checksum {
            let what = format!("it gave {} other data than it did when recorded", syscall_name(number));
            return Err(diverged(&paused.process, logged, what));
        }
    }
    Ok(Completed { syscall: Some(syscall), forked })
}

impl Syscall {
    /// Fails if the call, with this result, would have sent an impossible amount.
    pub fn check_amount(&self, result: i64, memory: &Memory) -> Result<()> {
        let mut sent = 0u64;
        inputs(&self.shape, &self.args, result, memory, &mut |_, region| sent = sent.saturating_add(region.length));
        if sent > MOST_SENT { Err(damaged("an event sends more than any call can")) } else { Ok(()) }
    }

    /// Shows `visit` the data that the call sent, in pieces, until it fails.
    pub fn read_sent(&self, result: i64, memory: &Memory, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut outcome = Ok(());
        inputs(&self.shape, &self.args, result, memory, &mut |_, region| {
            memory.scan(region, &mut |piece| {
                if outcome.is_ok() {
                    outcome = visit(piece);
                }
                outcome.is_ok()
            });
        });
        outcome
    }
}
