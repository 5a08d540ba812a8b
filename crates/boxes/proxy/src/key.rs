//! A key, and the placeholder that a box has instead.

use std::ffi::OsStr;
use std::ops::RangeInclusive;

use cordon_base::{Diagnostic, Result};
use serde::{Deserialize, Serialize};

/// A shorter key would be masked where it occurs by chance, which would also tell what it is.
pub(crate) const LENGTH: RangeInclusive<usize> = 8..=8192;

/// It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Serialize, Deserialize)]
pub struct Key {
    variable: String,
    host: String,
    value: String,
}

impl Key {
    /// `host` is in lower case, with no final dot. Blanks around `value` are no part of the key.
    pub fn new(variable: &str, host: &str, value: &OsStr) -> Result<Self> {
        let is_printable = |text: &&str| text.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
        let fault = match value.to_str().map(str::trim).filter(is_printable) {
            Some(value) if LENGTH.contains(&value.len()) => {
                return Ok(Self { variable: variable.into(), host: host.into(), value: value.into() });
            }
            Some(_) => format!("it must have {} to {} characters", LENGTH.start(), LENGTH.end()),
            None => "it must be one line of ASCII text, to fit in a header".into(),
        };
        let remedy = format_args!("check its value, or let the box have it with --env {variable} in place of --secret");
        Err(Diagnostic::new(format_args!("{variable} cannot be used as a key: {fault}"), remedy))
    }

    pub fn variable(&self) -> &str {
        &self.variable
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub(crate) fn value(&self) -> &str {
        &self.value
    }

    /// It tells nothing of the key, and is the same in every run, so a program may keep it in its settings. It needs no
    /// escaping in a URL, and no placeholder is part of another.
    pub fn placeholder(&self) -> String {
        format!("cordon-secret-{}-placeholder", self.variable)
    }

    /// Returns `text` with the placeholder wherever it had the key, or `None` if it had that nowhere.
    pub fn conceal(&self, text: &[u8]) -> Option<Vec<u8>> {
        replace(text, &self.value, &self.placeholder(), usize::MAX)
    }

    /// The reverse of [`Self::conceal`]. It stops after a few, so that a small request cannot become a huge one.
    pub(crate) fn reveal(&self, text: &[u8]) -> Option<Vec<u8>> {
        replace(text, &self.placeholder(), &self.value, 4)
    }
}

fn replace(text: &[u8], from: &str, to: &str, most: usize) -> Option<Vec<u8>> {
    let (mut replaced, mut done) = (Vec::new(), 0);
    for start in memchr::memmem::find_iter(text, from).take(most) {
        replaced.extend(&text[done..start]);
        replaced.extend(to.bytes());
        done = start + from.len();
    }
    (done > 0).then(|| [&replaced, &text[done..]].concat())
}
