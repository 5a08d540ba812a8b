//! Giving a box an X server of its own, and a window on the desktop.

use std::path::PathBuf;

use cordon_base::{Context, Diagnostic, Result};
use cordon_display::{Viewer, Window};
use cordon_gate::hold::Hold;
use cordon_sandbox::Config;
use cordon_store::StoredBox;

/// Adds the display to `config`. Its pixels wait for `hold`. Returns a note if the desktop will not have the window.
pub(crate) fn add(config: &mut Config, stored: &StoredBox, hold: Hold) -> Result<Option<String>> {
    find_server().cannot("give the box a display")?;
    let (name, size) = (stored.name(), stored.options().display_size.unwrap_or_default());
    let has_desktop = std::env::var_os("DISPLAY").is_some_and(|desktop| !desktop.is_empty());
    let window = has_desktop.then(|| Window::new(&format!("{name} - cordon"), size));
    config.prelude = Some(cordon_display::prelude(size, matches!(window, Some(Ok(_)))));
    match window {
        Some(Ok(window)) => {
            config
                .attachments
                .push(Box::new(|root, inside| Ok(Box::new(Viewer::start(window, root.clone(), inside, hold)?))));
            Ok(None)
        }
        Some(Err(why)) => Ok(Some(format!(
            "cannot open a window on the desktop that DISPLAY names: {why}\n\
             the box runs without one; see it with `cordon screenshot {name} -o FILE.png`"
        ))),
        None => Ok(None),
    }
}

pub fn find_server() -> Result<PathBuf> {
    find_program("Xvfb", "xvfb")
}

/// Looks for `name` on `PATH`. Debian has it in `package`.
pub fn find_program(name: &str, package: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|directory| directory.join(name)).find(|it| it.is_file());
    let remedy = format_args!("install it, on Debian with `sudo apt install {package}`");
    found.ok_or_else(|| Diagnostic::new(format_args!("{name} is not on PATH"), remedy))
}
