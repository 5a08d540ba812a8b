//! The lists of paths in `lists/`, and where they lead for this user.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};
use cordon_confine::Owner;
use cordon_sys::command::CommandSpec;

use super::search::{if_in_reach, list};

pub(super) const STORES: &str = include_str!("lists/stores.txt");
pub(super) const SETTINGS: &str = include_str!("lists/settings.txt");
pub(super) const SYSTEM: &str = include_str!("lists/system.txt");
pub(super) const TOOLS: &str = include_str!("lists/tools.txt");

const XDG: [(&str, &str); 4] = [
    (".config/", "XDG_CONFIG_HOME"),
    (".cache/", "XDG_CACHE_HOME"),
    (".local/share/", "XDG_DATA_HOME"),
    (".local/state/", "XDG_STATE_HOME"),
];

pub(super) fn lines(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

pub(super) struct Lists<'a> {
    command: Option<&'a CommandSpec>,
    /// The user's own, with links resolved: `$HOME`, and that of the account if it is another.
    pub homes: BTreeSet<PathBuf>,
    /// For root, everyone else's.
    pub other_homes: BTreeSet<PathBuf>,
}

impl<'a> Lists<'a> {
    pub fn new(owner: &Owner, command: Option<&'a CommandSpec>) -> Result<Self> {
        let passwd = if_in_reach(std::fs::read("/etc/passwd")).cannot("read /etc/passwd")?.unwrap_or_default();
        let accounts = passwd.split(|&byte| byte == b'\n').filter_map(|line| {
            let fields: Vec<&[u8]> = line.split(|&byte| byte == b':').collect();
            let uid: u32 = str::from_utf8(fields.get(2)?).ok()?.parse().ok()?;
            Some((uid, PathBuf::from(OsStr::from_bytes(fields.get(5)?))))
        });
        let mut own = Vec::from_iter(std::env::home_dir());
        own.extend(command.and_then(|command| command.variable("HOME")).map(PathBuf::from));
        let mut others = Vec::new();
        for (uid, home) in accounts {
            if uid == owner.uid {
                own.push(home);
            } else if owner.uid == 0 && uid >= 1000 {
                others.push(home);
            }
        }
        if owner.uid == 0 {
            others.extend(list("/home".as_ref(), usize::MAX)?.iter().map(|entry| entry.path()));
        }
        let resolved =
            |homes: Vec<PathBuf>| BTreeSet::from_iter(homes.iter().filter_map(|home| home.canonicalize().ok()));
        let homes = resolved(own);
        Ok(Self { command, other_homes: &resolved(others) - &homes, homes })
    }

    /// A service has the variables that it was first started with.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let value =
            self.command.map_or_else(|| std::env::var_os(name), |command| command.variable(name).map(Into::into));
        value.filter(|value| !value.is_empty())
    }

    /// Each path of `list` in the user's homes, and wherever variables have moved it. They need not exist.
    pub fn paths(&self, list: &str) -> Vec<PathBuf> {
        let moved =
            Vec::from_iter(XDG.iter().filter_map(|(usual, name)| Some((*usual, PathBuf::from(self.variable(name)?)))));
        let cwd = self.command.map_or(Path::new("/"), |command| &command.cwd);
        let mut paths = Vec::new();
        for line in lines(list) {
            if let Some(line) = line.strip_prefix('$') {
                let (name, rest) = line.split_once('/').map_or((line, None), |(name, rest)| (name, Some(rest)));
                let directories = self.variable(name).map(|value| Vec::from_iter(std::env::split_paths(&value)));
                let directories =
                    directories.into_iter().flatten().filter(|directory| !directory.as_os_str().is_empty());
                paths
                    .extend(directories.map(|directory| {
                        cwd.iter().chain(&directory).chain(rest.map(OsStr::new)).collect::<PathBuf>()
                    }));
            } else {
                paths.extend(self.homes.iter().map(|home| home.join(line)));
                paths.extend(
                    moved
                        .iter()
                        .filter_map(|(usual, directory)| Some(cwd.join(directory).join(line.strip_prefix(usual)?))),
                );
            }
        }
        paths
    }

    /// Those of `list` that exist in other people's homes.
    pub fn others_paths(&self, list: &str) -> Vec<PathBuf> {
        let in_home = || lines(list).filter(|line| !line.starts_with('$'));
        self.other_homes
            .iter()
            .flat_map(|home| in_home().map(|line| home.join(line)))
            .filter(|path| path.exists())
            .collect()
    }
}
