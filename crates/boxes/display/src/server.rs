//! The X server in a box.

use std::process::Command;

use cordon_sandbox::Prelude;
use cordon_store::ScreenSize;

/// Where in the box the server keeps its screen.
pub const FRAME_FILE: &str = "/run/cordon/display/Xvfb_screen0";

/// The server's only socket. An abstract name belongs to the box's network, and leaves no file among its changes.
pub(crate) const SOCKET: &[u8] = b"/tmp/.X11-unix/X0";

/// Starts the server unless it is running, and returns once it answers. If the box `has_window`, it gets the
/// desktop's keyboard layout.
pub fn prelude(size: ScreenSize, has_window: bool) -> Prelude {
    let mut script = format!("size={size}\n{}", include_str!("server.sh"));
    if has_window && let Some(keymap) = desktop_keymap() {
        // Without it the layout is the US one, which is no reason to fail.
        script += &format!("xkbcomp -w 0 - :0 >>log 2>&1 <<'END OF KEYMAP' || true\n{keymap}\nEND OF KEYMAP\n");
    }
    Prelude { script, set: vec!["DISPLAY=:0".into()], unset: vec!["WAYLAND_DISPLAY".into(), "XAUTHORITY".into()] }
}

/// The core protocol could give only the first two meanings of each key. xkbcomp comes with every X server.
fn desktop_keymap() -> Option<String> {
    let listed = Command::new("xkbcomp").args(["-w", "0"]).arg(std::env::var_os("DISPLAY")?).arg("-").output().ok()?;
    let text = String::from_utf8(listed.stdout).ok().filter(|_| listed.status.success())?;
    // It is mostly spaces, and the script must fit in one argument.
    Some(Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "))).join("\n"))
}
