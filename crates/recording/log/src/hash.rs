//! The one hash function of recordings.

use std::fmt;
use std::str::FromStr;

use cordon_base::Result;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::error::damaged;

/// A BLAKE3 hash: the name of stored content, or the head of a recording's chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    /// The hash in a record's field.
    pub fn from_field(field: &[u8]) -> Result<Self> {
        field.try_into().map(Self).map_err(|_| damaged("a hash has the wrong length"))
    }
}

impl From<blake3::Hash> for Hash {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(formatter)
    }
}

impl FromStr for Hash {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        blake3::Hash::from_hex(text.trim()).map(Self::from).map_err(|_| "a hash is 64 hexadecimal digits")
    }
}
