//! The alarm that variants raise when they diverge.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cordon_alarm::{Alarm, Argument, Difference, Variant};
use cordon_guard::{GuardHooks, Suspect};
use cordon_lockstep::Divergence;

/// `raised_at` is in microseconds since the run began.
pub fn raise(found: &Divergence, raised_at: u64, hooks: &dyn GuardHooks) {
    let (pid, task, leader) = (found.pid, found.task, found.variants[0].thread.as_ref().map(|thread| thread.tid));
    let suspects = Vec::from_iter(found.variants.iter().enumerate().map(|(index, variant)| {
        let (program, auxiliary_vector) =
            (Path::new(OsStr::from_bytes(&variant.program)), variant.auxiliary_vector.as_deref());
        let (thread, leader) = variant.thread.as_ref().zip(leader)?;
        Some(Suspect { number: index + 1, thread, leader, pid, task, program, auxiliary_vector })
    }));
    let variants = found.variants.iter().zip(&suspects).enumerate().map(|(index, (variant, suspect))| Variant {
        program: String::from_utf8_lossy(&variant.program).into(),
        did: variant.activity.clone(),
        call: variant.call.map(Into::into),
        arguments: variant
            .arguments
            .iter()
            .map(|(name, value)| Argument { name: (*name).into(), value: value.clone() })
            .collect(),
        bytes: variant.bytes.clone(),
        stack: suspect.as_ref().map(Suspect::stack).unwrap_or_default(),
        is_odd_one: found.odd_one == Some(index),
    });
    let variants = Vec::from_iter(variants);
    let difference = found.difference.map(|it| Difference {
        argument: it.argument.into(),
        offset: it.offset as u64,
        bytes_from: it.shown_from as u64,
        is_address: it.is_address,
    });
    let program = variants[0].program.clone();
    let mut alarm = Alarm { pid, program, raised_at, variants, difference, ..Alarm::now("lockstep", &found.summary) };

    match hooks.begin_alarm(&alarm) {
        Ok(directory) => keep_evidence(&suspects, &mut alarm, &directory),
        Err(error) => alarm.missing.push(format!("cores and programs: {error}")),
    }
    hooks.respond(alarm);
}

fn keep_evidence(suspects: &[Option<Suspect>], alarm: &mut Alarm, directory: &Path) {
    for (index, suspect) in suspects.iter().enumerate() {
        let Some(suspect) = suspect else {
            alarm.missing.push(format!("the core of variant {}: its process had ended", index + 1));
            continue;
        };
        if index == 0 {
            suspect.keep_program(alarm, directory, "program");
        } else if alarm.variants[index].program != alarm.program {
            suspect.keep_program(alarm, directory, &format!("program-{}", suspect.number));
        }
        suspect.keep_core(alarm, directory);
    }
}
