//! Finding, in a replay, the instruction that did what an alarm is about.
//!
//! A watchpoint would miss a write through another mapping of the same page, and cannot say "no longer on the list". So
//! the scanners themselves judge the replay's RAM, at ever closer points between the last clean audit and the alarm.

use std::io;
use std::ops::Range;
use std::path::Path;

use cordon_abi::heap::LIBRARY;
use cordon_alarm::{Alarm, Culprit};
use cordon_guard::Trigger;
use cordon_introspect::{Kernel, Ram, View};
use cordon_log::schema::machine::Position;
use cordon_machine::{Limits, Qemu, Script};
use cordon_symbols::{Frame, instruction_text};
use cordon_tracee::Register::{Rbp, Rip, Rsp};
use cordon_tracee::Registers;

use crate::checks::{CHECKS, CheckKind, Rules, Suspicion};
use crate::seekable_replay::SeekableReplay;
use crate::{evidence, names};

/// The most points that one pass looks at. Another pass means replaying a segment again.
const POINTS: u64 = 1024;
const KERNEL_SPACE: u64 = 1 << 63;

/// Whether there is an instruction to find, and no search has yet found it.
pub fn is_wanted(alarm: &Alarm) -> bool {
    alarm.culprit.is_none() && search_plan(alarm).is_some()
}

/// Returns the check to run, the last clean audit, and the alarm's segment. A forbidden program needs no search.
fn search_plan(alarm: &Alarm) -> Option<(&'static CheckKind, Position, usize)> {
    let facts = alarm.machine.as_ref()?;
    let kind = CHECKS.iter().find(|kind| facts.check.as_deref() == Some(kind.name) && kind.scanner != "program")?;
    Some((kind, facts.clean?, facts.segment?))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Intact,
    Unsettled,
    Harmed,
}

/// Adds the culprit to the alarm. Dumps go to `directory`.
pub fn find(alarm: &mut Alarm, qemu: &Qemu, script: &Script, limits: Limits, directory: &Path) -> io::Result<()> {
    let Some((kind, clean, last)) = search_plan(alarm) else { return Ok(()) };
    let (mut replay, end) = SeekableReplay::open(qemu, script, limits, clean, last)?;
    let kernel = Kernel::find(replay.ram()).map_err(io::Error::other)?;
    let keep_dump = |alarm: &mut Alarm, name, ram: &dyn Ram| {
        evidence::keep_dump(alarm, directory, name, &View::new(&kernel, ram), ram)
    };
    keep_dump(alarm, evidence::BEFORE, replay.ram());

    let mut window = clean.instructions..end;
    let registers = loop {
        replay.seek(window.start)?;
        let mut check = (kind.start)(&View::new(&kernel, replay.ram()), &Rules::default()).map_err(io::Error::other)?;
        let (is_last, mut registers) = (window.end.saturating_sub(window.start) <= POINTS, None);
        let narrower = narrow(window, |position| {
            registers = is_last.then(|| replay.registers()).transpose()?;
            replay.seek(position)?;
            let found = kind.run(&mut *check, &View::new(&kernel, replay.ram()), Trigger::Output).into_iter();
            let state = |it: Suspicion| if it.is_settled || is_last { State::Harmed } else { State::Unsettled };
            Ok(found.filter(|it| is_about(alarm, it)).map(state).max().unwrap_or(State::Intact))
        })?;
        window = narrower.ok_or_else(|| io::Error::other("the replay does not show what the alarm is about"))?;
        if let Some(registers) = registers {
            break registers;
        }
    };
    describe(&View::new(&kernel, replay.ram()), &registers, alarm);
    let before = Position { instructions: window.start, ..replay.position() };
    if let Some(facts) = &mut alarm.machine {
        facts.culprit = Some(before);
    }
    if let Some(culprit) = &mut alarm.culprit {
        culprit.event = Some(script.event_at(replay.position()));
    }
    keep_dump(alarm, evidence::AT, replay.ram());
    Ok(())
}

/// Returns the window from the last intact point before the harm to the next point. It looks no further than the harm.
fn narrow(window: Range<u64>, mut state_at: impl FnMut(u64) -> io::Result<State>) -> io::Result<Option<Range<u64>>> {
    let step = step(window.end.saturating_sub(window.start));
    let (mut position, mut intact, mut suspect) = (window.start, window.start, None);
    while position < window.end {
        position = window.end.min(position.saturating_add(step));
        let state = state_at(position)?;
        if state == State::Intact {
            intact = position;
            suspect = None;
        } else {
            suspect.get_or_insert(position);
        }
        if state == State::Harmed {
            break;
        }
    }
    Ok(suspect.map(|suspect| intact..suspect))
}

/// How far apart a pass's points are, so that the fewest passes share the work evenly.
fn step(length: u64) -> u64 {
    let passes = length.saturating_sub(1).checked_ilog(POINTS).unwrap_or(0) + 1;
    let points = (1..=POINTS).find(|points| points.saturating_pow(passes) >= length).unwrap_or(POINTS);
    length.div_ceil(points)
}

/// Returns whether a suspicion is what `alarm` was raised for. A summary may name things that change, so it is compared
/// only where there is nothing better.
fn is_about(alarm: &Alarm, Suspicion { finding, pid, .. }: &Suspicion) -> bool {
    match &alarm.damage {
        // A heap's damage may have been done before a fork, to the parent.
        Some(damage) => finding.damage.as_ref().is_some_and(|(address, _)| *address == damage.address),
        None if alarm.pid != 0 => *pid == Some(alarm.pid),
        None => finding.summary == alarm.summary,
    }
}

/// Adds the culprit instruction to `alarm`. `registers` are from just before it ran.
fn describe(view: &View, registers: &Registers, alarm: &mut Alarm) {
    let address = registers[Rip];
    let thread = view.threads().unwrap_or_default().into_iter().find(|thread| thread.is_on_cpu() == Ok(true));
    let memory = thread.and_then(|thread| thread.memory().ok());
    let mut code = [0; 15];
    let length = memory.as_ref().unwrap_or(&view.space).read_some(address, &mut code);
    let mut instruction = instruction_text(&code[..length], address).unwrap_or_default();

    let (mut stack, mut in_program) = (Vec::new(), Some(registers.0));
    if address >= KERNEL_SPACE {
        stack = names::kernel_stack(view, address, registers[Rsp], registers[Rbp]);
        let saved = thread.and_then(|thread| thread.user_registers().ok()?);
        in_program = saved.map(|saved| std::array::from_fn(|index| saved.get(index).copied().unwrap_or(0)));
    }
    if let (Some(thread), Some(memory), Some(registers)) = (thread, &memory, in_program) {
        stack.extend(names::of_process(thread).stack(&registers, &|address, into| memory.read_some(address, into)));
    }
    // A bad free is traced to where the allocator noted it, but it is the caller that is at fault.
    let inner = stack.iter().take_while(|frame: &&Frame| frame.module == LIBRARY).count();
    if (1..stack.len()).contains(&inner) {
        stack.drain(..inner);
        instruction = "call (to the allocator)".into();
    }
    alarm.culprit = Some(Culprit { address, instruction, stack, ..Culprit::default() });
    if let Some((facts, thread)) = alarm.machine.as_mut().zip(thread) {
        facts.culprit_pid = thread.pid().ok();
        facts.culprit_program = evidence::program(thread).or_else(|| thread.name().ok());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(mut window: Range<u64>, state_at: impl Fn(u64) -> State) -> Option<u64> {
        while window.end - window.start > 1 {
            window = narrow(window, |position| Ok(state_at(position))).unwrap()?;
        }
        Some(window.end)
    }

    #[test]
    fn the_search_ends_at_the_first_harm_wherever_that_is() {
        for harm in [1001, 1002, 5_000_003, 900_000_000] {
            let state_at = |position| if position < harm { State::Intact } else { State::Harmed };
            assert_eq!(search(1000..900_000_000, state_at), Some(harm));
        }
        assert_eq!(search(0..5000, |_| State::Intact), None);
    }

    #[test]
    fn a_change_that_the_kernel_finishes_is_passed_over_and_one_that_ends_in_harm_is_not() {
        let state_at = |position| match position {
            10_000..20_000 | 70_001..90_000 => State::Unsettled,
            90_000.. => State::Harmed,
            _ => State::Intact,
        };
        assert_eq!(search(0..1_000_000, state_at), Some(70_001));
    }
}
