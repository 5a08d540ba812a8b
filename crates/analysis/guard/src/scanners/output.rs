//! Text that must not leave.

use std::sync::Arc;
use std::time::Duration;

use aho_corasick::{AhoCorasick, BuildError};
use cordon_gate::hold::{PartialMatch, Piece};

use crate::{Finding, Scanner};

/// How long the first bytes of a text wait for the rest, by their number. Any output ends in one or two now and then,
/// and so does the echo of a key.
const WAITS: [Duration; 4] =
    [Duration::from_millis(25), Duration::from_millis(100), Duration::from_millis(600), Duration::from_secs(2)];

#[derive(Clone)]
pub struct Output {
    texts: AhoCorasick,
    sorted: Arc<[String]>,
}

impl Output {
    /// None of the texts may be empty.
    pub fn new(forbidden: &[String]) -> Result<Self, BuildError> {
        let mut sorted = forbidden.to_vec();
        sorted.sort();
        Ok(Self { texts: AhoCorasick::new(forbidden)?, sorted: sorted.into() })
    }

    fn starting_with(&self, start: &[u8]) -> impl Iterator<Item = &String> {
        let first = self.sorted.partition_point(|text| text.as_bytes() < start);
        self.sorted[first..].iter().take_while(move |text| text.as_bytes().starts_with(start))
    }
}

impl Scanner for Output {
    fn name(&self) -> &'static str {
        "output"
    }

    fn check_output(&self, piece: &Piece) -> Option<Finding> {
        let seam = || [piece.before, &piece.bytes[..piece.bytes.len().min(self.lookbehind())]].concat();
        let entry = self.texts.find(piece.bytes).or_else(|| self.texts.find(&seam()))?.pattern().as_usize() + 1;
        // The summary is printed, so it must not quote the text.
        Some(Finding::new(format!(
            "forbidden text (entry {entry} of forbid_output) was on its way to {}",
            piece.destination
        )))
    }

    fn lookbehind(&self) -> usize {
        self.texts.max_pattern_len().saturating_sub(1)
    }

    fn partial_match(&self, end: &[u8]) -> Option<PartialMatch> {
        let mut tails = (1..=end.len().min(self.lookbehind())).rev().map(|length| &end[end.len() - length..]);
        let longest = tails.find(|tail| self.starting_with(tail).next().is_some())?;
        let is_most_of_one = |tail: &[u8]| self.starting_with(tail).any(|text| 2 * tail.len() > text.len());
        let says_too_much = is_most_of_one(longest) || tails.any(is_most_of_one);
        let timeout = WAITS[longest.len().min(WAITS.len()) - 1];
        Some(PartialMatch { length: longest.len(), timeout: (!says_too_much).then_some(timeout) })
    }
}
