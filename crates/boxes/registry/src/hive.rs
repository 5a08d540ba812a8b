//! One registry file, as a tree.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::name::Name;

/// Where in the registry a file belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    Machine,
    User,
    DefaultUser,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hive {
    /// The lines before the first key, which are kept as they are.
    pub(crate) preamble: String,
    pub(crate) top: Key,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Key {
    /// When it, a value of it or the list of its subkeys last changed. A key that only holds others is not written,
    /// and has none.
    pub changed: Option<Time>,
    pub nature: Nature,
    pub values: BTreeMap<Name, Value>,
    pub subkeys: BTreeMap<Name, Key>,
}

/// What a key is, apart from its contents.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Nature {
    pub class: Vec<u16>,
    /// It stands for the key that its `SymbolicLinkValue` names.
    pub is_link: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub kind: u32,
    pub data: Vec<u8>,
}

/// Tenths of a microsecond since 1601.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub(crate) u64);

impl Root {
    /// The root of a file in a Wine prefix with this name.
    pub fn of_file(name: &[u8]) -> Option<Self> {
        match name {
            b"system.reg" => Some(Self::Machine),
            b"user.reg" => Some(Self::User),
            b"userdef.reg" => Some(Self::DefaultUser),
            _ => None,
        }
    }

    pub(crate) fn short_name(self) -> &'static str {
        match self {
            Self::Machine => "HKLM",
            Self::User => "HKCU",
            Self::DefaultUser => r"HKU\.Default",
        }
    }

    pub(crate) fn long_name(self) -> &'static str {
        match self {
            Self::Machine => "HKEY_LOCAL_MACHINE",
            Self::User => "HKEY_CURRENT_USER",
            Self::DefaultUser => r"HKEY_USERS\.Default",
        }
    }
}

impl Key {
    /// The key at `path`, which is made if need be.
    pub fn make(&mut self, path: &[Name]) -> &mut Self {
        path.iter().fold(self, |key, name| key.subkeys.entry(name.clone()).or_default())
    }

    pub fn find(&mut self, path: &[Name]) -> Option<&mut Self> {
        path.iter().try_fold(self, |key, name| key.subkeys.get_mut(name))
    }
}

impl Value {
    pub(crate) const STRING: u32 = 1;
    pub(crate) const EXPANDING_STRING: u32 = 2;
    pub(crate) const BINARY: u32 = 3;
    pub(crate) const DWORD: u32 = 4;
    pub(crate) const STRINGS: u32 = 7;
    const QWORD: u32 = 11;

    pub(crate) fn is_textual(&self) -> bool {
        matches!(self.kind, Self::STRING | Self::EXPANDING_STRING | Self::STRINGS)
    }

    /// Its text without the last NUL, if it is of a textual kind and has one.
    pub(crate) fn text(&self) -> Option<Vec<u16>> {
        let (units @ [.., [0, 0]], []) = self.data.as_chunks() else { return None };
        self.is_textual().then(|| units[..units.len() - 1].iter().map(|unit| u16::from_le_bytes(*unit)).collect())
    }

    pub(crate) fn dword(&self) -> Option<u32> {
        self.data[..].try_into().ok().filter(|_| self.kind == Self::DWORD).map(u32::from_le_bytes)
    }

    /// A few words for a person, which still need escaping for a terminal.
    pub fn brief(&self) -> String {
        const LONGEST: usize = 200;
        let qword = self.data[..].try_into().ok().filter(|_| self.kind == Self::QWORD).map(u64::from_le_bytes);
        match (self.text(), self.dword().map(u64::from).or(qword)) {
            (Some(text), _) => {
                let shown = String::from_utf16_lossy(&text[..text.len().min(LONGEST)]);
                let strings = shown.strip_suffix('\0').unwrap_or(&shown).replace('\0', "\", \"");
                format!("\"{strings}\"{}", if text.len() > LONGEST { " and more" } else { "" })
            }
            (_, Some(number)) => number.to_string(),
            _ => format!("{} bytes of type {}", self.data.len(), self.kind),
        }
    }
}

impl Time {
    const PER_SECOND: u64 = 10_000_000;
    const UNIX_EPOCH: u64 = 11_644_473_600;

    pub(crate) fn from_unix(seconds: u64) -> Self {
        Self(seconds.saturating_add(Self::UNIX_EPOCH).saturating_mul(Self::PER_SECOND))
    }

    pub(crate) fn unix(self) -> u64 {
        (self.0 / Self::PER_SECOND).saturating_sub(Self::UNIX_EPOCH)
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self(Self::from_unix(since.as_secs()).0.saturating_add((since.subsec_nanos() / 100).into()))
    }
}
