//! The vectors that exec leaves at a new program's stack pointer: `argc`, `argv`, `envp` and the auxiliary vector.

use cordon_abi::PAGE;
use rustix::io::Errno;

use crate::Register::{Cs, Rsp};
use crate::{Memory, Registers, Result, Stopped, procfs};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StartVectors {
    /// The address of each argument's string.
    pub arguments: Vec<u64>,
    /// The address of each environment variable's string.
    pub environment: Vec<u64>,
    /// The kind and the value of each entry before `AT_NULL`.
    pub auxiliary: Vec<[u64; 2]>,
}

impl StartVectors {
    /// Reads them from a 32-bit or 64-bit task that is stopped at the end of its exec.
    pub fn read(task: &Stopped, memory: &Memory) -> Result<Self> {
        let width = if task.registers[Cs] == Registers::LONG_MODE { 8 } else { 4 };
        let pages = (task.registers[Rsp]..).step_by(PAGE as usize).map(|at| memory.bytes(at, PAGE));
        let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
        let words = pages.take_while(|it| !it.is_empty()).flat_map(|it| Vec::from_iter(it.chunks(width).map(word)));
        Self::parse(words).ok_or_else(|| procfs::explain(task.tid(), "read a new stack", Errno::FAULT))
    }

    /// Parses the words from the stack pointer up. Returns `None` if they end before `AT_NULL`.
    pub fn parse(mut words: impl Iterator<Item = u64>) -> Option<Self> {
        let count = words.next()?;
        let arguments = words.by_ref().take(count as usize).collect();
        let environment = words.by_ref().skip(1).take_while(|word| *word != 0).collect();
        let mut auxiliary = Vec::new();
        loop {
            match words.next()? {
                libc::AT_NULL => return Some(Self { arguments, environment, auxiliary }),
                kind => auxiliary.push([kind, words.next()?]),
            }
        }
    }

    /// The value of an entry of the auxiliary vector.
    pub fn auxiliary_value(&self, kind: u64) -> Option<u64> {
        self.auxiliary.iter().find(|entry| entry[0] == kind).map(|entry| entry[1])
    }

    /// Encodes them as they lie on the stack of a 64-bit program.
    pub fn to_bytes(&self) -> Vec<u8> {
        let count = [self.arguments.len() as u64];
        let parts =
            [&count[..], &self.arguments, &[0], &self.environment, &[0], self.auxiliary.as_flattened(), &[0, 0]];
        parts.into_iter().flatten().flat_map(|word| word.to_le_bytes()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORDS: [u64; 12] = [2, 0xa0, 0xb0, 0, 0xc0, 0, libc::AT_BASE, 0, libc::AT_ENTRY, 0xd0, 0, 0];

    #[test]
    fn what_is_parsed_encodes_to_the_same_words() {
        let vectors = StartVectors::parse(WORDS.into_iter().chain([0xdead])).unwrap();
        assert_eq!((&vectors.arguments[..], &vectors.environment[..]), (&[0xa0, 0xb0][..], &[0xc0][..]));
        let values = [libc::AT_BASE, libc::AT_ENTRY, libc::AT_PHDR].map(|kind| vectors.auxiliary_value(kind));
        assert_eq!(values, [Some(0), Some(0xd0), None]);
        assert_eq!(vectors.to_bytes(), WORDS.map(u64::to_le_bytes).concat());
    }

    #[test]
    fn a_stack_that_is_cut_short_is_refused() {
        for length in 0..WORDS.len() - 1 {
            assert_eq!(StartVectors::parse(WORDS[..length].iter().copied()), None, "{length} words");
        }
    }
}
