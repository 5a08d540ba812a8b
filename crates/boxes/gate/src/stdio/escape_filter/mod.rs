//! What a real terminal may be sent of a box's output: text, and the control sequences that are known to be harmless.
//!
//! A sequence passes whole or not at all, and so does a character. The terminal is thus never left in the middle of
//! either, so it does not matter how it would recover from a malformed one, or what another stream sends it next.
//! Parsers such as vte are made to act on sequences: they keep neither their bytes nor those of text that is not UTF-8.

mod allowed;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use self::allowed::Class;

const ENQUIRY: u8 = 0x05;
const BELL: u8 = 0x07;
const CANCEL: u8 = 0x18;
const SUBSTITUTE: u8 = 0x1a;
const ESCAPE: u8 = 0x1b;
const DELETE: u8 = 0x7f;
/// The C1 controls that end a string, and that begin an operating system command.
const ST: u8 = 0x9c;
const OSC: u8 = 0x9d;

const LONGEST_CONTROL: usize = 256;
/// Enough for a picture.
const LONGEST_STRING: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Text,
    /// In a character of UTF-8.
    Character,
    Escape,
    Control,
    String,
    /// After an escape in a string.
    StringEnd,
    /// After the C1 form of OSC, which in text of another encoding starts nothing.
    StrayOsc,
    /// In a string that began so.
    StrayString,
}

/// For one stream.
pub struct EscapeFilter {
    state: State,
    /// The sequence or character so far.
    pending: Vec<u8>,
    is_live: bool,
    is_utf8: bool,
    used_clipboard: Arc<AtomicBool>,
}

impl EscapeFilter {
    /// For a running command, which reads the answers to its questions.
    pub fn live() -> Self {
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().filter_map(|name| std::env::var(name).ok());
        let locale = locale.map(|it| it.to_ascii_lowercase()).find(|it| !it.is_empty()).unwrap_or_default();
        // A locale that says nothing of the terminal is found on those of UTF-8.
        let is_utf8 = matches!(&*locale, "" | "c" | "posix") || locale.contains("utf");
        Self { state: State::Text, pending: Vec::new(), is_live: true, is_utf8, used_clipboard: Arc::default() }
    }

    /// For output that is shown again. Answers would go to the user's shell, so no question passes.
    pub fn replayed() -> Self {
        Self { is_live: false, ..Self::live() }
    }

    /// Whatever the locale says.
    pub fn for_utf8(self) -> Self {
        Self { is_utf8: true, ..self }
    }

    /// Becomes true when a use of the clipboard is withheld.
    pub(super) fn clipboard_flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.used_clipboard)
    }

    /// Takes the stream's next bytes, and returns what the terminal is to be sent.
    pub fn sift(&mut self, mut bytes: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(bytes.len());
        loop {
            if self.state == State::Text {
                let plain = bytes.iter().position(|byte| !matches!(byte, b' '..=b'~' | b'\n' | b'\r'));
                let (plain, rest) = bytes.split_at(plain.unwrap_or(bytes.len()));
                out.extend_from_slice(plain);
                bytes = rest;
            }
            let Some((&byte, rest)) = bytes.split_first() else { return out };
            self.take(byte, &mut out);
            bytes = rest;
        }
    }

    fn take(&mut self, byte: u8, out: &mut Vec<u8>) {
        use State::*;
        match (self.state, byte) {
            (Text, ESCAPE) => self.begin(Escape, &[byte]),
            // One asks for the answerback message. The other cancels nothing here, but starts a ZMODEM transfer.
            (Text, ENQUIRY | CANCEL) => {}
            (Text, OSC) => self.begin(StrayOsc, &[]),
            (Text, 0x80..=0x9f) => {}
            (Text, 0xc2..=0xf4) if self.is_utf8 => self.begin(Character, &[byte]),
            (Text, _) => out.push(byte),
            (Character, _) => self.continue_character(byte, out),

            (StrayOsc, b'0'..=b'9') => self.state = StrayString,
            (StrayOsc, _) | (StrayString, b'\n' | ESCAPE) => self.start_over(byte, out),
            (StrayString, BELL | ST) => self.state = Text,
            (StrayString, _) => {}

            (StringEnd, b'\\') => self.end_string(b"\x1b\\", out),
            (StringEnd, _) => {
                self.begin(Escape, &[ESCAPE]);
                self.take(byte, out);
            }
            (_, CANCEL | SUBSTITUTE) => self.state = Text,
            (String, ESCAPE) => self.state = StringEnd,
            (String, BELL) => self.end_string(&[BELL], out),
            (String, ST) if self.pending.last().is_some_and(|last| last.is_ascii() || *last == 0xc2) => {
                self.state = Text;
            }
            (String, _) => {
                self.push(byte, LONGEST_STRING);
                // The Linux console's commands for its palette have no terminator.
                if matches!(self.pending[1..], [b']', b'R'] | [b']', b'P', _, _, _, _, _, _, _]) {
                    self.state = Text;
                }
            }

            (Escape | Control, ESCAPE | 0x80..) => self.start_over(byte, out),
            (Escape | Control, ENQUIRY | DELETE) => {}
            // A terminal obeys these in the middle of a sequence.
            (Escape | Control, ..b' ') => out.push(byte),
            (Escape, b'[') if self.pending.len() == 1 => self.begin(Control, &[ESCAPE, byte]),
            (Escape, b']' | b'P' | b'X' | b'^' | b'_' | b'k') if self.pending.len() == 1 => {
                self.begin(String, &[ESCAPE, byte]);
            }
            (Escape, ..b'0') | (Control, ..b'@') => self.push(byte, LONGEST_CONTROL),
            (Escape, _) => self.end(allowed::escape(&self.pending[1..], byte), &[byte], out),
            (Control, _) if self.pending.len() == LONGEST_CONTROL => self.state = Text,
            (Control, _) => self.end(allowed::control(&self.pending[2..], byte), &[byte], out),
        }
    }

    fn begin(&mut self, state: State, start: &[u8]) {
        self.state = state;
        self.pending.clear();
        self.pending.extend_from_slice(start);
    }

    fn start_over(&mut self, byte: u8, out: &mut Vec<u8>) {
        self.state = State::Text;
        self.take(byte, out);
    }

    fn push(&mut self, byte: u8, limit: usize) {
        if self.pending.len() < limit {
            self.pending.push(byte);
        }
    }

    fn continue_character(&mut self, byte: u8, out: &mut Vec<u8>) {
        self.pending.push(byte);
        match (str::from_utf8(&self.pending), &self.pending[..]) {
            (_, [0xc2, 0x80..=0x9f]) => self.start_over(byte, out),
            (Ok(_), _) => self.end(Class::Harmless, &[], out),
            (Err(error), _) if error.error_len().is_none() => {}
            // Text in another encoding, which passes but for what would be C1 controls there.
            (Err(_), read) => {
                out.extend(read[..read.len() - 1].iter().filter(|byte| **byte >= 0xa0));
                self.start_over(byte, out);
            }
        }
    }

    fn end_string(&mut self, terminator: &[u8], out: &mut Vec<u8>) {
        let (kind, body) = (self.pending[1], &self.pending[2..]);
        let is_whole = self.pending.len() < LONGEST_STRING && (kind == b']' || terminator != [BELL]);
        let class = match allowed::string(kind, body) {
            Class::Harmless | Class::Question if !is_whole || !self.is_utf8 && !body.is_ascii() => Class::Other,
            class => class,
        };
        self.end(class, terminator, out);
    }

    fn end(&mut self, class: Class, last: &[u8], out: &mut Vec<u8>) {
        self.state = State::Text;
        if class == Class::Harmless || class == Class::Question && self.is_live {
            out.extend_from_slice(&self.pending);
            out.extend_from_slice(last);
        } else if class == Class::Clipboard {
            self.used_clipboard.store(true, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn filter() -> EscapeFilter {
        EscapeFilter::live().for_utf8()
    }

    proptest! {
        #[test]
        fn what_passes_is_whole_and_does_not_depend_on_the_writes(
            bytes in prop::collection::vec(prop::sample::select(&b"\x1b\x1b\x1b[]]P\\\x07\x18\n0252;;?mtq\xc2\xe2\x9b\x9c\x9d"[..]), 0..40),
        ) {
            let (whole, mut piecemeal, mut again) = (filter().sift(&bytes), filter(), filter());
            prop_assert_eq!(&whole, &Vec::from_iter(bytes.iter().flat_map(|byte| piecemeal.sift(&[*byte]))));
            prop_assert_eq!(&again.sift(&[&whole[..], b"."].concat()), &[&whole[..], b"."].concat());
            let is_c1 = |it: char| ('\u{80}'..='\u{9f}').contains(&it);
            prop_assert!(!String::from_utf8_lossy(&whole).contains(is_c1));
        }
    }

    #[test]
    fn a_terminal_of_eight_bits_gets_no_c1_control_inside_a_character() {
        let mut filter = EscapeFilter { is_utf8: false, ..EscapeFilter::live() };
        assert_eq!(filter.sift(b"caf\xe9 \xd0\x9d52;c;eA==\x07 \xd0\x9b21t"), b"caf\xe9 \xd0 \xd021t");
    }
}
