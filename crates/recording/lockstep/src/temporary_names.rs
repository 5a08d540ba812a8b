//! Names of temporary files that a program makes from its addresses. The file gets the leader's name.
//!
//! A name that is drawn by chance, as `mkstemp` draws it, shows no address. One that spells an address is let pass only
//! for a file that the process creates afresh, and removes or renames before it ends.

use std::collections::HashMap;
use std::ops::Range;

use cordon_abi::lockstep::open_flags;
use cordon_abi::{Args, Role, failed, nr};
use cordon_monitor::layout::Layout;
use cordon_tracee::Memory;

use crate::band::is_mapped;
use crate::request::Request;

/// How many characters of a name `mkstemp` chooses.
const RANDOM_CHARACTERS: usize = 6;
/// Each radix in which an address may be spelt, with the most digits that this takes.
const SPELLINGS: [(u32, usize); 2] = [(10, 15), (16, 12)];
/// Two variants' spellings of an address begin with at most this many digits alike.
const MOST_DIGITS_ALIKE: usize = 4;
/// The syscalls that take away the name that is their first path.
const REMOVALS: [u32; 6] = [nr::unlink, nr::unlinkat, nr::rmdir, nr::rename, nr::renameat, nr::renameat2];

#[derive(Debug)]
struct Name {
    /// The process that chose it. An address space has more than one during a `vfork`.
    process: u32,
    /// This is false until the syscall that creates the file has succeeded.
    exists: bool,
}

/// The leader's names that spell an address, without their folders.
#[derive(Debug, Default)]
pub struct TemporaryNames(HashMap<Vec<u8>, Name>);

impl TemporaryNames {
    /// Takes note if two requests create a file whose name spells an address of each variant, which have these
    /// `layouts`. Returns whether they do.
    pub fn choose(&mut self, process: u32, requests: [&Request; 2], layouts: [&Layout; 2]) -> bool {
        let Some(index) = created(requests) else { return false };
        let [leaders, own] = requests.map(|it| &it.arguments[index].content[..]);
        let are_addresses = |numbers: [u64; 2]| numbers.into_iter().zip(layouts).all(|(it, at)| is_mapped(it, at));
        let name = last_part(leaders);
        let is_chosen = differences(leaders, own).any(|(part, numbers)| part == name && are_addresses(numbers));
        if is_chosen {
            self.0.entry(name.to_vec()).or_insert(Name { process, exists: false });
        }
        is_chosen
    }

    /// Puts the leader's paths in a follower's `own` request, where they differ only in a name that has been chosen.
    pub fn translate(&self, leaders: &Request, own: &mut Request) {
        for index in (0..own.args.len()).filter(|index| leaders.shape.roles[*index] == Role::Path) {
            let (wanted, path) = (&leaders.arguments[index].content, &mut own.arguments[index].content);
            if differences(wanted, path).any(|(name, _)| self.0.contains_key(name)) {
                path.clone_from(wanted);
            }
        }
    }

    /// Follows a syscall that the leader has ended.
    pub fn follow(&mut self, number: u32, args: Args, result: i64, memory: &Memory) {
        let removes = REMOVALS.contains(&number) && !failed(result);
        if self.0.is_empty() || !removes && !creates(number, &args) {
            return;
        }
        let request = Request::read(number, args, memory);
        let paths = request.shape.roles.iter().zip(&request.arguments).filter(|(role, _)| **role == Role::Path);
        let mut names = paths.map(|(_, path)| last_part(&path.content));
        let Some(name) = names.next() else { return };
        let Some(known) = self.0.get_mut(name) else { return };
        known.exists = if removes { names.next() == Some(name) } else { known.exists || !failed(result) };
        if !known.exists {
            self.0.remove(name);
        }
    }

    /// Whether a syscall would end `process` while a file still has a name that it chose.
    pub fn would_be_left(&self, process: u32, number: u32) -> bool {
        matches!(number, nr::exit_group | nr::execve | nr::execveat)
            && self.0.values().any(|name| name.process == process && name.exists)
    }
}

/// Whether a syscall makes a file or a folder, and fails if there is one.
fn creates(number: u32, args: &Args) -> bool {
    const NEW: u64 = (libc::O_CREAT | libc::O_EXCL) as u64;
    open_flags(number).map_or(matches!(number, nr::mkdir | nr::mkdirat), |index| args[index] & NEW == NEW)
}

/// If both requests create something, the index of its path.
fn created([leaders, own]: [&Request; 2]) -> Option<usize> {
    leaders.shape.position(Role::Path).filter(|_| own.number == leaders.number && creates(own.number, &leaders.args))
}

/// If two requests create something whose names differ as those of `mkstemp` do, the index of its path.
pub fn drawn_by_chance(requests: [&Request; 2]) -> Option<usize> {
    created(requests).filter(|index| {
        let [leaders, own] = requests.map(|it| &it.arguments[*index].content);
        differ_by_chance(leaders, own)
    })
}

fn differ_by_chance(one: &[u8], other: &[u8]) -> bool {
    let differing = || one.iter().zip(other).enumerate().filter(|(_, (one, other))| one != other).map(|(at, _)| at);
    let Some((first, last)) = differing().next().zip(differing().next_back()) else { return false };
    let is_random = |name: &[u8]| name[first..=last].iter().all(u8::is_ascii_alphanumeric);
    one.len() == other.len() && last - first < RANDOM_CHARACTERS && is_random(one) && is_random(other)
}

fn last_part(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').find(|part| !part.is_empty()).unwrap_or_default()
}

/// Each way to read two paths as the same but for one number: the part of the first that holds it, and both numbers.
fn differences<'a>(one: &'a [u8], other: &'a [u8]) -> impl Iterator<Item = (&'a [u8], [u64; 2])> {
    let first = one.iter().zip(other).position(|(one, other)| one != other);
    let starts = first.into_iter().flat_map(|first| first.saturating_sub(MOST_DIGITS_ALIKE)..=first);
    starts.flat_map(|start| SPELLINGS.map(|spelling| (start, spelling))).filter_map(move |(start, spelling)| {
        let ((number, digits), (others, rest)) =
            number_at(one, start, spelling).zip(number_at(other, start, spelling))?;
        let end = digits.end + one[digits.end..].iter().take_while(|byte| **byte != b'/').count();
        (one[digits.end..] == other[rest.end..]).then(|| (last_part(&one[..end]), [number, others]))
    })
}

fn number_at(text: &[u8], start: usize, (radix, most): (u32, usize)) -> Option<(u64, Range<usize>)> {
    let digits = text[start..].iter().take(most).map_while(|byte| char::from(*byte).to_digit(radix));
    let (number, count) = digits.fold((0, 0), |(sum, count), it| (sum * u64::from(radix) + u64::from(it), count + 1));
    (count > 0).then_some((number, start..start + count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_six_letters_or_digits_may_differ_by_chance() {
        let differs = |other: &str| differ_by_chance(b"/tmp/ccA1b2C3.s", other.as_bytes());
        assert!(differs("/tmp/ccZ9y8X7.s") && differs("/tmp/ccA1b2C4.s"));
        for other in ["/tmp/ccA1b2C3.s", "/tmp/cdZ9y8X7.s", "/tmp/cc../etc.s", "/tmp/ccZ9y8X7.so", "/tmp/ccZ"] {
            assert!(!differs(other), "{other}");
        }
    }

    #[test]
    fn an_address_is_found_in_a_path_however_it_is_spelt() {
        let addresses = [0x7f12_3456_789a_u64, 0x1712_3456_789a];
        let finds = |name: fn(u64) -> String, rests: [&str; 2]| {
            let [one, other] = [0, 1].map(|index| format!("a/{}{}", name(addresses[index]), rests[index]));
            differences(one.as_bytes(), other.as_bytes()).any(|it| it == (name(addresses[0]).as_bytes(), addresses))
        };
        let names: [fn(u64) -> String; 3] =
            [|it| format!("m.{it}"), |it| format!("cafe{it:x}e"), |it| format!("{it:#X}")];
        for name in names {
            assert!(finds(name, ["", ""]) && finds(name, ["/b", "/b"]) && !finds(name, ["/b", "/c"]));
        }
    }
}
