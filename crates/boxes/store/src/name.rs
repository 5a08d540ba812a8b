//! Box names.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Letters, digits, `-` and `_`: safe as a file name, in a shell and on a terminal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct BoxName(String);

#[derive(Debug, thiserror::Error)]
#[error("a box name is 1 to {} letters, digits, `-` and `_`, and does not start with `-`", BoxName::MAX_LENGTH)]
pub struct BadName;

impl BoxName {
    const MAX_LENGTH: usize = 64;

    /// A name for a box that the user did not name.
    pub fn fresh() -> Self {
        Self(format!("box-{:06x}", RandomState::new().hash_one(std::process::id()) >> 40))
    }

    /// A name for a box that derives from this one. `suffix` must be short, and fit for a name.
    #[must_use]
    pub fn with_suffix(&self, suffix: &str) -> Self {
        let stem = &self.0[..self.0.len().min(Self::MAX_LENGTH - 1 - suffix.len())];
        Self(format!("{stem}-{suffix}"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for BoxName {
    type Error = BadName;

    fn try_from(name: String) -> Result<Self, BadName> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
        let valid = (1..=Self::MAX_LENGTH).contains(&name.len()) && name.bytes().all(allowed) && !name.starts_with('-');
        valid.then_some(Self(name)).ok_or(BadName)
    }
}

impl FromStr for BoxName {
    type Err = BadName;

    fn from_str(name: &str) -> Result<Self, BadName> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for BoxName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_never_a_path_a_flag_or_a_recording() {
        for bad in ["", ".", "..", "a/b", "b.1", "-x", "a b", "é", &"x".repeat(65)] {
            assert!(bad.parse::<BoxName>().is_err(), "{bad}");
        }
        for good in ["b", "My_box-2", BoxName::fresh().as_str()] {
            assert_eq!(good.parse::<BoxName>().unwrap().as_str(), good);
        }
    }
}
