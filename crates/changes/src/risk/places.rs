//! The paths that the system and common tools act on by themselves.

use std::path::{Path, PathBuf};

use crate::meta::Kind;

/// Why the paths matter, and the paths. `~` is any home directory, and a folder stands for all that is in it.
const PLACES: &[(&str, &str)] = &[
    (
        "shell start-up file: runs in every new shell",
        "~/.profile ~/.bashrc ~/.bashrc.d ~/.bash_profile ~/.bash_login ~/.bash_logout ~/.bash_aliases \
         ~/.bash_completion ~/.local/share/bash-completion ~/.zshenv ~/.zprofile ~/.zshrc ~/.zlogin ~/.zlogout \
         ~/.kshrc ~/.mkshrc ~/.cshrc ~/.tcshrc ~/.login ~/.logout ~/.config/fish ~/.config/nushell ~/.cargo/env \
         /etc/profile /etc/profile.d /etc/bash.bashrc /etc/bashrc /etc/bash_completion /etc/bash_completion.d \
         /etc/zsh /etc/zshenv /etc/zprofile /etc/zshrc /etc/csh.cshrc /etc/csh.login /etc/fish",
    ),
    (
        "sets the environment of every login",
        "~/.pam_environment ~/.config/environment.d ~/.ssh/environment /etc/environment /etc/environment.d",
    ),
    (
        "cron job: runs on a schedule",
        "/etc/crontab /etc/anacrontab /etc/cron.d /etc/cron.hourly /etc/cron.daily /etc/cron.weekly /etc/cron.monthly \
         /etc/cron.yearly /var/spool/cron /var/spool/at",
    ),
    (
        "systemd unit: starts as a service",
        "~/.config/systemd ~/.local/share/systemd /etc/systemd /lib/systemd /usr/lib/systemd /usr/local/lib/systemd \
         /usr/share/systemd /etc/xdg/systemd",
    ),
    (
        "runs at boot, or when a device appears",
        "/boot /etc/rc.local /etc/init.d /etc/inittab /etc/fstab /etc/udev /usr/lib/udev /etc/modprobe.d /etc/modules \
         /etc/modules-load.d /etc/tmpfiles.d /etc/sysctl.conf /etc/sysctl.d /usr/lib/modules",
    ),
    (
        "autostart: runs when the desktop starts",
        "~/.config/autostart ~/.config/autostart-scripts ~/.config/plasma-workspace ~/.local/share/dbus-1/services \
         ~/.xinitrc ~/.xprofile ~/.xsession ~/.xsessionrc /etc/xdg/autostart /etc/X11/Xsession.d /etc/X11/xinit",
    ),
    ("authorized_keys: lets someone log in by SSH", "~/.ssh/authorized_keys ~/.ssh/authorized_keys2"),
    ("SSH configuration: can run commands", "~/.ssh/config ~/.ssh/rc /etc/ssh"),
    ("sudoers: says who may become root", "/etc/sudoers /etc/sudoers.d /etc/sudo.conf /etc/doas.conf /etc/polkit-1"),
    (
        "says who may log in",
        "/etc/passwd /etc/shadow /etc/group /etc/gshadow /etc/pam.d /etc/pam.conf /etc/security /etc/nsswitch.conf",
    ),
    ("dynamic loader: puts code into every program", "/etc/ld.so.preload /etc/ld.so.conf /etc/ld.so.conf.d"),
    (super::git::CONFIG, "~/.gitconfig ~/.config/git/config /etc/gitconfig"),
    (
        "start-up file of a common tool: can run commands",
        "~/.vimrc ~/.vim/plugin ~/.config/nvim ~/.emacs ~/.emacs.d/init.el ~/.tmux.conf ~/.gdbinit ~/.cargo/config \
         ~/.cargo/config.toml /etc/apt/apt.conf /etc/apt/apt.conf.d",
    ),
];

/// Every such path with its reason, for these homes and for `config` as one more `~/.config`.
pub(super) fn all(homes: &[PathBuf], config: Option<&Path>) -> Vec<(PathBuf, &'static str)> {
    let mut all = Vec::new();
    for &(reason, paths) in PLACES {
        for path in paths.split_whitespace() {
            match path.strip_prefix("~/") {
                Some(path) => all.extend(homes.iter().map(|home| (home.join(path), reason))),
                None => all.push((path.into(), reason)),
            }
            all.extend(config.zip(path.strip_prefix("~/.config/")).map(|(config, path)| (config.join(path), reason)));
        }
    }
    all
}

/// Why a path matters to Wine, which may have a prefix anywhere, and ignores case.
pub(super) fn of_windows(path: &Path, kind: Kind) -> Option<&'static str> {
    const STARTUP: &str = "/start menu/programs/startup/";
    let path = path.to_string_lossy().to_ascii_lowercase() + "/";
    let leads_to_startup =
        kind == Kind::Symlink && ["/start menu/", "/start menu/programs/"].iter().any(|it| path.ends_with(it));
    if path.contains(STARTUP) || leads_to_startup {
        return Some("Startup folder: runs when Windows starts");
    }
    // Wine writes these to offer a Windows program's associations to the host's desktop.
    let is_association =
        ["/applications/wine-extension-", "/applications/wine-protocol-"].iter().any(|it| path.contains(it));
    is_association.then_some("file association: runs when such a file or link is opened")
}
