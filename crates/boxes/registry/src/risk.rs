//! Which edits would make Wine run the box's code unasked.

use crate::name::{Name, begins_with};
use crate::{Edit, Item};

/// Why the places matter, and the places, under any root. A key stands for all that is in it.
const PLACES: &[(&str, &[&str])] = &[
    (
        "autostart: runs when Windows starts",
        &[
            r"software\microsoft\windows\currentversion\run*",
            r"software\microsoft\windows\currentversion\policies\explorer\run",
            r"software\microsoft\windows\currentversion\shellserviceobjectdelayload",
            r"software\microsoft\windows nt\currentversion\windows\load",
            r"software\microsoft\windows nt\currentversion\windows\run",
            r"software\microsoft\active setup",
            r"software\microsoft\command processor",
            r"system\*\control\session manager\bootexecute",
            r"system\*\control\session manager\pendingfilerenameoperations*",
        ],
    ),
    (
        "moves the Startup folder, whose programs run when Windows starts",
        &[
            r"software\microsoft\windows\currentversion\explorer\*\startup",
            r"software\microsoft\windows\currentversion\explorer\*\common startup",
        ],
    ),
    (
        "Windows service: starts with Windows",
        &[r"system\*\services", r"software\microsoft\windows nt\currentversion\svchost"],
    ),
    ("Winlogon: runs at every logon", &[r"software\microsoft\windows nt\currentversion\winlogon"]),
    (
        "file association: runs when such a file or link is opened",
        &[
            r"software\classes\.*",
            r"software\classes\*\shell*",
            r"software\classes\*\curver",
            r"software\classes\*\*\shell*",
            r"software\microsoft\windows\currentversion\explorer\fileexts",
            r"software\microsoft\windows\shell\associations",
            r"software\wine\winebrowser",
        ],
    ),
    (
        "puts code into other programs, or in their place",
        &[
            r"software\microsoft\windows nt\currentversion\windows\appinit_dlls",
            r"software\microsoft\windows nt\currentversion\image file execution options",
            r"software\microsoft\windows nt\currentversion\aedebug",
            r"software\wine\dlloverrides",
            r"software\wine\appdefaults\*\dlloverrides",
        ],
    ),
    ("sets the environment of every program", &["environment", r"system\*\control\session manager\environment"]),
];

impl Edit {
    /// Why committing it would be risky, if it would.
    pub fn risk(&self) -> Option<&'static str> {
        let name = match &self.item {
            _ if self.through_link => return Some("a link to another key, which could be any"),
            // A key does nothing by itself.
            Item::Key { .. } => return None,
            Item::Value { name, .. } => name,
        };
        // The 32-bit view of the registry is as potent as the other.
        let names = || self.key.iter().filter(|name: &&Name| !name.fits("wow6432node")).chain([name]);
        let has = |places: &[&str]| places.iter().any(|place| begins_with(names(), place));
        PLACES.iter().find(|(_, places)| has(places)).map(|(reason, _)| *reason)
    }
}
