//! Overwriting keys in what a server sends, however that is cut into pieces.
//!
//! A box can often have a server repeat a text of the box's choosing. Whatever is done to such a text must not tell how
//! much of a key it has guessed, or it could find the key a byte at a time. So only a whole key is masked, and whether
//! the end of a piece waits for the next depends on nothing of the key but its first few bytes.

use std::collections::BTreeSet;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, BuildError};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::key::LENGTH;

const MASK: u8 = b'*';
/// At most this many bytes at the start of a spelling, and an eighth of the key's length, decide whether a text waits.
const MAX_HEAD: usize = 4;
/// The faster automaton takes about 500 bytes for each byte of the spellings, and so is made for no more than these.
const MAX_DFA: usize = 16 << 10;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The ways in which servers spell some keys. Case is ignored.
pub struct Spellings {
    finder: AhoCorasick,
    outlines: Vec<Outline>,
}

/// As much of a spelling as a box may learn.
struct Outline {
    head: Vec<u8>,
    length: usize,
    /// Its characters that keys seldom have.
    unusual: BTreeSet<u8>,
}

impl Spellings {
    pub fn new<'a>(keys: impl IntoIterator<Item = &'a str>) -> Result<Self, BuildError> {
        let with_head = |key: &'a str| spellings_of(key).into_iter().map(|text| (text, MAX_HEAD.min(key.len() / 8)));
        let spellings = BTreeSet::from_iter(keys.into_iter().flat_map(with_head));
        let is_small = spellings.iter().map(|(text, _)| text.len()).sum::<usize>() <= MAX_DFA;
        let finder = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .kind(Some(if is_small { AhoCorasickKind::DFA } else { AhoCorasickKind::ContiguousNFA }))
            .build(spellings.iter().map(|(text, _)| text))?;
        let outline = |(text, head): &(String, usize)| Outline {
            head: text[..*head].into(),
            length: text.len(),
            unusual: text.bytes().filter(|byte| !is_usual(*byte)).collect(),
        };
        Ok(Self { finder, outlines: spellings.iter().map(outline).collect() })
    }

    pub fn occur_in(&self, text: &[u8]) -> bool {
        self.finder.is_match(text)
    }

    /// Masks a text that is whole. Its length stays the same.
    pub fn masked(&self, text: &[u8]) -> Vec<u8> {
        let mut masked = text.to_vec();
        self.mask_end(text, &mut masked);
        masked
    }

    /// `end` stands for the last bytes of `text`.
    fn mask_end(&self, text: &[u8], end: &mut [u8]) {
        let start = text.len() - end.len();
        for found in self.finder.find_overlapping_iter(text) {
            end[found.start().saturating_sub(start)..found.end().saturating_sub(start)].fill(MASK);
        }
    }

    /// How many bytes at the end of `text` look like a key that has yet to end.
    fn unfinished(&self, text: &[u8]) -> usize {
        let of = |Outline { head, length, unusual }: &Outline| {
            let fits = |byte: &&u8| is_usual(**byte) || unusual.contains(byte);
            let word = &text[text.len() - text.iter().rev().take(length - 1).take_while(fits).count()..];
            word.windows(head.len()).position(|start| start.eq_ignore_ascii_case(head)).map(|start| word.len() - start)
        };
        self.outlines.iter().filter_map(of).max().unwrap_or(0)
    }
}

fn is_usual(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.~+/=%\\".contains(&byte)
}

fn spellings_of(key: &str) -> Vec<String> {
    // A server that reads `NAME=VALUE`, or that strips base64's padding, gives a key back without its last `=`.
    let bare = Some(key.trim_end_matches('=')).filter(|bare| LENGTH.contains(&bare.len())).unwrap_or(key);
    // In Basic credentials a server gets it in base64, and may spell that in turn.
    let as_sent = in_base64(bare, &STANDARD_NO_PAD).into_iter().chain([bare.to_owned()]);
    as_sent.flat_map(|text| spell(&text)).chain([key.to_owned()]).collect()
}

/// Spells a text as it is, for a URL, JSON and HTML, and in hexadecimal, UTF-16 and base64.
fn spell(text: &str) -> Vec<String> {
    let in_url = utf8_percent_encode(text, RESERVED).to_string();
    let in_json = text.replace('\\', r"\\").replace('"', r#"\""#);
    let mut spellings = vec![
        text.to_owned(),
        in_url.replace("%2F", "/"),
        in_url,
        in_json.replace('/', r"\/"),
        in_json.replace('=', r"\u003d"),
        in_json.replace('+', r"\u002b"),
        in_json,
        text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;"),
        text.bytes().map(|byte| format!("{byte:02x}")).collect(),
        Vec::from_iter(text.chars().map(String::from)).join("\0"),
    ];
    spellings.extend([STANDARD_NO_PAD, URL_SAFE_NO_PAD].iter().flat_map(|alphabet| in_base64(text, alphabet)));
    spellings
}

/// Spells a text at each place that it can have in a longer one. The characters at its edges are left out, since they
/// also have bits of its neighbours.
fn in_base64(text: &str, alphabet: &impl Engine) -> [String; 3] {
    [0, 1, 2].map(|shift| {
        let shifted = [&vec![0; shift], text.as_bytes()].concat();
        alphabet.encode(&shifted)[(shift * 8).div_ceil(6)..shifted.len() * 8 / 6].to_owned()
    })
}

/// Masks one stream. As many bytes come out as go in.
pub struct Masker {
    spellings: Arc<Spellings>,
    /// The last bytes as they came, which are one fewer than the longest spelling has.
    tail: Vec<u8>,
    /// The end of those, which has yet to come out.
    kept: Vec<u8>,
}

impl Masker {
    pub fn new(spellings: &Arc<Spellings>) -> Self {
        Self { spellings: Arc::clone(spellings), tail: Vec::new(), kept: Vec::new() }
    }

    /// Takes the next piece, and returns what may be passed on.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut passed = [&self.kept, piece].concat();
        self.tail.extend(piece);
        self.spellings.mask_end(&self.tail, &mut passed);
        self.tail = self.tail.split_off(self.tail.len().saturating_sub(self.spellings.finder.max_pattern_len() - 1));
        let doubtful = passed.len().saturating_sub(self.spellings.unfinished(&self.tail));
        let masked = passed[doubtful..].iter().take_while(|byte| **byte == MASK).count();
        self.kept = passed.split_off(doubtful + masked);
        passed
    }

    /// Returns what was kept back. Should it turn out to have begun a key, the rest of that is still masked.
    pub fn flush(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.kept)
    }
}

#[cfg(test)]
pub mod tests {
    use base64::engine::general_purpose::STANDARD;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    pub const KEY: &str = "sk-live/Zq81+xT0vbN4mK7wLp2RdY6hJc3=";

    pub fn spellings() -> Arc<Spellings> {
        Arc::new(Spellings::new([KEY]).unwrap())
    }

    #[test]
    fn each_spelling_is_masked() {
        let spellings = spellings();
        let mut texts = vec![KEY.to_uppercase(), KEY.replace('/', r"\/"), KEY.replace('+', "%2b").replace('=', "%3d")];
        texts.extend(["a:", "ab:", "abc:"].map(|user| STANDARD.encode(format!("{user}{KEY}!"))));
        texts.push(STANDARD.encode(format!("Basic {}", STANDARD.encode(format!("a:{KEY}")))));
        texts.push(KEY.chars().flat_map(|letter| [letter, '\0']).collect());
        for text in texts {
            let masked = spellings.masked(text.as_bytes());
            assert!(masked.iter().filter(|byte| **byte == MASK).count() >= KEY.len(), "{text}");
        }
    }

    #[test]
    fn a_guess_is_treated_alike_whether_or_not_it_is_right() {
        for length in MAX_HEAD + 1..KEY.len() - 1 {
            let (right, wrong) = (&KEY[..length], format!("{}Q", &KEY[..length - 1]));
            let fate = |guess: &str| {
                let mut masker = Masker::new(&spellings());
                let first = masker.push(guess.as_bytes());
                assert_eq!([first.clone(), masker.push(b"\n")].concat(), format!("{guess}\n").as_bytes());
                first.len()
            };
            assert_eq!(fate(right), fate(&wrong));
        }
    }

    #[test]
    fn an_event_does_not_wait() {
        for event in ["data: sk-live\n\n", r#"{"delta":"sk-live"}"#, "tasks", "sk-", &format!("Bearer {KEY}")] {
            assert_eq!(Masker::new(&spellings()).push(event.as_bytes()).len(), event.len(), "{event}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn however_it_is_cut_only_the_head_of_a_key_shows(filler in "(sk-l|[a-z \n]){0,30}", size in 1..50_usize) {
            let (text, mut masker) = (format!("{filler}{KEY}{KEY}{filler}"), Masker::new(&spellings()));
            let mut passed = Vec::from_iter(text.as_bytes().chunks(size).flat_map(|piece| masker.push(piece)));
            passed.extend(masker.flush());
            let mut expected = [&filler, &*"*".repeat(2 * KEY.len()), &filler].concat().into_bytes();
            for start in [filler.len(), filler.len() + KEY.len()] {
                expected[start..][..MAX_HEAD - 1].copy_from_slice(&passed[start..][..MAX_HEAD - 1]);
            }
            prop_assert_eq!(passed, expected);
        }
    }
}
