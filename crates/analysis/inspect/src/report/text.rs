//! Text from a box, made fit for one line of the page.

use cordon_base::escape_line;

use crate::words::shorten;

const LONGEST_TEXT: usize = 2000;

pub fn plain(text: &str) -> String {
    line(text.as_bytes())
}

pub fn line(bytes: &[u8]) -> String {
    shorten(escape_line(&bytes[..bytes.len().min(4 * LONGEST_TEXT)]).to_string(), LONGEST_TEXT)
}
