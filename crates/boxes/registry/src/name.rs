//! The names of keys and values, and the paths that users type.

use std::cmp::Ordering;
use std::fmt::{self, Display};

use crate::{Edit, Item, Root};

/// UTF-16 that need not be well formed. As in Windows, case is kept but does not count.
#[derive(Clone, Debug, Default)]
pub struct Name(pub Vec<u16>);

/// How a path names the value that has no name.
pub const DEFAULT: &str = "(Default)";

impl Name {
    pub fn new(text: &str) -> Self {
        Self(text.encode_utf16().collect())
    }

    fn folded(&self) -> impl Iterator<Item = u16> {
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

/// A value, or a key with all that is in it, as a user names it.
#[derive(Debug)]
pub struct Selector {
    path: Vec<u16>,
}

const BACKSLASH: u16 = b'\\' as u16;

impl Selector {
    /// `None` if `text` does not begin with a root, such as `HKCU` or `HKEY_CURRENT_USER`.
    pub fn new(text: &str) -> Option<Self> {
        let (root, rest) = text.split_at(text.find('\\').unwrap_or(text.len()));
        let root = match &*root.to_ascii_uppercase() {
            "HKCU" | "HKEY_CURRENT_USER" => Root::User.short_name(),
            "HKLM" | "HKEY_LOCAL_MACHINE" => Root::Machine.short_name(),
            "HKCR" | "HKEY_CLASSES_ROOT" => r"HKLM\Software\Classes",
            "HKU" | "HKEY_USERS" => "HKU",
            _ => return None,
        };
        Some(Self { path: Name::new(&[root, rest].concat()).folded().collect() })
    }

    /// Whether it is the path of `edit` itself.
    pub fn names(&self, edit: &Edit) -> bool {
        let path: Vec<u16> = Name::new(&edit.path()).folded().collect();
        matches!(path.strip_prefix(&self.path[..]), Some([] | [BACKSLASH]))
    }

    pub fn selects(&self, edit: &Edit) -> bool {
        let path: Vec<u16> = Name::new(&edit.path()).folded().collect();
        // A value's own name may have backslashes, which lead to nothing beneath.
        let in_name = if let Item::Value { name, .. } = &edit.item { name.0.len() } else { 0 };
        match path.strip_prefix(&self.path[..]) {
            Some([]) => true,
            Some(rest) => rest.len() >= in_name && (rest[0] == BACKSLASH || self.path.ends_with(&[BACKSLASH])),
            None => false,
        }
    }
}
