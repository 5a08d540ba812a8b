//! Text that must not leave.

use aho_corasick::{AhoCorasick, BuildError};
use cordon_gate::hold::Piece;

use crate::{Finding, Scanner};

#[derive(Clone)]
pub struct Output(AhoCorasick);

impl Output {
    /// None of the texts may be empty.
    pub fn new(forbidden: &[String]) -> Result<Self, BuildError> {
        AhoCorasick::new(forbidden).map(Self)
    }
}

impl Scanner for Output {
    fn name(&self) -> &'static str {
        "output"
    }

    fn screen(&self, piece: &Piece) -> Option<Finding> {
        let seam = || [piece.before, &piece.bytes[..piece.bytes.len().min(self.lookbehind())]].concat();
        let entry = self.0.find(piece.bytes).or_else(|| self.0.find(&seam()))?.pattern().as_usize() + 1;
        // The summary is printed, so it must not quote the text.
        Some(Finding::new(format!("forbidden text (entry {entry} of forbid_output) was on its way to {}", piece.way)))
    }

    fn lookbehind(&self) -> usize {
        self.0.max_pattern_len().saturating_sub(1)
    }
}
