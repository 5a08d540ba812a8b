//! The paths that the system and common tools act on by themselves.
//!
//! A directory stands for all that is in it, and `*` for any part of one name.

use std::path::Path;

use crate::meta::Kind;

/// Why the paths matter, and the paths.
pub type Table = &'static [(&'static str, &'static str)];

pub const SHELL: &str = "shell start-up file: runs in every new shell";
pub const GIT_CONFIG: &str = "git config: can make git run commands";
pub const GIT_HOOK: &str = "git hook: git runs it unasked";
pub const PYTHON: &str = "Python runs it whenever it starts";
const SESSION: &str = "autostart: runs when the desktop starts";
const UNIT: &str = "systemd unit: starts as a service";
const CRON: &str = "cron job: runs on a schedule";
const SSH: &str = "SSH configuration: can run commands";
const TOOL: &str = "start-up file of a common tool: can run commands";
const FOLDER: &str = "runs when a shell enters the folder";
const EDITOR: &str = "editor settings: can run commands when a file or folder is opened";
const AGENT: &str = "coding agent's settings: can run commands, or tell the agent to";
const PACKAGES: &str = "package manager's settings: can run commands, or change what is installed";

/// Files with these reasons are read as shell scripts, for the other files that they source or run.
pub const SCRIPTS: &[&str] = &[SHELL, GIT_HOOK, SESSION, UNIT, CRON, SSH, TOOL, FOLDER];

/// `~` is any home directory. Variables are as the environment and the start-up files before them set them.
pub const FIXED: Table = &[
    (
        SHELL,
        "/etc/profile /etc/profile.d /etc/bash.bashrc /etc/bashrc /etc/bash.bash_logout /etc/bash_completion \
         /etc/bash_completion.d /etc/zsh /etc/zshenv /etc/zprofile /etc/zshrc /etc/zlogin /etc/csh.cshrc /etc/csh.login \
         /etc/fish /usr/share/fish/vendor_conf.d ~/.profile ~/.bashrc ~/.bashrc.d ~/.bash_profile ~/.bash_login \
         ~/.bash_logout ~/.bash_aliases ~/.bash_completion ~/.local/share/bash-completion ~/.zshenv ~/.zprofile ~/.zshrc \
         ~/.zlogin ~/.zlogout ~/.zshrc.zwc ~/.zshenv.zwc $ZDOTDIR/.zshenv $ZDOTDIR/.zprofile $ZDOTDIR/.zshrc \
         $ZDOTDIR/.zlogin $ZDOTDIR/.zlogout ~/.oh-my-zsh/custom ~/.oh-my-zsh/lib ~/.kshrc ~/.mkshrc ~/.shrc ~/.cshrc \
         ~/.tcshrc ~/.login ~/.logout ~/.config/fish ~/.local/share/fish/vendor_conf.d ~/.config/nushell ~/.xonshrc \
         ~/.config/xonsh ~/.config/elvish ~/.config/powershell ~/.config/starship.toml ~/.cargo/env $BASH_ENV $ENV",
    ),
    (
        "sets the environment of every login",
        "~/.pam_environment ~/.config/environment.d ~/.ssh/environment /etc/environment /etc/environment.d /etc/default",
    ),
    (
        CRON,
        "/etc/crontab /etc/anacrontab /etc/cron.d /etc/cron.hourly /etc/cron.daily /etc/cron.weekly /etc/cron.monthly \
         /etc/cron.yearly /var/spool/cron /var/spool/at",
    ),
    (
        UNIT,
        "~/.config/systemd ~/.local/share/systemd ~/.config/containers/systemd /etc/systemd /lib/systemd /usr/lib/systemd \
         /usr/local/lib/systemd /usr/share/systemd /etc/xdg/systemd /etc/containers/systemd",
    ),
    (
        "runs at boot, at login, or when a device appears",
        "/boot /etc/rc.local /etc/rc*.d /etc/init.d /etc/inittab /etc/fstab /etc/udev /usr/lib/udev /etc/modprobe.d \
         /etc/modules /etc/modules-load.d /etc/tmpfiles.d /usr/lib/tmpfiles.d /etc/sysctl.conf /etc/sysctl.d \
         /usr/lib/modules /etc/binfmt.d /etc/grub.d /etc/kernel /etc/initramfs-tools /etc/update-motd.d /etc/supervisor \
         /etc/NetworkManager/dispatcher.d /etc/network/if-*.d /etc/dhcp/*-hooks.d /etc/dbus-1 /usr/share/dbus-1/system-services",
    ),
    (
        SESSION,
        "~/.config/autostart ~/.config/autostart-scripts ~/.config/plasma-workspace ~/.local/share/dbus-1/services \
         ~/.xinitrc ~/.xprofile ~/.xsession ~/.xsessionrc ~/.xserverrc ~/.config/i3 ~/.i3 ~/.config/sway ~/.config/hypr \
         ~/.config/niri ~/.config/awesome ~/.config/bspwm ~/.config/sxhkd ~/.config/openbox ~/.config/lxsession \
         ~/.config/waybar ~/.config/polybar ~/.local/share/gnome-shell/extensions /etc/xdg/autostart /etc/X11/Xsession.d \
         /etc/X11/xinit",
    ),
    (
        "says what runs when a file, a link or a menu entry is opened",
        "~/.local/share/applications/*.desktop ~/.config/mimeapps.list ~/.mailcap ~/Desktop/*.desktop \
         ~/.local/share/thumbnailers ~/.local/share/nautilus-python ~/.local/share/flatpak/overrides \
         ~/.mozilla/native-messaging-hosts ~/.mozilla/firefox/*/user.js ~/.mozilla/firefox/*/extensions \
         ~/.config/*/NativeMessagingHosts ~/.config/*-flags.conf",
    ),
    ("authorized_keys: lets someone log in by SSH", "~/.ssh/authorized_keys ~/.ssh/authorized_keys2"),
    (SSH, "~/.ssh/config ~/.ssh/config.d ~/.ssh/rc /etc/ssh"),
    ("sudoers: says who may become root", "/etc/sudoers /etc/sudoers.d /etc/sudo.conf /etc/doas.conf /etc/polkit-1"),
    (
        "says who may log in",
        "/etc/passwd /etc/shadow /etc/group /etc/gshadow /etc/pam.d /etc/pam.conf /etc/security /etc/nsswitch.conf \
         ~/.rhosts ~/.shosts ~/.k5login",
    ),
    ("runs when logs are rotated", "/etc/logrotate.conf /etc/logrotate.d"),
    ("says which servers are trusted", "/etc/hosts /usr/local/share/ca-certificates /etc/pki/ca-trust/source"),
    ("dynamic loader: puts code into every program", "/etc/ld.so.preload /etc/ld.so.conf /etc/ld.so.conf.d"),
    ("cordon's own settings: say what later boxes may do", "~/.config/cordon /etc/cordon"),
    (GIT_CONFIG, GIT_CONFIGS),
    (GIT_HOOK, "/usr/share/git-core/templates $GIT_TEMPLATE_DIR"),
    (
        TOOL,
        "~/.tmux.conf ~/.config/tmux ~/.tmux/plugins ~/.screenrc ~/.config/zellij ~/.inputrc ~/.gdbinit ~/.config/gdb \
         ~/.lldbinit ~/.lessfilter ~/.lesskey ~/.psqlrc ~/.sqliterc ~/.duckdbrc ~/.irbrc ~/.pryrc ~/.pdbrc ~/.ghci \
         ~/.ipython/profile_*/startup ~/.ipython/profile_*/*_config.py ~/.jupyter/*_config.* ~/.julia/config ~/.Renviron \
         ~/.octaverc ~/.local/share/jupyter/kernels ~/.node_modules ~/.node_libraries ~/.curlrc ~/.config/curlrc ~/.wgetrc \
         ~/.hgrc ~/.config/hg ~/.config/jj ~/.config/gh/config.yml ~/.local/share/gh/extensions ~/.config/lazygit/config.yml \
         ~/.docker/config.json ~/.docker/cli-plugins ~/.config/containers/containers.conf ~/.kube/config ~/.aws/config \
         ~/.aws/cli/alias ~/.terraformrc ~/.terraform.d/plugins ~/.ansible.cfg ~/.gnupg/gpg.conf ~/.gnupg/gpg-agent.conf \
         ~/.muttrc ~/.config/mutt ~/.config/neomutt ~/.forward ~/.procmailrc ~/.config/kitty ~/.config/alacritty \
         ~/.alacritty.toml ~/.wezterm.lua ~/.config/wezterm ~/.config/ghostty ~/.config/foot ~/.config/mpv/scripts \
         ~/.config/ranger ~/.config/yazi ~/.config/bat/config ~/.ripgreprc $RIPGREP_CONFIG_PATH $PYTHONSTARTUP",
    ),
    (
        FOLDER,
        "~/.config/direnv ~/.direnvrc ~/.local/share/direnv/allow ~/.local/state/mise/trusted-configs ~/.config/mise",
    ),
    (
        EDITOR,
        "~/.vimrc ~/.gvimrc ~/.vim/vimrc ~/.vim/plugin ~/.vim/autoload ~/.vim/after ~/.vim/ftplugin ~/.vim/ftdetect \
         ~/.vim/pack ~/.vim/plugged ~/.vim/bundle ~/.config/vim ~/.config/nvim ~/.local/share/nvim/site \
         ~/.local/share/nvim/lazy /etc/vim /etc/vimrc ~/.emacs ~/.emacs.el ~/.emacs.d/*.el ~/.emacs.d/*.elc ~/.emacs.d/lisp \
         ~/.emacs.d/elpa ~/.config/emacs ~/.config/doom ~/.doom.d ~/.spacemacs ~/.config/helix ~/.config/kak \
         ~/.config/micro/*.lua ~/.config/micro/plug ~/.config/zed ~/.config/sublime-text*/Packages \
         ~/.config/*/User/settings.json ~/.config/*/User/tasks.json ~/.config/*/User/keybindings.json \
         ~/.config/*/User/mcp.json ~/.vscode*/extensions ~/.vscode/argv.json ~/.vscode-server/data/Machine \
         ~/.vscode-server/server-env-setup ~/.cursor*/extensions ~/.config/JetBrains/*/*.vmoptions \
         ~/.config/JetBrains/*/tools",
    ),
    (
        AGENT,
        "~/.claude.json ~/.claude/settings*.json ~/.claude/plugins ~/.codex/config.toml ~/.config/Claude/*_config.json \
         ~/.config/opencode ~/.config/goose/config.yaml ~/.config/amp/settings.json ~/.config/crush ~/.copilot/*config.json \
         ~/.codeium/windsurf/mcp_config.json /etc/claude-code /etc/codex /etc/gemini-cli",
    ),
    (
        PACKAGES,
        "~/.cargo/config ~/.cargo/config.toml ~/.config/pip ~/.pip/pip.conf ~/.pydistutils.cfg ~/.config/uv/uv.toml \
         ~/.config/pypoetry/config.toml ~/.config/pdm ~/.config/conda ~/.conda/condarc ~/.mambarc ~/.config/pnpm \
         ~/.config/yarn/config ~/.bunfig.toml ~/.config/go/env ~/.gemrc ~/.m2/settings.xml ~/.m2/extensions.xml ~/.mavenrc \
         ~/.gradle/init.* ~/.gradle/gradle.properties ~/.sbt/*/*.sbt ~/.sbt/*/plugins ~/.lein/profiles.clj \
         ~/.config/composer/*.json ~/.composer/*.json ~/.nuget/NuGet ~/.config/NuGet ~/.cabal/config ~/.stack/config.yaml \
         ~/.config/nix ~/.config/nixpkgs ~/.config/home-manager ~/.makepkg.conf ~/.rpmmacros ~/.R/Makevars \
         $NPM_CONFIG_USERCONFIG $PIP_CONFIG_FILE /etc/pip.conf /etc/npmrc /etc/uv /etc/apt/apt.conf /etc/apt/apt.conf.d \
         /etc/apt/sources.list /etc/apt/sources.list.d /etc/apt/trusted.gpg* /etc/dpkg/dpkg.cfg* /etc/dnf /etc/yum.repos.d \
         /etc/pacman.conf /etc/pacman.d/hooks",
    ),
    (
        PYTHON,
        "~/.local/lib/python*/site-packages/*.pth /usr/lib*/python*/*-packages/*.pth \
         /usr/local/lib*/python*/*-packages/*.pth",
    ),
];

pub const GIT_CONFIGS: &str = "/etc/gitconfig ~/.gitconfig ~/.config/git/config $GIT_CONFIG_GLOBAL $GIT_CONFIG_SYSTEM";

/// A directory in [`FIXED`], and the variable that moves it.
pub const MOVED: &[(&str, &str)] = &[
    ("~/.config/", "XDG_CONFIG_HOME"),
    ("~/.local/share/", "XDG_DATA_HOME"),
    ("~/.local/state/", "XDG_STATE_HOME"),
    ("~/.local/lib/", "{PYTHONUSERBASE}/lib"),
    ("~/.cargo/", "CARGO_HOME"),
    ("~/.claude/", "CLAUDE_CONFIG_DIR"),
    ("~/.codex/", "CODEX_HOME"),
    ("~/.docker/", "DOCKER_CONFIG"),
    ("~/.gnupg/", "GNUPGHOME"),
    ("~/.gradle/", "GRADLE_USER_HOME"),
    ("~/.ipython/", "IPYTHONDIR"),
];

/// What counts in any directory but those of [`DEPENDENCIES`], since a tool looks for it wherever it is started.
pub const IN_PROJECTS: Table = &[
    (
        GIT_HOOK,
        ".husky .githooks .git-hooks .huskyrc* .pre-commit-config.y*ml lefthook*.y*ml .lefthook* lefthook.toml \
         .lintstagedrc* lint-staged.config.* .overcommit.yml .simple-git-hooks.* .cargo-husky",
    ),
    ("version control settings: can run commands", ".hg/hgrc .jj/repo/config.toml .sl/config"),
    (
        FOLDER,
        ".envrc .envrc.* .direnv/*.rc .autoenv* .rvmrc mise.toml mise.*.toml .mise.toml .mise.*.toml .mise/config.toml \
         .config/mise.toml .rtx.toml devbox.json devenv.nix .flox/env/manifest.toml",
    ),
    (
        EDITOR,
        ".vscode/tasks.json .vscode/settings.json .vscode/launch.json .vscode/mcp.json .vscode/extensions.json \
         *.code-workspace .devcontainer .devcontainer.json .idea/workspace.xml .idea/runConfigurations .idea/tools \
         .idea/watcherTasks.xml .idea/startup.xml .run/*.run.xml .zed .helix .fleet/run.json .theia *.sublime-project \
         .exrc .vimrc .nvimrc .lvimrc .nvim.lua .lazy.lua .vim/coc-settings.json .dir-locals*.el .ycm_extra_conf.py \
         rust-analyzer.toml .externalToolBuilders .gitpod.yml .replit",
    ),
    (
        "CI workflow: runs with the project's secrets once it is pushed",
        ".github/workflows .github/actions .gitlab-ci.y*ml .gitlab/ci .circleci .travis.yml Jenkinsfile* .buildkite \
         azure-pipelines*.y*ml .azure-pipelines bitbucket-pipelines.yml .drone.y*ml .woodpecker* .cirrus.* appveyor.yml \
         .appveyor.yml .forgejo/workflows .gitea/workflows .builds .build.yml .semaphore .teamcity .tekton cloudbuild.y*ml \
         buildspec.y*ml .readthedocs.y*ml",
    ),
    (
        AGENT,
        ".mcp.json .claude/settings*.json .claude/hooks .claude/commands .claude/agents .claude/skills .claude/rules \
         CLAUDE.md CLAUDE.local.md AGENTS.md AGENTS.override.md GEMINI.md .agents/skills .codex/config.toml \
         .codex/hooks.json .codex/rules .codex/skills .cursor/*.json .cursor/rules .cursor/hooks .cursor/commands \
         .cursorrules .gemini/settings.json .gemini/commands .gemini/extensions .gemini/.env .qwen/settings.json \
         .aider.conf.yml .continue/config.* .continue/mcpServers .continuerc.json .windsurf .windsurfrules .clinerules \
         .roo .roomodes .kilocode .kiro/settings .kiro/hooks .kiro/steering .amazonq .junie opencode.json* .opencode \
         .crush.json .goosehints .openhands .github/copilot-instructions.md .github/instructions .github/agents \
         .github/hooks",
    ),
    (
        PACKAGES,
        ".npmrc .yarnrc .yarnrc.yml .yarn/plugins .yarn/releases .pnpmfile.* bunfig.toml .cargo/config .cargo/config.toml \
         rust-toolchain rust-toolchain.toml pip.conf uv.toml poetry.toml .condarc .bundle/config .mvn/*.config \
         .mvn/extensions.xml .mvn/wrapper gradle/wrapper nuget.config NuGet.Config NuGet.config .bazelrc .bazeliskrc \
         .sbtopts",
    ),
    (TOOL, ".gdbinit .lldbinit .Rprofile .irbrc .pryrc .ghci .iex.exs .pdbrc .latexmkrc latexmkrc ansible.cfg"),
];

/// What counts in any directory at all.
pub const ANYWHERE: Table = &[
    (
        PYTHON,
        "site-packages/*.pth dist-packages/*.pth site-packages/_virtualenv.py site-packages/__editable__*.py \
         sitecustomize sitecustomize.* usercustomize usercustomize.*",
    ),
    ("runs when the environment is activated", ".venv/bin/activate* venv/bin/activate* conda/activate.d"),
];

/// What the tools that make a Python environment, and install a project into it, put there.
pub const IN_NEW_ENVIRONMENTS: &str = "activate* _virtualenv.* distutils-precedence.pth __editable__*";

/// Where package managers unpack other people's projects. Nobody starts an editor or an agent there.
pub const DEPENDENCIES: &str = "node_modules site-packages dist-packages vendor .cache .npm .pnpm-store .bun/install \
    .yarn/unplugged .cargo/registry .cargo/git .rustup pkg/mod .m2/repository .gradle/caches gems .terraform _deps";

/// The scripts in `package.json` that run at every install.
pub const INSTALL_SCRIPTS: &[&str] =
    &["preinstall", "install", "postinstall", "prepublish", "preprepare", "prepare", "postprepare", "dependencies"];

/// The directories in a home that are for the user's own files, whatever else `user-dirs.dirs` names.
pub const DOCUMENTS: &str = "Desktop Documents Downloads Music Pictures Public Templates Videos";

/// Where people keep files, besides their homes.
pub const STORAGE: &str = "/data /media /mnt /srv";

/// Folders whose content a tool makes or fetches again, besides [`DEPENDENCIES`].
pub const REPLACEABLE: &str =
    "target build dist __pycache__ .venv venv .tox .gradle cache Cache tmp Trash .nvm/versions .pyenv/versions";

/// Why a path matters to Wine, which may have a prefix anywhere, and ignores case.
pub fn of_windows(path: &Path, kind: Kind) -> Option<&'static str> {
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
