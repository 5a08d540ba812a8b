//! `--profile NAME`: policies that have a name, and that add up.
//!
//! A profile is the user's or built in. None is ever taken from the working directory, where a repository could grant
//! itself what it likes.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Diagnostic, ErrorKind, Result, escape};
use cordon_store::BoxOptions;

use super::options::RunOptions;
use super::{policy, values};
use crate::Ui;

/// The user's profile of this name lies beneath the options of every new box.
const DEFAULT: &str = "default";

macro_rules! built_in {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../profiles/", $name, ".toml")))),*] };
}

const BUILT_IN: &[(&str, &str)] = built_in!(
    "apt", "cargo", "claude", "codex", "gemini", "git", "github", "gitlab", "go", "maven", "npm", "pip", "uv"
);

pub struct Profile {
    pub name: String,
    /// `None` if it is built in.
    pub file: Option<PathBuf>,
    pub text: String,
}

impl Profile {
    /// Finds the user's profile of this name, or else the built-in one.
    pub fn find(name: &str) -> Result<Self> {
        if let Err(remedy) = values::profile_name(name) {
            return Err(Diagnostic::new(format_args!("bad name for a profile: {}", escape(name)), remedy));
        }
        Self::of_user(name)?.or_else(|| Self::built_in(name)).ok_or_else(|| unknown(name))
    }

    /// The names of all that there are.
    pub fn names() -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::from_iter(BUILT_IN.iter().map(|(name, _)| name.to_string()));
        let Some(directory) = directory().filter(|directory| directory.exists()) else { return Ok(names) };
        for entry in directory.read_dir().cannot_at("list", &directory)? {
            let file = entry.cannot_at("list", &directory)?.file_name();
            names.extend(file.to_str().and_then(|file| values::profile_name(file.strip_suffix(".toml")?).ok()));
        }
        Ok(names)
    }

    /// The comment on its first line, if that is one.
    pub fn summary(&self) -> &str {
        self.text.lines().next().and_then(|line| line.strip_prefix('#')).unwrap_or_default().trim()
    }

    fn built_in(name: &str) -> Option<Self> {
        let (_, text) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
        Some(Self { name: name.into(), file: None, text: text.to_string() })
    }

    fn of_user(name: &str) -> Result<Option<Self>> {
        let Some(file) = directory().map(|directory| directory.join(format!("{name}.toml"))) else { return Ok(None) };
        // A link that leads nowhere is an error, since the user counts on what it should hold.
        match file.symlink_metadata().map_err(|error| error.kind()) {
            Err(io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
            // So can `sudo -u` leave HOME, and nothing there is then this user's.
            Err(io::ErrorKind::PermissionDenied) if name == DEFAULT || Self::built_in(name).is_some() => Ok(None),
            _ => {
                let text = policy::read_text(&file).cannot_at("read the profile", &file)?;
                Ok(Some(Self { name: name.into(), file: Some(file), text }))
            }
        }
    }
}

/// Profiles that are being laid over each other.
#[derive(Default)]
struct Stack {
    options: RunOptions,
    /// Each counts once, however many others name it.
    names: BTreeSet<String>,
}

impl Stack {
    fn push_named(&mut self, name: &str) -> Result<()> {
        if self.names.insert(name.into()) { self.push(&Profile::find(name)?) } else { Ok(()) }
    }

    /// Adds the profiles that `profile` names, and then its own options.
    fn push(&mut self, Profile { name, file, text }: &Profile) -> Result<()> {
        let mut own = policy::parse(file.as_deref().unwrap_or(Path::new(name)), text)?;
        for inner in std::mem::replace(&mut own.of_box.profile, vec![name.clone()]) {
            match Profile::built_in(name).filter(|_| inner == *name) {
                // The user's profile builds on the one whose place it takes.
                Some(original) => self.push(&original)?,
                None => self.push_named(&inner)?,
            }
        }
        self.options = std::mem::take(&mut self.options).overridden_by(own)?;
        Ok(())
    }
}

/// Lays `options` over the profiles that they name.
pub fn apply(options: RunOptions) -> Result<RunOptions> {
    let mut stack = Stack::default();
    options.of_box.profile.iter().try_for_each(|name| stack.push_named(name))?;
    stack.options.overridden_by(options)
}

/// Lays the `options` of a box that is about to be made over the user's default profile, if there is one.
pub(crate) fn over_default(mut options: BoxOptions, ui: &dyn Ui) -> Result<BoxOptions> {
    let Some(default) = Profile::of_user(DEFAULT)? else { return Ok(options) };
    let mut stack = Stack { names: [DEFAULT.into()].into(), ..Stack::default() };
    stack.push(&default)?;
    let lower = stack.options;
    if lower.has_options_of_a_run() {
        return Err(Diagnostic::new(
            format_args!("{} has options of a single run, such as `record`", escape(&default.file.unwrap_or_default())),
            "the default holds only box options: put the others in a profile of another name",
        ));
    }
    options.profile.insert(0, DEFAULT.into());
    Ok(lower.compile_for_box(ui)?.overridden_by(&options))
}

/// Where the user's profiles are. A relative path would lead to the working directory, so it counts as none.
fn directory() -> Option<PathBuf> {
    let by_variable = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let mut places = by_variable.into_iter().chain(std::env::home_dir().map(|home| home.join(".config")));
    places.find(|place| place.is_absolute()).map(|place| place.join("cordon/profiles"))
}

fn unknown(name: &str) -> Diagnostic {
    let names = Profile::names().unwrap_or_default();
    let remedy = match policy::nearest(name, names.iter().map(String::as_str)) {
        Some(near) => format!("did you mean \"{near}\"? `cordon profile` lists them"),
        None => {
            let file = directory().unwrap_or("~/.config/cordon/profiles".into()).join(format!("{name}.toml"));
            format!("`cordon profile` lists them; write your own as {}", escape(&file))
        }
    };
    Diagnostic::new(format_args!("there is no profile \"{name}\""), remedy).of_kind(ErrorKind::NotFound)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_is_built_in_and_opens_only_named_ports() {
        let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("profiles").read_dir().unwrap();
        assert_eq!(files.count(), BUILT_IN.len());
        for (name, text) in BUILT_IN {
            let options = policy::parse(Path::new(name), text).unwrap();
            assert!(!options.has_options_of_a_run() && !options.of_box.net, "{name}");
            assert!(options.of_box.allow.iter().all(|host| host.ends_with(":443") || host.ends_with(":80")), "{name}");
            assert!(!options.of_box.allow.is_empty() && !Profile::built_in(name).unwrap().summary().is_empty());
        }
    }
}
