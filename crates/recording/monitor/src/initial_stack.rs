//! A copy of the stack that exec has built for a 64-bit program.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cordon_tracee::StartVectors;

/// The most arguments of a command line that are noted. All of them are on the stack, which is logged too.
const MOST_ARGS: usize = 4096;

#[derive(Clone, Debug)]
pub struct InitialStack {
    address: u64,
    vectors: StartVectors,
    /// All from the stack pointer to the top, as it was read. `vectors` supersedes its start.
    bytes: Vec<u8>,
}

impl InitialStack {
    /// `bytes` reach from the stack pointer, `address`, to the top. Returns `None` if they are cut short.
    pub fn parse(address: u64, bytes: Vec<u8>) -> Option<Self> {
        let vectors = StartVectors::parse(bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)))?;
        Some(Self { address, vectors, bytes })
    }

    /// The program's first stack pointer.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// All from the stack pointer to the top.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.vectors.to_bytes();
        bytes.extend(self.bytes.get(bytes.len()..).unwrap_or_default());
        bytes
    }

    fn string(&self, address: u64) -> &[u8] {
        let rest = self.bytes.get(address.wrapping_sub(self.address) as usize..).unwrap_or_default();
        rest.split(|byte| *byte == 0).next().unwrap_or_default()
    }

    pub fn argv(&self) -> Vec<Vec<u8>> {
        self.vectors.arguments.iter().take(MOST_ARGS).map(|address| self.string(*address).to_vec()).collect()
    }

    /// The name that exec was given, if the kernel has handed it on to an interpreter, after at most one option.
    pub fn script(&self) -> Option<&Path> {
        let name = self.string(self.auxiliary(libc::AT_EXECFN)?);
        let is_handed_on = self.vectors.arguments.iter().skip(1).take(2).any(|address| self.string(*address) == name);
        is_handed_on.then(|| Path::new(OsStr::from_bytes(name)))
    }

    pub fn auxiliary(&self, kind: u64) -> Option<u64> {
        self.vectors.auxiliary_value(kind)
    }

    /// The whole auxiliary vector, as a core file has it.
    pub fn auxiliary_vector(&self) -> Vec<u8> {
        self.vectors.auxiliary.as_flattened().iter().flat_map(|word| word.to_le_bytes()).chain([0; 16]).collect()
    }

    fn entry(&mut self, kind: u64) -> Option<&mut [u64; 2]> {
        self.vectors.auxiliary.iter_mut().find(|entry| entry[0] == kind)
    }

    /// Changes an entry of the auxiliary vector, if it is there.
    pub fn set_auxiliary(&mut self, kind: u64, value: u64) {
        if let Some(entry) = self.entry(kind) {
            entry[1] = value;
        }
    }

    /// Makes an entry of the auxiliary vector one that the program ignores.
    pub fn hide(&mut self, kind: u64) {
        if let Some(entry) = self.entry(kind) {
            entry[0] = libc::AT_IGNORE;
        }
    }

    /// The same stack at another address, with each pointer into it adjusted.
    pub fn moved_to(&self, address: u64) -> Self {
        let mut moved = Self { address, ..self.clone() };
        let StartVectors { arguments, environment, auxiliary } = &mut moved.vectors;
        for word in arguments.iter_mut().chain(environment).chain(auxiliary.iter_mut().map(|entry| &mut entry[1])) {
            let offset = word.wrapping_sub(self.address);
            if offset < self.bytes.len() as u64 {
                *word = address + offset;
            }
        }
        moved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stack of `sh ./x`, which was started as `./x`.
    fn script_at(address: u64) -> InitialStack {
        let strings = address + 80;
        let words = [2, strings, strings + 3, 0, 0, libc::AT_EXECFN, strings + 3, 0, 0, 0];
        InitialStack::parse(address, [&words.map(u64::to_le_bytes).concat()[..], b"sh\0./x\0"].concat()).unwrap()
    }

    #[test]
    fn a_moved_stack_is_what_exec_would_have_built_there() {
        let moved = script_at(0x1000).moved_to(0x9000);
        assert_eq!(moved.to_bytes(), script_at(0x9000).bytes);
        assert_eq!((moved.argv(), moved.script()), (vec![b"sh".to_vec(), b"./x".to_vec()], Some(Path::new("./x"))));
    }
}
