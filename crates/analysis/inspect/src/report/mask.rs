//! Keeping secrets out of the page. Text is masked whole, before it is escaped or cut short.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use cordon_alarm::Alarm;

use crate::History;
use crate::history::{Change, Connection, Node, Operation};

const MASK: &[u8] = b"[masked]";
/// A shorter secret is masked only where it is recognised, lest common words be masked all over the page.
const SHORTEST_SOUGHT: usize = 6;
/// Bounds the searcher's memory.
const MOST_SOUGHT: usize = 4 << 20;

/// The secrets that have been recognised in one place, and may stand with nothing to mark them in another.
#[derive(Default)]
pub struct Secrets {
    values: BTreeSet<Vec<u8>>,
    bytes: usize,
}

impl Secrets {
    /// From `NAME=value`.
    pub fn learn_variable(&mut self, variable: &[u8]) {
        let Some(sign) = variable.iter().position(|byte| *byte == b'=') else { return };
        let (name, value) = (&variable[..sign], &variable[sign + 1..]);
        // A command's arguments lie beside its environment.
        if !name.contains(&b' ') && cordon_secrets::is_credential(OsStr::from_bytes(name), OsStr::from_bytes(value)) {
            self.add(value);
            self.learn(value);
        }
    }

    pub fn learn(&mut self, text: &[u8]) {
        for secret in cordon_secrets::find(text) {
            self.add(&text[secret]);
        }
    }

    pub fn learn_file(&mut self, path: &Path, text: &[u8]) {
        if cordon_secrets::is_secret_file(path) { self.add(text) } else { self.learn(text) }
    }

    pub fn learn_commands(&mut self, history: &History) {
        for image in &history.images {
            self.learn(image.argv.join(" ".as_ref()).as_bytes());
        }
    }

    fn add(&mut self, secret: &[u8]) {
        // In source code, `token = next_token` makes no secret of a word.
        let is_word = |text: &[u8]| text.len() < 12 && text.iter().all(|it| it.is_ascii_alphabetic() || *it == b'_');
        for line in secret.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii) {
            if line.len() >= SHORTEST_SOUGHT
                && !is_word(line)
                && self.bytes < MOST_SOUGHT
                && self.values.insert(line.into())
            {
                self.bytes += line.len();
            }
        }
    }

    pub fn into_mask(self, is_wanted: bool) -> Mask {
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::NoncontiguousNFA));
        Mask(is_wanted.then(|| builder.build(self.values).expect("their size is bounded")))
    }
}

/// With `None`, secrets are shown.
pub struct Mask(Option<AhoCorasick>);

impl Mask {
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// For each byte, whether it is part of a secret.
    fn marks(&self, text: &[u8]) -> Vec<bool> {
        let mut marks = vec![false; text.len()];
        if let Some(known) = &self.0 {
            let found = cordon_secrets::find(text).into_iter().chain(cordon_secrets::find_random(text));
            for secret in found.chain(known.find_iter(text).map(|it| it.range())) {
                marks[secret].fill(true);
            }
        }
        marks
    }

    /// The result has as many lines as `text`.
    pub fn bytes(&self, text: &[u8]) -> Vec<u8> {
        cover(text, &self.marks(text))
    }

    /// As [`Self::bytes`], for a file's content.
    pub fn file(&self, path: &Path, text: &[u8]) -> Vec<u8> {
        if self.is_on() && cordon_secrets::is_secret_file(path) {
            cover(text, &vec![true; text.len()])
        } else {
            self.bytes(text)
        }
    }

    pub fn path(&self, path: &Path) -> PathBuf {
        OsString::from_vec(self.bytes(path.as_os_str().as_bytes())).into()
    }

    fn text(&self, text: &mut String) {
        *text = String::from_utf8_lossy(&self.bytes(text.as_bytes())).into();
    }

    /// For text that is escaped as in a Rust byte string.
    fn escaped(&self, text: &mut String) {
        *text = self.bytes(&unescape(text.as_bytes())).escape_ascii().to_string();
    }

    /// An option marks the word after it as a secret, so the words are searched as one line too.
    fn command(&self, argv: &mut [OsString]) {
        let line = argv.join(" ".as_ref());
        let in_line = if self.is_on() { cordon_secrets::find(line.as_bytes()) } else { Vec::new() };
        let mut start = 0;
        for word in argv {
            let (mut marks, end) = (self.marks(word.as_bytes()), start + word.len());
            let own = in_line[in_line.partition_point(|it| it.start < start)..].iter().take_while(|it| it.start < end);
            for &Range { start: from, end: to } in own {
                // The shell has taken away the quotes around a password with spaces.
                let is_value =
                    !word.as_bytes()[..from - start].contains(&b' ') && line.as_bytes().get(to) == Some(&b' ');
                marks[from - start..if is_value { end } else { to.min(end) } - start].fill(true);
            }
            *word = OsString::from_vec(cover(word.as_bytes(), &marks));
            start = end + 1;
        }
    }

    pub fn history(&self, history: &mut History) {
        let path = |path: &mut PathBuf| *path = self.path(path);
        self.command(&mut history.command);
        for image in &mut history.images {
            self.command(&mut image.argv);
            path(&mut image.path);
            if let Some(interpreter) = &mut image.interpreter {
                path(interpreter);
            }
        }
        for node in &mut history.nodes {
            match node {
                Node::File(file) => {
                    for (_, name) in &mut file.names {
                        path(name);
                    }
                }
                Node::Connection(Connection { host: Some(host), .. }) => self.text(host),
                _ => {}
            }
        }
        for entry in &mut history.entries {
            match &mut entry.operation {
                Operation::Write { path: one, change: Change::Symlink(other) | Change::HardLink(other), .. }
                | Operation::Rename { from: one, to: other } => {
                    path(one);
                    path(other);
                }
                Operation::Write { path: one, .. } | Operation::Delete(one) | Operation::Chmod { path: one, .. } => {
                    path(one)
                }
                Operation::Refused { host, path: hidden, .. } => {
                    host.iter_mut().for_each(|host| self.text(host));
                    hidden.iter_mut().for_each(&path);
                }
                Operation::Alarm { summary, .. } => self.text(summary),
                Operation::Testimony(it) => (it.name, it.excerpt) = (self.bytes(&it.name), self.bytes(&it.excerpt)),
                Operation::Output { start: text, .. } | Operation::Console(text) => *text = self.bytes(text),
                _ => {}
            }
        }
    }

    /// The parts of an alarm that the page shows.
    pub fn alarm(&self, mut alarm: Alarm) -> Alarm {
        for text in [&mut alarm.summary, &mut alarm.program] {
            self.text(text);
        }
        for input in alarm.culprit.iter_mut().flat_map(|culprit| &mut culprit.inputs) {
            input.text = self.file(input.from.as_ref(), &unescape(input.text.as_bytes())).escape_ascii().to_string();
            self.text(&mut input.from);
        }
        for piece in &mut alarm.withheld {
            self.escaped(&mut piece.text);
        }
        for variant in &mut alarm.variants {
            variant.bytes = self.bytes(&variant.bytes);
            for argument in &mut variant.arguments {
                self.text(&mut argument.value);
            }
        }
        alarm
    }
}

fn cover(text: &[u8], marks: &[bool]) -> Vec<u8> {
    let is_covered = |at: usize| marks[at] && text[at] != b'\n';
    let shown = (0..text.len()).flat_map(|at| match is_covered(at) {
        true if at > 0 && is_covered(at - 1) => &[],
        true => MASK,
        false => &text[at..=at],
    });
    shown.copied().collect()
}

/// Undoes `escape_ascii`.
pub fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        let (byte, length) = match *text {
            [] => return bytes,
            [b'\\', b'x', high, low, ..] => {
                let digit = |digit: u8| char::from(digit).to_digit(16).unwrap_or(0) as u8;
                (digit(high) << 4 | digit(low), 4)
            }
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', byte, ..] => (byte, 2),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        text = &text[length..];
    }
}
