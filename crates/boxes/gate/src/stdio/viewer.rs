//! The caller's side of a terminal that belongs to a service, and that goes on when the caller leaves.

use std::io::{self, IsTerminal, Write};

use cordon_base::OrLog;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use super::escape_filter::EscapeFilter;

/// Undoes what a full-screen program sets: colours, a hidden cursor, the keypad, reports of the mouse, the focus and
/// pastes, the encodings of keys, the scrolling region, and the other screen. The cursor stays where it is.
const USUAL_MODES: &[u8] = b"\x1b[m\x1b[?25h\x1b[?1l\x1b>\x1b[?9;1000;1002;1003;1004;1005;1006;2004l\x1b[<99u\x1b[>4m\
    \x1b7\x1b[r\x1b[?1047l\x1b8\r\n";

/// The columns and rows of the caller's terminal, if it has one that knows them.
pub fn terminal_size() -> Option<(u16, u16)> {
    let size = [stdout(), stdin(), stderr()].into_iter().find_map(|stream| tcgetwinsize(stream).ok())?;
    (size.ws_col != 0 && size.ws_row != 0).then_some((size.ws_col, size.ws_row))
}

/// While this lasts, the caller's terminal is raw. Afterwards it is as it was.
pub struct Viewer {
    saved: Option<Termios>,
    filter: EscapeFilter,
}

impl Viewer {
    pub fn new() -> io::Result<Self> {
        let saved = io::stdin().is_terminal().then(|| tcgetattr(stdin())).transpose()?;
        if let Some(mut raw) = saved.clone() {
            raw.make_raw();
            tcsetattr(stdin(), OptionalActions::Drain, &raw)?;
        }
        // An answer reaches the program only from a terminal that is being read.
        let filter = if saved.is_some() { EscapeFilter::live() } else { EscapeFilter::replayed() };
        Ok(Self { saved, filter })
    }

    pub fn show(&mut self, bytes: &[u8]) -> io::Result<()> {
        write_now(&self.filter.sift(bytes))
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        if io::stdout().is_terminal() {
            write_now(USUAL_MODES).or_log("reset the terminal");
        }
        if let Some(saved) = &self.saved {
            // Flushing drops the answers to the program's last questions, before a shell can read them.
            tcsetattr(stdin(), OptionalActions::Flush, saved).or_log("restore the terminal");
        }
    }
}

fn write_now(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush())
}
