//! Finding the host's sensitive places: those in the tables, and all that its links, scripts and repositories lead to.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use super::patterns::{self, Match, Patterns, is_glob};
use super::places::{self, GIT_CONFIG, GIT_HOOK, SHELL};
use super::read::LARGEST_TEXT;
use super::shell::{self, Mention, Shell};
use super::{git, git_config};
use crate::dir::entries_if_listable;

pub const RUN: &str = "a start-up file, hook or setting runs it";
const SOURCED: &str = "a start-up file or hook sources it";
const SOURCED_BY_SHELL: &str = "a shell start-up file sources it: runs in every new shell";

/// The kernel follows no more links than this in one path.
const MAX_LINKS: usize = 40;
/// How far a sensitive directory is searched for links and scripts.
const DEEPEST: usize = 3;
const MAX_ENTRIES: usize = 2000;
/// How many files in a row may source each other.
const LONGEST_CHAIN: usize = 32;
const MAX_FOR_THE_BOX: usize = 256;

/// The paths at which a change may run later.
pub struct Places {
    fixed: Patterns,
    in_projects: Patterns,
    anywhere: Patterns,
    dependencies: Patterns,
    pub(super) home: Option<PathBuf>,
    pub(super) workplace: Option<PathBuf>,
    shell: Shell,
    /// The user's and the system's git settings, some of which are relative to each repository.
    git_settings: Vec<git_config::Setting>,
    /// For each path that has been looked at: `None` if nothing is there, and otherwise its target if it is a link.
    entries: HashMap<PathBuf, Option<Option<PathBuf>>>,
    opened: HashSet<(PathBuf, &'static str)>,
    visited: HashSet<PathBuf>,
    depth: usize,
    /// How many more files may be looked up for the box's own scripts, once those are being followed.
    allowance: Option<usize>,
}

impl Places {
    /// For this process's user, environment and working directory. Other users' homes are found on the host.
    pub fn of_host() -> Self {
        let home = std::env::home_dir().filter(|home| home.is_absolute());
        let mut places = Self {
            fixed: Patterns::default(),
            in_projects: Patterns::of(places::IN_PROJECTS),
            anywhere: Patterns::of(places::ANYWHERE),
            dependencies: Patterns::of(&[("", places::DEPENDENCIES)]),
            shell: Shell::new(home.as_deref()),
            home: home.as_deref().map(super::resolve),
            workplace: std::env::current_dir().ok(),
            git_settings: Vec::new(),
            entries: HashMap::new(),
            opened: HashSet::new(),
            visited: HashSet::new(),
            depth: 0,
            allowance: None,
        };
        let others = entries_if_listable(Path::new("/home")).map(|entry| entry.path()).take(256);
        let others = Vec::from_iter(others.chain(["/root", "/etc/skel"].map(PathBuf::from)));
        let start = home.unwrap_or_else(|| "/".into());
        for &(reason, paths) in places::FIXED {
            for word in paths.split_whitespace() {
                for path in places.spellings(word) {
                    places.add(&path, reason, &start);
                }
                for (other, path) in others.iter().filter_map(|other| Some((other, word.strip_prefix("~/")?))) {
                    places.mark(&other.join(path), reason, true);
                }
            }
        }
        for path in Vec::from_iter(places::GIT_CONFIGS.split_whitespace().flat_map(|word| places.spellings(word))) {
            let settings = places.read_git_config(&path);
            places.git_settings.extend(settings);
        }
        places.follow_git_settings(&[], &start);
        if let Some(directory) = places.workplace.clone() {
            places.visit(&directory);
        }
        places
    }

    /// Why any change at this path matters.
    pub fn reason(&self, path: &Path) -> Option<&'static str> {
        Match::best([self.fixed(path), self.by_name(path)].into_iter().flatten())?.reason()
    }

    /// What the host acts on at this very path.
    pub(super) fn fixed(&self, path: &Path) -> Option<Match> {
        self.fixed.find(&Vec::from_iter(path))
    }

    /// What tools look for wherever they are started.
    pub(super) fn by_name(&self, path: &Path) -> Option<Match> {
        let names = Vec::from_iter(path);
        let in_project = self.in_projects.find_within(&names, self.dependency_in(path).unwrap_or(names.len()));
        Match::best([in_project, self.anywhere.find_within(&names, names.len())].into_iter().flatten())
    }

    /// The place in `path` of a directory of dependencies, unless the user works in it.
    pub(super) fn dependency_in(&self, path: &Path) -> Option<usize> {
        let shared = |directory: &PathBuf| path.iter().zip(directory).take_while(|(one, other)| one == other).count();
        let from = self.workplace.iter().chain(&self.home).map(shared).max().unwrap_or(0);
        self.dependencies.position(&Vec::from_iter(path), from)
    }

    fn spellings(&self, word: &str) -> Vec<PathBuf> {
        let moved = places::MOVED.iter().filter_map(|(usual, to)| Some(format!("${to}/{}", word.strip_prefix(usual)?)));
        let all = moved.chain([word.into()]).flat_map(|word| self.shell.expand(&word));
        all.map(PathBuf::from).filter(|path| path.is_absolute() && path.parent().is_some()).collect()
    }

    /// Takes in the projects and repositories that the host has at and above a directory.
    pub(super) fn visit(&mut self, directory: &Path) {
        for directory in directory.ancestors() {
            if !self.visited.insert(directory.into()) {
                return;
            } else if self.dependency_in(directory).is_some() {
                continue;
            }
            for entry in entries_if_listable(directory) {
                if entry.file_name() == ".git" {
                    self.add_repository(directory);
                } else {
                    self.add_if_named(directory, entry.file_name().as_ref());
                }
            }
        }
    }

    /// A project's own files are known by their names, but not what they link to or source.
    fn add_if_named(&mut self, project: &Path, inner: &Path) {
        let Some(found) = self.in_projects.find(&Vec::from_iter(inner)) else { return };
        let path = project.join(inner);
        match found {
            Match::Is(reason) => self.open(&path, reason, project, 0),
            Match::LeadsTo(_) => {
                if path.is_symlink() {
                    let all =
                        places::IN_PROJECTS.iter().flat_map(|(why, all)| all.split_whitespace().map(|it| (*why, it)));
                    for (reason, name) in all.filter(|(_, name)| Path::new(name).starts_with(inner)) {
                        self.mark(&project.join(name), reason, true);
                    }
                }
                for entry in entries_if_listable(&path).take(MAX_ENTRIES) {
                    self.add_if_named(project, &inner.join(entry.file_name()));
                }
            }
        }
    }

    fn add_repository(&mut self, top: &Path) {
        let own = top.join(".git");
        let own = read(&own).and_then(|text| git::pointer(top, &text)).unwrap_or(own);
        let common = read(&own.join("commondir")).map_or_else(|| own.clone(), |text| own.join(text.trim_end()));
        let mut settings = Vec::new();
        for config in [common.join("config"), own.join("config.worktree")] {
            // At their usual place, these are judged by what changes in them.
            if self.trail(&config).last().is_some_and(|real| !real.iter().any(|name| name == ".git")) {
                self.mark(&config, GIT_CONFIG, false);
            }
            settings.extend(self.read_git_config(&config));
        }
        self.open(&common.join("hooks"), GIT_HOOK, top, 0);
        self.follow_git_settings(&settings, top);
    }

    /// Reads a git configuration file with all that it includes, on whatever condition.
    fn read_git_config(&mut self, path: &Path) -> Vec<git_config::Setting> {
        read(path).map(|text| self.take_git_config(path, &text)).unwrap_or_default()
    }

    fn take_git_config(&mut self, path: &Path, text: &str) -> Vec<git_config::Setting> {
        // A setting that git refuses does not hide those before it.
        let by_section = || {
            text.split("\n[")
                .flat_map(|it| git_config::parse(&format!("[{}", it.trim_start_matches('['))))
                .flatten()
                .collect()
        };
        let mut settings = git_config::parse(text).unwrap_or_else(by_section);
        let includes =
            settings.iter().filter(|(key, _)| matches!(git_config::ends(key), ("include" | "includeif", "path")));
        for included in Vec::from_iter(includes.map(|(_, value)| self.git_path(value, path.parent().unwrap_or(path)))) {
            let real = self.mark(&included, GIT_CONFIG, false);
            if self.opened.insert((real.clone(), "included")) {
                settings.extend(self.read_git_config(&included));
                self.opened.remove(&(real, "included"));
            }
        }
        settings
    }

    fn git_path(&self, value: &str, base: &Path) -> PathBuf {
        value
            .strip_prefix("~/")
            .zip(self.home.as_ref())
            .map_or_else(|| base.join(value), |(path, home)| home.join(path))
    }

    /// Those of the repository whose working tree is `top`, and the user's own.
    fn follow_git_settings(&mut self, own: &[git_config::Setting], top: &Path) {
        for (key, value) in [&self.git_settings.clone(), own].concat().iter().filter(|(_, value)| !value.is_empty()) {
            let path = self.git_path(value, top);
            match git_config::ends(key) {
                // If the hooks are in the working tree's root, not every file there is to be flagged as one.
                ("core", "hookspath") if top.starts_with(&path) => {
                    for hook in ["pre-*", "post-*", "*commit-msg", "reference-transaction"] {
                        self.add(&path.join(hook), GIT_HOOK, top);
                    }
                }
                ("core", "hookspath") | ("init", "templatedir") => self.add(&path, GIT_HOOK, top),
                ("core", "fsmonitor" | "editor" | "pager" | "sshcommand" | "askpass")
                | ("alias" | "pager" | "filter", _)
                | (_, "command" | "cmd" | "textconv" | "driver" | "helper" | "program" | "external") => {
                    self.follow_script(top, value.trim_start_matches('!'), GIT_CONFIG, top);
                }
                _ => {}
            }
        }
    }

    /// Takes in where the box's own version of a sensitive file leads.
    pub(super) fn follow_boxed(&mut self, path: &Path, reason: &'static str, text: &str) {
        let start = self.start_for(path);
        self.allowance.get_or_insert(MAX_FOR_THE_BOX);
        if reason == GIT_CONFIG {
            // This goes only one level deep, since the box chooses how much there is.
            let settings = git_config::parse(text).unwrap_or_default();
            let hooks = settings.iter().filter(|(key, value)| key == "core.hookspath" && !value.is_empty());
            if let Some(directory) =
                hooks.map(|(_, it)| self.git_path(it, &start)).next_back().filter(|it| !start.starts_with(it))
            {
                self.mark(&directory, GIT_HOOK, true);
            }
        } else if is_script(reason) {
            self.follow_script(path, text, reason, &start);
        }
    }

    /// The directory that a script at this path is most likely run in.
    fn start_for(&self, path: &Path) -> PathBuf {
        let hidden =
            path.ancestors().find(|it| it.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")));
        hidden.unwrap_or(path).parent().unwrap_or(path).into()
    }

    /// Marks a file or directory, and all that it leads to when it is used in the directory `start`.
    fn add(&mut self, pattern: &Path, reason: &'static str, start: &Path) {
        if self.allowance == Some(0) {
            return;
        }
        self.allowance = self.allowance.map(|left| left - 1);
        let is_whole = ![RUN, SOURCED, SOURCED_BY_SHELL].contains(&reason);
        let real = self.mark(pattern, reason, is_whole);
        // The system's own are many, and lead only to each other.
        if !["/usr", "/lib", "/boot"].iter().any(|directory| real.starts_with(directory)) || !is_whole {
            for path in matching(pattern).iter().filter(|path| is_whole || !path.is_dir()) {
                self.open(path, reason, start, 0);
            }
        }
    }

    /// Marks what a link, the links in a directory, or the commands in a script lead to.
    fn open(&mut self, path: &Path, reason: &'static str, start: &Path, depth: usize) {
        let trail = self.trail(path);
        let real = trail.last().expect("a trail has an end").clone();
        if trail.len() > 1 {
            self.mark(path, reason, true);
        }
        if self.entries.get(&real).is_none_or(Option::is_none) || !self.opened.insert((real.clone(), reason)) {
            return;
        }
        if let Ok(entries) = fs::read_dir(&real) {
            let names =
                entries.flatten().map(|entry| entry.file_name()).take(if depth < DEEPEST { MAX_ENTRIES } else { 0 });
            for name in names.filter(|name| name != ".git" && !name.as_encoded_bytes().ends_with(b".sample")) {
                self.open(&real.join(name), reason, start, depth + 1);
            }
        } else if is_script(reason)
            && !real.starts_with("/usr/lib/systemd")
            && let Some(text) = read(&real).filter(|text| reason != RUN || is_for_shell(text))
        {
            self.follow_script(path, &text, reason, start);
        }
    }

    fn follow_script(&mut self, path: &Path, text: &str, reason: &'static str, start: &Path) {
        if self.depth == LONGEST_CHAIN {
            return;
        }
        self.depth += 1;
        let sourced = if [SHELL, SOURCED_BY_SHELL].contains(&reason) { SOURCED_BY_SHELL } else { SOURCED };
        for command in shell::commands(text) {
            for mention in self.shell.follow(&command, path) {
                match mention {
                    Mention::Run(program) if program.contains('/') && !is_glob(&program) => {
                        // The system's programs are watched as part of `PATH`, and a package may well replace them.
                        if !["/usr/", "/bin/", "/sbin/", "/lib/", "/dev/"].iter().any(|it| program.starts_with(it)) {
                            self.add(&start.join(program), RUN, start);
                        }
                    }
                    Mention::Run(_) => {}
                    Mention::Sourced(file) => {
                        for pattern in
                            any_depth(&file).iter().map(|it| start.join(it)).filter(|it| is_telling(it, start))
                        {
                            self.add(&pattern, sourced, start);
                        }
                    }
                }
            }
        }
        self.depth -= 1;
    }

    /// Marks a path by each of its names, and returns the last.
    pub(super) fn mark(&mut self, path: &Path, reason: &'static str, covers_contents: bool) -> PathBuf {
        let mut trail = self.trail(path);
        for path in &trail {
            self.fixed.insert(path, reason, covers_contents);
        }
        trail.pop().expect("a trail has an end")
    }

    /// An absolute path as it reads before each of the host's links in it is followed, and after the last. What is not
    /// there, such as the target of a dangling link, is taken as it reads.
    pub(super) fn trail(&mut self, path: &Path) -> Vec<PathBuf> {
        let (mut trail, mut done, mut rest, mut is_there) = (Vec::new(), PathBuf::new(), path.to_owned(), true);
        'again: loop {
            let mut parts = rest.components();
            while let Some(part) = parts.next() {
                match part {
                    Component::ParentDir => is_there = done.pop() || is_there,
                    Component::CurDir => continue,
                    _ => done.push(part),
                }
                if !is_there || trail.len() == MAX_LINKS {
                    continue;
                }
                let look = || done.symlink_metadata().ok().map(|it| it.is_symlink().then(|| done.read_link().ok())?);
                match self.entries.entry(done.clone()).or_insert_with(look) {
                    None => is_there = false,
                    Some(None) => {}
                    Some(Some(target)) => {
                        trail.push(done.iter().chain(parts.as_path()).collect());
                        done.pop();
                        rest = target.iter().chain(parts.as_path()).collect();
                        continue 'again;
                    }
                }
            }
            trail.push(done);
            return trail;
        }
    }
}

fn is_script(reason: &str) -> bool {
    places::SCRIPTS.contains(&reason) || [RUN, SOURCED, SOURCED_BY_SHELL].contains(&reason)
}

fn is_for_shell(program: &str) -> bool {
    !program.starts_with("#!") || program.lines().next().is_some_and(|line| line.contains("sh"))
}

/// `$HOME/$1` could be anything, and would flag everything.
fn is_telling(pattern: &Path, start: &Path) -> bool {
    let known = PathBuf::from_iter(pattern.iter().take_while(|name| !is_glob(name)));
    let is_named = pattern.file_name().is_some_and(|name| name.as_encoded_bytes().iter().any(u8::is_ascii_alphabetic));
    is_named || !start.starts_with(known)
}

/// zsh's `**`, as far down as directories are searched.
fn any_depth(pattern: &str) -> Vec<String> {
    let levels = if pattern.contains("**/") { DEEPEST } else { 0 };
    (0..=levels).map(|level| pattern.replacen("**/", &"*/".repeat(level), 1)).collect()
}

/// The host's paths that a pattern stands for.
fn matching(pattern: &Path) -> Vec<PathBuf> {
    let within = |directory: PathBuf, name: &OsStr| match is_glob(name) {
        false => vec![directory.join(name)],
        true => {
            let entries = entries_if_listable(&directory).take(MAX_ENTRIES);
            entries.filter(|entry| patterns::matches(name, &entry.file_name())).map(|entry| entry.path()).collect()
        }
    };
    let step =
        |found: Vec<PathBuf>, name| found.into_iter().flat_map(|it| within(it, name)).take(MAX_ENTRIES).collect();
    pattern.iter().fold(vec![PathBuf::new()], step)
}

/// The start of a text file of the host's.
pub fn read(path: &Path) -> Option<String> {
    path.is_file().then_some(())?;
    let file =
        fs::File::options().read(true).custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32).open(path).ok()?;
    let mut bytes = Vec::new();
    file.take(LARGEST_TEXT).read_to_end(&mut bytes).ok()?;
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into())
}
