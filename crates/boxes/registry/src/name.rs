//! The names of keys and values.

use std::cmp::Ordering;
use std::fmt::{self, Display};

/// UTF-16 that need not be well formed. As in Windows, case is kept but does not count.
#[derive(Clone, Debug, Default)]
pub struct Name(pub Vec<u16>);

/// How a path names the value that has no name.
pub const DEFAULT: &str = "(Default)";

impl Name {
    pub fn new(text: &str) -> Self {
        Self(text.encode_utf16().collect())
    }

    pub fn folded(&self) -> impl Iterator<Item = u16> {
        self.0.iter().copied().map(fold)
    }

    /// Whether it fits `pattern`, which is in lower case, and stands for any ending with a last `*`.
    pub fn fits(&self, pattern: &str) -> bool {
        match pattern.strip_suffix('*') {
            Some(start) => self.folded().take(start.len()).eq(start.encode_utf16()),
            None => self.folded().eq(pattern.encode_utf16()),
        }
    }
}

fn fold(unit: u16) -> u16 {
    match u8::try_from(unit) {
        Ok(ascii @ ..0x80) => ascii.to_ascii_lowercase().into(),
        _ => char::from_u32(unit.into()).and_then(|it| it.to_lowercase().next()).map_or(unit, |it| it as u16),
    }
}

impl Ord for Name {
    fn cmp(&self, other: &Self) -> Ordering {
        for (&ours, &theirs) in self.0.iter().zip(&other.0) {
            if ours != theirs && fold(ours) != fold(theirs) {
                return fold(ours).cmp(&fold(theirs));
            }
        }
        self.0.len().cmp(&other.0.len())
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && self.cmp(other).is_eq()
    }
}

impl Eq for Name {}

impl Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&String::from_utf16_lossy(&self.0))
    }
}

/// Whether `names` begin with the parts of `pattern`, which backslashes divide.
pub fn begins_with<'a>(mut names: impl Iterator<Item = &'a Name>, pattern: &str) -> bool {
    pattern.split('\\').all(|part| names.next().is_some_and(|name| name.fits(part)))
}
