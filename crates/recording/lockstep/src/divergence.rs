//! Explaining a divergence to the user.

use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use cordon_abi::{Role, row};
use cordon_monitor::Result;
use cordon_monitor::layout::Layout;
use cordon_record::lockstep::TaskIds;
use cordon_tracee::{Halted, if_alive, procfs};

use crate::activity::Activity;
use crate::band::is_mapped;
use crate::follower::process::Follower;
use crate::request::Request;

/// How many bytes are shown before the first that differs, and in all.
const CONTEXT: usize = 16;
const SHOWN: usize = 64;
const LONGEST_TEXT: usize = 256;

/// How the variants have diverged. Every one is halted, and stays so for as long as this is looked at.
#[derive(Debug)]
pub struct Divergence {
    /// One sentence, which quotes none of the program's data.
    pub summary: String,
    /// The ids, inside the box, of the process and the thread.
    pub pid: u32,
    pub task: u32,
    /// The leader comes first.
    pub variants: Vec<Variant>,
    /// Of three or more, the only one that differs.
    pub odd_one: Option<usize>,
    pub difference: Option<Difference>,
}

#[derive(Debug)]
pub struct Variant {
    /// This is `None` if it has gone.
    pub thread: Option<Halted>,
    pub program: Vec<u8>,
    /// This is given for a follower, since /proc does not have it.
    pub auxiliary_vector: Option<Vec<u8>>,
    /// What it was doing, as in "called write".
    pub activity: String,
    pub call: Option<&'static str>,
    /// The name and the value of each of that syscall's arguments.
    pub arguments: Vec<(&'static str, String)>,
    /// Its version of the bytes that differ.
    pub bytes: Vec<u8>,
}

/// Where the variants' requests for the same call differ.
#[derive(Clone, Copy, Debug)]
pub struct Difference {
    pub argument: &'static str,
    /// In what the argument points to: the first byte that differs, and the first of each [`Variant::bytes`].
    pub offset: usize,
    pub shown_from: usize,
    /// The leader has one of its own addresses there.
    pub is_address: bool,
}

pub struct HaltedLeader<'a> {
    pub task: TaskIds,
    /// This is `None` if the kernel keeps the task waiting, or it has gone.
    pub thread: Option<Halted>,
    pub layout: &'a Layout,
}

/// Explains what each variant was doing, the leader first. The followers must be halted.
pub fn explain(
    activities: &[Activity],
    leader: HaltedLeader,
    followers: &mut [Follower],
    window: Duration,
) -> Result<Divergence> {
    let program = match if_alive(procfs::link(leader.task.tid, "exe"))? {
        Some(Some(path)) => path.into_os_string().into_vec(),
        _ => Vec::new(),
    };
    let found = first_difference(activities);
    let variant = |activity: &Activity, thread, program, auxiliary_vector| Variant {
        thread,
        program,
        auxiliary_vector,
        activity: describe(activity),
        call: activity.request().and_then(|request| row(request.number)).map(|row| row.name),
        arguments: activity.request().map(arguments).unwrap_or_default(),
        bytes: activity.request().zip(found).map_or(Vec::new(), |(request, (index, offset))| {
            request.arguments[index].content.iter().skip(offset.saturating_sub(CONTEXT)).take(SHOWN).copied().collect()
        }),
    };
    let mut variants = vec![variant(&activities[0], leader.thread, program, None)];
    for (follower, activity) in followers.iter_mut().zip(&activities[1..]) {
        let (task, _) = follower.task()?;
        let thread = Halted { tid: task.tid(), registers: task.registers, extended: task.extended()? };
        let image = &follower.image;
        variants.push(variant(activity, Some(thread), image.program.to_vec(), Some(image.auxiliary_vector.to_vec())));
    }
    let difference = activities[0].request().zip(found).map(|(request, (index, offset))| Difference {
        argument: row(request.number).and_then(|row| row.params.get(index)).unwrap_or(&"argument"),
        offset,
        shown_from: offset.saturating_sub(CONTEXT),
        is_address: numbers_at(request, index, offset).any(|number| is_mapped(number, leader.layout)),
    });
    let summary = summary(activities, &variants, difference, window);
    Ok(Divergence {
        summary,
        pid: leader.task.inner_pid,
        task: leader.task.inner_tid,
        variants,
        odd_one: odd_one(activities),
        difference,
    })
}

fn describe(activity: &Activity) -> String {
    match activity {
        Activity::Syscall(request) | Activity::ReadAhead(request) => {
            let name = row(request.number).map_or(format!("system call {}", request.number), |row| row.name.into());
            format!("called {name}{}", if matches!(activity, Activity::ReadAhead(_)) { " and went on" } else { "" })
        }
        Activity::Instruction(name) => format!("ran {name}"),
        Activity::Fault(signal) => {
            let name = match signal.number() {
                libc::SIGSEGV => "SIGSEGV",
                libc::SIGBUS => "SIGBUS",
                libc::SIGFPE => "SIGFPE",
                libc::SIGILL => "SIGILL",
                _ => "SIGTRAP",
            };
            format!("faulted with {name}")
        }
        Activity::Computing => "kept computing".into(),
        Activity::Agreed(reason) => reason.unwrap_or("went on").into(),
    }
}

fn summary(activities: &[Activity], variants: &[Variant], difference: Option<Difference>, window: Duration) -> String {
    let is_late = |activity: &Activity| matches!(activity, Activity::Computing);
    if let Some((late, other)) =
        activities.iter().position(is_late).zip(activities.iter().position(|activity| !is_late(activity)))
    {
        return format!(
            "variant {} is non-complying: it did not reach a call within the window of {window:?} after variant {} {}",
            late + 1,
            other + 1,
            variants[other].activity
        );
    }
    if let Some((call, Difference { argument, .. })) = variants[0].call.zip(difference) {
        return format!("the variants disagree on the argument \"{argument}\" of {call}");
    }
    let each =
        variants.iter().enumerate().map(|(index, variant)| format!("variant {} {}", index + 1, variant.activity));
    format!("the variants went different ways: {}", Vec::from_iter(each).join(", "))
}

fn odd_one(activities: &[Activity]) -> Option<usize> {
    let others = |odd: usize| {
        activities.iter().enumerate().filter(move |(index, _)| *index != odd).map(|(_, activity)| activity)
    };
    (0..activities.len())
        .find(|odd| activities.len() > 2 && others(*odd).zip(others(*odd).skip(1)).all(|(a, b)| a.agrees(b)))
}

/// If all ask for the same call: an argument that differs, and the first offset at which its content does.
fn first_difference(activities: &[Activity]) -> Option<(usize, usize)> {
    let requests = activities.iter().map(Activity::request).collect::<Option<Vec<_>>>()?;
    let leader = requests.first().filter(|leader| requests.iter().all(|it| it.number == leader.number))?;
    let index = requests.iter().flat_map(|request| leader.differences(request)).min()?;
    let alike = |request: &&Request| {
        let [leaders, own] = [leader, request].map(|it| &it.arguments[index].content);
        leaders.iter().zip(own).take_while(|(leaders, own)| leaders == own).count()
    };
    Some((index, requests.iter().map(alike).min()?))
}

fn arguments(request: &Request) -> Vec<(&'static str, String)> {
    let names = row(request.number).map_or(&[][..], |row| row.params);
    let value = |index: usize| {
        let (arg, content) = (request.args[index], &request.arguments[index].content);
        match request.shape.roles[index] {
            Role::Path | Role::Text | Role::Texts if arg != 0 => {
                format!("\"{}\"", content[..content.len().min(LONGEST_TEXT)].escape_ascii())
            }
            Role::Value | Role::Source | Role::Sink | Role::Millis => (arg as i32).to_string(),
            Role::Long | Role::Offset => (arg as i64).to_string(),
            _ => format!("{arg:#x}"),
        }
    };
    names.iter().enumerate().map(|(index, name)| (*name, value(index))).collect()
}

/// The numbers that a byte of an argument could be part of: in binary, in hexadecimal or in decimal.
fn numbers_at(request: &Request, index: usize, offset: usize) -> impl Iterator<Item = u64> {
    let content = &request.arguments[index].content;
    let words = content[offset.saturating_sub(7)..].windows(8).take(8);
    let words = words.filter_map(|word| word.first_chunk()).map(|word| u64::from_le_bytes(*word));
    let spelt = [16, 10].into_iter().filter_map(move |radix| {
        let is_digit = |byte: &&u8| char::from(**byte).is_digit(radix);
        let start = offset - content[..offset].iter().rev().take_while(is_digit).count();
        let digits = content[start..].iter().take_while(is_digit).map(|byte| char::from(*byte));
        u64::from_str_radix(&String::from_iter(digits), radix).ok()
    });
    words.chain(spelt).chain([request.arguments[index].value])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_majority_makes_an_odd_one() {
        let odd = |names: &[&'static str]| odd_one(&Vec::from_iter(names.iter().copied().map(Activity::Instruction)));
        assert_eq!(odd(&["rdtsc", "rdrand"]), None);
        assert_eq!(odd(&["rdtsc", "rdrand", "rdtsc"]), Some(1));
        assert_eq!(odd(&["rdrand", "rdtsc", "rdtsc"]), Some(0));
        assert_eq!(odd(&["rdtsc", "rdrand", "rdseed"]), None);
    }
}
