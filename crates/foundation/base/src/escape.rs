//! Showing text that a hostile program chose.

use std::ffi::OsStr;
use std::fmt::{self, Display, Write};
use std::os::unix::ffi::OsStrExt;

/// A name, made safe for a terminal and kept on one line. Different names never look alike for want of an escape.
pub fn escape(name: &(impl AsRef<OsStr> + ?Sized)) -> impl Display + '_ {
    Escaped { bytes: name.as_ref().as_bytes(), verbatim: &[] }
}

/// A line of a file, made safe for a terminal. Tabs and backslashes stay as they are.
pub fn escape_line(line: &[u8]) -> impl Display + '_ {
    Escaped { bytes: line, verbatim: &['\t', '\\'] }
}

/// One word for a shell, fit to show as part of a command to type.
pub fn shell_word(word: &(impl AsRef<OsStr> + ?Sized)) -> String {
    let bytes = word.as_ref().as_bytes();
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte);
    match str::from_utf8(bytes) {
        Ok(text) if !text.is_empty() && bytes.iter().all(plain) => text.to_owned(),
        Ok(text) if !text.contains(deceives) => format!("'{}'", text.replace('\'', r"'\''")),
        _ => format!("$'{}'", bytes.escape_ascii()),
    }
}

/// Whether a character drives the terminal, reorders the text around it, or cannot be seen.
fn deceives(it: char) -> bool {
    it.is_control()
        || matches!(it, '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(it, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

struct Escaped<'a> {
    bytes: &'a [u8],
    verbatim: &'static [char],
}

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.bytes.utf8_chunks() {
            for it in chunk.valid().chars() {
                match it {
                    _ if self.verbatim.contains(&it) || !(it == '\\' || deceives(it)) => out.write_char(it)?,
                    _ if it.is_ascii() => write!(out, "{}", (it as u8).escape_ascii())?,
                    _ => write!(out, "{}", it.escape_unicode())?,
                }
            }
            write!(out, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_reaches_the_terminal_but_visible_text() {
        let name = OsStr::from_bytes(b"caf\xc3\xa9 \x1b[2J\n\\n\xff\xe2\x80\xae\xc2\x9b");
        assert_eq!(escape(name).to_string(), r"café \x1b[2J\n\\n\xff\u{202e}\u{9b}");
        assert_eq!(escape_line(b"\ta\\b\r").to_string(), "\ta\\b\\r");
    }

    #[test]
    fn shell_words_are_quoted_only_as_far_as_needed() {
        assert_eq!(shell_word("src/a-1.c"), "src/a-1.c");
        assert_eq!(shell_word(""), "''");
        assert_eq!(shell_word("it's $HOME"), r"'it'\''s $HOME'");
        assert_eq!(shell_word("a\n'b"), r"$'a\n\'b'");
    }
}
