//! Which host paths a box must not see.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::table::{self, Mount};
use crate::{Home, Owner, StoredBox};

/// Where programs keep keys, tokens and passwords, relative to a home directory.
const CREDENTIALS: &[&str] = &[
    ".aws",
    ".azure",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".config/BraveSoftware",
    ".config/chromium",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/google-chrome",
    ".config/rclone",
    ".docker",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".local/share/kwalletd",
    ".mozilla",
    ".netrc",
    ".password-store",
    ".pgpass",
    ".pki",
    ".pypirc",
    ".ssh",
    ".thunderbird",
    ".vault-token",
];

/// A rootless `--root` cannot read these, and `useradd` fails on that. Where they do not exist, it does without.
pub(super) const SHADOW_FILES: [&str; 2] = ["/etc/shadow", "/etc/gshadow"];

/// The paths that are hidden unless exposed, with links resolved: those of the user's own homes, whether or not they
/// exist yet, and for root those that exist in everyone else's.
pub fn credential_paths(owner: &Owner) -> BTreeSet<PathBuf> {
    let passwd = std::fs::read("/etc/passwd").unwrap_or_default();
    let accounts = passwd.split(|&byte| byte == b'\n').filter_map(|line| {
        let fields: Vec<&[u8]> = line.split(|&byte| byte == b':').collect();
        let uid: u32 = str::from_utf8(fields.get(2)?).ok()?.parse().ok()?;
        Some((uid, PathBuf::from(OsStr::from_bytes(fields.get(5)?))))
    });
    let mut own = BTreeSet::from_iter(std::env::home_dir());
    let mut others = BTreeSet::new();
    for (uid, home) in accounts {
        if uid == owner.uid {
            own.insert(home);
        } else if owner.uid == 0 && uid >= 1000 {
            others.insert(home);
        }
    }
    if owner.uid == 0 {
        others.extend(std::fs::read_dir("/home").into_iter().flatten().flatten().map(|entry| entry.path()));
    }
    let within = |homes: BTreeSet<PathBuf>| {
        let homes = homes.into_iter().filter_map(|home| home.canonicalize().ok());
        homes.flat_map(|home| CREDENTIALS.iter().map(move |name| (home.clone(), Path::new(name))))
    };
    let others = within(others).filter(|(home, name)| home.join(name).exists());
    within(own).chain(others).map(|(home, name)| resolve_from(home, name)).collect()
}

/// The absolute `path` with its links resolved, as far as it exists.
pub fn resolve_links(path: &Path) -> PathBuf {
    resolve_from(PathBuf::new(), path)
}

fn resolve_from(mut resolved: PathBuf, rest: &Path) -> PathBuf {
    for component in rest.components() {
        if component == Component::ParentDir {
            resolved.pop();
            continue;
        }
        resolved.push(component);
        if resolved.is_symlink() {
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
}

/// Everything to hide from `stored`, under every name that it has.
pub(crate) fn hidden_paths(stored: &StoredBox, mounts: &[Mount]) -> BTreeSet<PathBuf> {
    let options = stored.options();
    let exposed: Vec<PathBuf> = options.expose.iter().map(|path| resolve_links(path)).collect();
    let mut hidden = credential_paths(stored.owner());
    hidden.retain(|path| !exposed.contains(path));
    hidden.extend(options.hide.iter().map(|path| resolve_links(path)));
    hidden.extend(Home::usual_path().and_then(|path| path.canonicalize().ok()));
    if options.root && !stored.owner().privileged {
        hidden.extend(SHADOW_FILES.map(PathBuf::from));
    }
    hidden.insert(stored.home().path().to_owned());
    hidden.iter().flat_map(|path| table::aliases(mounts, path)).collect()
}
