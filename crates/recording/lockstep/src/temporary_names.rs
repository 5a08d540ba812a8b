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

#[derive(Clone, Debug)]
struct Name {
    address: u64,
    /// The process that chose it. Its children know the name too.
    process: u32,
    /// This is false until the syscall that creates the file has succeeded.
    exists: bool,
}

/// The leader's names that spell an address, without their folders.
#[derive(Clone, Debug, Default)]
pub struct TemporaryNames(HashMap<Vec<u8>, Name>);

impl TemporaryNames {
    /// Takes note if two requests make a name that spells an address of each variant, which have these `layouts`.
    /// Returns whether they do.
    pub fn choose(&mut self, process: u32, requests: [&Request; 2], layouts: [&Layout; 2]) -> bool {
        let Some((index, making)) = made(requests) else { return false };
        let [leaders, own] = requests.map(|it| &it.arguments[index].content[..]);
        let name = last_part(leaders);
        let are_addresses = |numbers: [u64; 2]| numbers.into_iter().zip(layouts).all(|(it, at)| is_mapped(it, at));
        let chosen = differences(leaders, own).find(|&(part, numbers)| {
            part == name && (making == Making::Afresh && are_addresses(numbers) || self.is_in_use(part, numbers[0]))
        });
        if let Some((_, [address, _])) = chosen {
            self.0.entry(name.to_vec()).or_insert(Name { address, process, exists: false });
        }
        chosen.is_some()
    }

    /// Whether some file is named after the address that `name` spells.
    fn is_in_use(&self, name: &[u8], address: u64) -> bool {
        self.0.contains_key(name) || self.0.values().any(|it| it.address == address)
    }

    /// Puts the leader's paths in a follower's `own` request, where they differ only by an address that is in use.
    pub fn translate(&self, leaders: &Request, own: &mut Request) {
        for index in paths(leaders) {
            let (wanted, path) = (&leaders.arguments[index].content, &mut own.arguments[index].content);
            if differences(wanted, path).any(|(name, [address, _])| self.is_in_use(name, address)) {
                path.clone_from(wanted);
            }
        }
    }

    /// Follows a syscall that the leader has ended.
    pub fn follow(&mut self, number: u32, args: Args, result: i64, memory: &Memory) {
        let removes = is_rename(number) || matches!(number, nr::unlink | nr::unlinkat | nr::rmdir);
        let makes = making(number, &args).is_some();
        if self.0.is_empty() || !removes && !makes {
            return;
        }
        let request = Request::read(number, args, memory);
        let names = Vec::from_iter(paths(&request).map(|index| last_part(&request.arguments[index].content)));
        let (old, new) = (names.first().filter(|_| removes), names.last().filter(|_| makes));
        if let Some(old) = old.filter(|_| old != new && !failed(result)) {
            self.0.remove(*old);
        }
        if let Some(new) = new
            && let Some(name) = self.0.get_mut(*new)
        {
            name.exists |= !failed(result);
            if !name.exists {
                self.0.remove(*new);
            }
        }
    }

    /// Whether a syscall would end `process` while a file still has a name that it chose.
    pub fn would_be_left(&self, process: u32, number: u32) -> bool {
        matches!(number, nr::exit_group | nr::execve | nr::execveat)
            && self.0.values().any(|name| name.process == process && name.exists)
    }
}

/// How a syscall makes the name that is its last path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Making {
    /// It fails if the name is taken.
    Afresh,
    Regardless,
}

fn making(number: u32, args: &Args) -> Option<Making> {
    let has = |flag: i32| open_flags(number).is_some_and(|index| args[index] as i32 & flag != 0);
    match number {
        nr::mkdir | nr::mkdirat | nr::mknod | nr::mknodat => Some(Making::Afresh),
        nr::link | nr::linkat | nr::symlink | nr::symlinkat => Some(Making::Afresh),
        _ if has(libc::O_CREAT) && has(libc::O_EXCL) => Some(Making::Afresh),
        // The flags of `openat2` are in memory, so it is taken to create.
        _ => (has(libc::O_CREAT) || is_rename(number) || matches!(number, nr::creat | nr::openat2))
            .then_some(Making::Regardless),
    }
}

fn is_rename(number: u32) -> bool {
    matches!(number, nr::rename | nr::renameat | nr::renameat2)
}

/// The index of each argument that names a file. A symbolic link's target is data, which outlasts the name in it.
fn paths(request: &Request) -> impl Iterator<Item = usize> {
    let first = usize::from(matches!(request.number, nr::symlink | nr::symlinkat));
    (first..request.args.len()).filter(|index| request.shape.roles[*index] == Role::Path)
}

/// If both requests make a name, the index of its path and how they do.
fn made([leaders, own]: [&Request; 2]) -> Option<(usize, Making)> {
    paths(leaders).last().zip(making(leaders.number, &leaders.args)).filter(|_| own.number == leaders.number)
}

/// If two requests make names afresh that differ as those of `mkstemp` do, the index of that path.
pub fn drawn_by_chance(requests: [&Request; 2]) -> Option<usize> {
    let (index, making) = made(requests)?;
    let [leaders, own] = requests.map(|it| &it.arguments[index].content);
    (making == Making::Afresh && differ_by_chance(leaders, own)).then_some(index)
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
