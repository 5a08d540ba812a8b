//! Judges the name of a variable, a setting, an option or a header.

use crate::patterns::*;

/// A name as its words: `npm_config_authToken` is npm, config, auth, token.
pub struct Name<'a>(Vec<&'a [u8]>);

pub fn is_among(word: &[u8], list: &[&str]) -> bool {
    list.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
}

impl<'a> Name<'a> {
    pub fn new(name: &'a [u8]) -> Self {
        let parts = name.split(|byte| !byte.is_ascii_alphanumeric());
        let words = parts.flat_map(|part| part.chunk_by(|a, b| !(a.is_ascii_lowercase() && b.is_ascii_uppercase())));
        Self(words.collect())
    }

    /// `LS_COLORS` and its like are long, and full of such text as `*passwd=01;31`.
    pub fn is_colour_table(&self) -> bool {
        matches!(self.0[..], [_, b"COLORS"])
    }

    pub fn is_public(&self) -> bool {
        self.0.iter().any(|word| is_among(word, PUBLIC_WORDS))
    }

    pub fn names_secret(&self) -> bool {
        // git's `GIT_CONFIG_KEY_0` names a setting, and git fails without it.
        if matches!(self.0[..], [b"GIT", b"CONFIG", b"KEY", _]) {
            return false;
        }
        self.has_secret_pair() || (self.secret_word().is_some() && !is_among(self.last(), ABOUT_A_SECRET))
    }

    pub fn ends_in_secret(&self) -> bool {
        self.secret_word().is_some_and(|at| at + 1 == self.0.len())
    }

    /// Whether `value` is a secret, given that it goes under this name.
    pub fn holds_secret(&self, value: &[u8]) -> bool {
        if !self.names_secret() || value.is_empty() || is_among(value, SWITCHES) {
            return false;
        }
        // A password may be a number, but `MAX_TOKENS` and `TOKEN_BUDGET` are amounts.
        let is_amount = value.len() < 10 && value.iter().all(u8::is_ascii_digit);
        !is_amount || (self.secret_word() == Some(self.0.len() - 1) && !is_among(self.last(), &["tokens", "keys"]))
    }

    fn last(&self) -> &[u8] {
        self.0.last().copied().unwrap_or_default()
    }

    fn has_secret_pair(&self) -> bool {
        self.0
            .windows(2)
            .any(|pair| SECRET_PAIRS.iter().any(|(a, b)| is_among(pair[0], &[a]) && is_among(pair[1], &[b])))
    }

    /// The place of the last word that names a secret.
    fn secret_word(&self) -> Option<usize> {
        (0..self.0.len()).rfind(|&at| {
            let digits = self.0[at].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
            let word = &self.0[at][..self.0[at].len() - digits];
            let ends_in = |end: &&str| word.len() >= end.len() && is_among(&word[word.len() - end.len()..], &[end]);
            SECRET_ENDINGS.iter().any(ends_in)
                || (is_among(word, SECRET_WORDS)
                    && (self.0.len() > 1 || is_among(word, ALSO_ALONE))
                    && (at + 1 == self.0.len() || !is_among(word, ONLY_LAST))
                    && !(at > 0 && is_among(self.0[at - 1], HARMLESS_BEFORE)))
        })
    }
}
