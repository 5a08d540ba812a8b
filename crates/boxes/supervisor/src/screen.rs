//! What a terminal that nobody is looking at shows, so that it can be drawn for whoever attaches.

use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};
use vt100::{Callbacks, Parser};

/// Each cell takes memory.
const LONGEST_SIDE: u16 = 1000;

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub columns: u16,
    pub rows: u16,
}

impl Default for TerminalSize {
    fn default() -> Self {
        Self { columns: 80, rows: 24 }
    }
}

impl TerminalSize {
    /// Rows and columns. A terminal that was never given a size says that it has none.
    fn sides(self) -> [NonZeroU16; 2] {
        let sides = [(self.rows, Parser::DEFAULT_ROWS), (self.columns, Parser::DEFAULT_COLS)];
        sides.map(|(side, usual)| NonZeroU16::new(side.min(LONGEST_SIDE)).unwrap_or(usual))
    }
}

/// The answers to the two questions without which full-screen programs do not start.
#[derive(Default)]
struct Answers(Vec<u8>);

impl Callbacks for Answers {
    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        marker: Option<u8>,
        _: Option<u8>,
        numbers: &[&[u16]],
        last: char,
    ) {
        let (row, column) = screen.cursor_position();
        match (marker, numbers, last) {
            (None, [[6]], 'n') => self.0.extend(format!("\x1b[{};{}R", row + 1, column + 1).bytes()),
            (None, [] | [[0]], 'c') => self.0.extend(b"\x1b[?1;2c"),
            _ => {}
        }
    }
}

pub(crate) struct Screen(Parser<Answers>);

impl Screen {
    pub fn new(size: TerminalSize) -> Self {
        let [rows, columns] = size.sides();
        Self(Parser::new_with_callbacks(rows, columns, 0, Answers::default()))
    }

    /// Takes a program's output, and returns what a terminal would answer.
    pub fn show(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.0.process(bytes);
        std::mem::take(&mut self.0.callbacks_mut().0)
    }

    pub fn resize(&mut self, size: TerminalSize) {
        let [rows, columns] = size.sides();
        self.0.set_size(rows, columns);
    }

    /// What makes a terminal in its usual state look and behave like this one.
    pub fn drawing(&self) -> Vec<u8> {
        let screen = self.0.screen();
        [if screen.alternate_screen() { "\x1b[?1049h" } else { "" }, &screen.state_formatted()].concat().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drawing_gives_the_same_screen_and_asks_nothing() {
        let (mut first, mut second) = (Screen::new(TerminalSize::default()), Screen::new(TerminalSize::default()));
        assert_eq!(first.show(b"gone\x1b[?1049h\x1b[?2004h\x1b[3;5H\x1b[1mbold\x1b[6n\x1b[c"), b"\x1b[3;9R\x1b[?1;2c");
        assert_eq!(second.show(&first.drawing()), b"");
        let screen = second.0.screen();
        assert_eq!((screen.contents().as_str(), screen.cursor_position()), ("\n\n    bold", (2, 8)));
        assert!(screen.alternate_screen() && screen.bracketed_paste() && screen.bold());
    }
}
