//! The paths by which users name keys and values.

use crate::edit::{Edit, Item};
use crate::hive::Root;
use crate::name::Name;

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
        Some(Self { path: canonical(&[root, rest].concat()) })
    }

    /// Whether it is the path of `edit` itself.
    pub fn names(&self, edit: &Edit) -> bool {
        let path = canonical(&edit.path());
        matches!(path.strip_prefix(&self.path[..]), Some([] | [BACKSLASH]))
    }

    pub fn selects(&self, edit: &Edit) -> bool {
        let path = canonical(&edit.path());
        // A value's own name may have backslashes, which lead to nothing beneath.
        let in_name = if let Item::Value { name, .. } = &edit.item { name.0.len() } else { 0 };
        match path.strip_prefix(&self.path[..]) {
            Some([]) => true,
            Some(rest) => rest.len() >= in_name && (rest[0] == BACKSLASH || self.path.ends_with(&[BACKSLASH])),
            None => false,
        }
    }
}

/// A path in the form in which it is compared. Newer versions of Wine keep the control set under its number, as Windows does,
/// and `CurrentControlSet` is a link to that.
fn canonical(path: &str) -> Vec<u16> {
    let folded = |text| Vec::from_iter(Name::new(text).folded());
    let path = folded(path);
    match path.strip_prefix(&folded(r"HKLM\System\CurrentControlSet")[..]) {
        Some(rest @ ([] | [BACKSLASH, ..])) => [&folded(r"HKLM\System\ControlSet001"), rest].concat(),
        _ => path,
    }
}
