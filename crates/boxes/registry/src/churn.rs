//! What Wine rewrites by itself whenever it starts. It is neither listed nor committed: the host's Wine keeps its own.

use crate::Root;
use crate::name::{Name, begins_with};

/// Keys, each with all that is beneath it.
const KEYS: &[(Root, &str)] = &[
    // The devices that it finds: displays, monitors, mice, keyboards and sound.
    (Root::Machine, r"system\currentcontrolset\control\class\{4d36e968-e325-11ce-bfc1-08002be10318}"),
    (Root::Machine, r"system\currentcontrolset\control\class\{4d36e96e-e325-11ce-bfc1-08002be10318}"),
    (Root::Machine, r"system\currentcontrolset\control\deviceclasses"),
    (Root::Machine, r"system\currentcontrolset\control\video"),
    (Root::Machine, r"system\currentcontrolset\enum"),
    (Root::Machine, r"system\currentcontrolset\hardware profiles"),
    (Root::Machine, r"software\microsoft\windows\currentversion\mmdevices"),
    (Root::Machine, r"system\mounteddevices"),
    (Root::Machine, r"software\wine\ports"),
    (Root::Machine, r"software\microsoft\windows nt\currentversion\networkcards"),
    // Its lists of the host's fonts.
    (Root::User, r"software\wine\fonts\cache"),
    (Root::User, r"software\wine\fonts\external fonts"),
];

pub fn is_wines_own(root: Root, key: &[Name]) -> bool {
    KEYS.iter().any(|&(of, pattern)| of == root && begins_with(key.iter(), pattern))
}
