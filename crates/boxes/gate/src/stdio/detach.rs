//! The keys that detach from a service's terminal: Ctrl-P and then Ctrl-Q, as in Docker.

/// Each way that a terminal sends Ctrl with a letter: plainly, by kitty's protocol (also with Num Lock, and with the
/// kind of event), and by xterm's.
fn spellings(letter: u8) -> Vec<Vec<u8>> {
    let by_kitty = ["5", "5:1", "133", "133:1"].map(|modifiers| format!("\x1b[{letter};{modifiers}u"));
    let sequences = by_kitty.into_iter().chain([format!("\x1b[27;5;{letter}~")]).map(String::into_bytes);
    sequences.chain([vec![letter & 0x1f]]).collect()
}

/// What a user has typed.
#[derive(Debug, PartialEq, Eq)]
pub struct Typed {
    /// For the program.
    pub keys: Vec<u8>,
    pub wants_to_detach: bool,
}

#[derive(Default)]
pub struct DetachKeys {
    /// The latest key was Ctrl-P.
    is_armed: bool,
    /// That key, while it is kept from the program.
    held: Vec<u8>,
}

impl DetachKeys {
    /// Takes what one read of the keyboard gave. A terminal sends a key's sequence whole.
    pub fn sift(&mut self, mut bytes: &[u8]) -> Typed {
        let (first, second, mut keys) = (spellings(b'p'), spellings(b'q'), Vec::new());
        while !bytes.is_empty() {
            if self.is_armed && second.iter().any(|key| bytes.starts_with(key)) {
                return Typed { keys, wants_to_detach: true };
            }
            keys.append(&mut self.held);
            let length = first.iter().find(|key| bytes.starts_with(key)).map(Vec::len);
            self.is_armed = length.is_some();
            let (key, rest) = bytes.split_at(length.unwrap_or(1));
            if self.is_armed { &mut self.held } else { &mut keys }.extend(key);
            bytes = rest;
        }
        Typed { keys, wants_to_detach: false }
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// Gives up a Ctrl-P that nothing has followed for a while, since line editors use it. A Ctrl-Q still detaches.
    pub fn release(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_two_keys_in_a_row_are_kept_from_the_program() {
        let typed = |keys: &[u8], wants_to_detach| Typed { keys: keys.into(), wants_to_detach };
        let mut keys = DetachKeys::default();
        assert_eq!(keys.sift(b"a\x11\x10b\x10\x10"), typed(b"a\x11\x10b\x10", false));
        assert_eq!(keys.release(), b"\x10");
        assert_eq!(keys.sift(b"\x11"), typed(b"", true));
        assert_eq!(DetachKeys::default().sift(b"x\x1b[112;5u\x1b[113;5u"), typed(b"x", true));
    }
}
