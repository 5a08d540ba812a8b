//! What Wine rewrites by itself whenever it starts. It is neither listed nor committed: the host's Wine keeps its own.

use crate::Root;
use crate::name::{Name, begins_with};

/// Its name in older versions of Wine, and in newer ones.
const CONTROL_SETS: [&str; 2] = [r"system\currentcontrolset", r"system\controlset001"];

/// The devices that it finds, such as displays, mice and keyboards: keys within the control set.
const DEVICES: &[&str] = &[
    r"control\class\{4d36e968-e325-11ce-bfc1-08002be10318}",
    r"control\class\{4d36e96e-e325-11ce-bfc1-08002be10318}",
    r"control\deviceclasses",
    r"control\video",
    r"enum",
    r"hardware profiles",
];

/// Keys, each with all that is beneath it.
const KEYS: &[(Root, &str)] = &[
    // More of the devices that it finds.
    (Root::Machine, r"software\microsoft\windows\currentversion\mmdevices"),
    (Root::Machine, r"system\mounteddevices"),
    (Root::Machine, r"software\wine\ports"),
    (Root::Machine, r"software\microsoft\windows nt\currentversion\networkcards"),
    // Its lists of the host's fonts.
    (Root::User, r"software\wine\fonts\cache"),
    (Root::User, r"software\wine\fonts\external fonts"),
];

pub fn is_wines_own(root: Root, key: &[Name]) -> bool {
    let is_in_control_set = root == Root::Machine && CONTROL_SETS.iter().any(|set| begins_with(key.iter(), set));
    is_in_control_set && DEVICES.iter().any(|pattern| begins_with(key.iter().skip(2), pattern))
        || KEYS.iter().any(|&(of, pattern)| of == root && begins_with(key.iter(), pattern))
}
