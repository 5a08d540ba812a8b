//! `--policy FILE`: box options in TOML.
//!
//! Each key is a flag's name and is checked by that flag's own parser, so the two cannot drift apart.

use std::error::Error;
use std::ffi::OsString;
use std::fmt::Display;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, Args, Command, FromArgMatches};
use cordon_base::{Diagnostic, escape};
use cordon_guard::scanners::Forbidden;
use cordon_sandbox::GuardRules;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::boxes::BoxFlags;

const MAX_BYTES: u64 = 1 << 20;
const GUARD_KEYS: [&str; 4] = ["forbid_programs", "forbid_output", "allow_modules", "yara"];
/// Names that people guess, which are too far from the real ones for a spelling check.
const SYNONYMS: [(&str, &str); 6] = [
    ("p", "publish"),
    ("port", "publish"),
    ("ports", "publish"),
    ("ram", "memory"),
    ("processes", "pids"),
    ("priority", "nice"),
];

type Value<'a> = Spanned<DeValue<'a>>;

struct Policy<'a> {
    file: &'a Path,
    text: &'a str,
    flags: Command,
}

/// The flags that `file` stands for.
pub fn load(file: &Path) -> Result<BoxFlags> {
    let text = read(file).with_context(|| format!("cannot read the policy {}", escape(file)))?;
    let flags = BoxFlags::augment_args(Command::new("policy").no_binary_name(true));
    let policy = Policy { file, text: &text, flags };
    let (arguments, rules) = policy.parse()?;
    Ok(BoxFlags { rules, ..BoxFlags::from_arg_matches(&policy.flags.try_get_matches_from(arguments)?)? })
}

/// Windows editors begin a file with a byte-order mark, and may write UTF-16.
pub fn read(file: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(file)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    anyhow::ensure!(bytes.len() as u64 <= MAX_BYTES, "it is too large to be one");
    let utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&Vec::from_iter(units.as_chunks().0.iter().copied().map(unit))).ok()
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, units @ ..] => utf16(units, u16::from_le_bytes),
        [0xfe, 0xff, units @ ..] => utf16(units, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, text @ ..] | text => String::from_utf8(text.to_vec()).ok(),
    };
    Ok(text.context("it is not Unicode text\nsave it as UTF-8")?.replace("\r\n", "\n").replace('\r', "\n"))
}

impl Policy<'_> {
    fn parse(&self) -> Result<(Vec<OsString>, GuardRules), Diagnostic> {
        let table = DeTable::parse(self.text).map_err(|error| {
            let remedy = "a line reads `key = value`, with text and sizes in quotes, as in memory = \"512M\"";
            self.mistake(error.span().unwrap_or_default(), error.message().replace('\n', ": "), remedy)
        })?;
        let mut entries: Vec<_> = table.get_ref().iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        let (mut arguments, mut rules) = (Vec::new(), GuardRules::default());
        for (key, value) in entries {
            match self.options().find(|(name, _)| name == key.get_ref()) {
                Some((name, flag)) => arguments.extend(self.option(name, flag, value)?),
                None if key.get_ref() == "guard" => rules = self.guard(value)?,
                None => return Err(self.unknown(key, self.options().map(|(name, _)| name).chain(["guard"]).collect())),
            }
        }
        Ok((arguments, rules))
    }

    fn options(&self) -> impl Iterator<Item = (&str, &Arg)> {
        self.flags
            .get_arguments()
            .filter_map(|flag| Some((flag.get_long()?, flag)))
            .filter(|(name, _)| *name != "policy")
    }

    fn option(&self, name: &str, flag: &Arg, value: &Value) -> Result<Vec<OsString>, Diagnostic> {
        match (flag.get_action(), value.get_ref()) {
            (ArgAction::SetTrue, DeValue::Boolean(on)) => Ok(Vec::from_iter(on.then(|| format!("--{name}").into()))),
            (ArgAction::SetTrue, _) => Err(self.bad_value(name, value, "write true or false, with no quotes")),
            (ArgAction::Append, DeValue::Array(items)) => {
                items.iter().map(|item| self.argument(name, flag, item)).collect()
            }
            _ => Ok(vec![self.argument(name, flag, value)?]),
        }
    }

    fn argument(&self, name: &str, flag: &Arg, value: &Value) -> Result<OsString, Diagnostic> {
        let is_path = flag.get_value_parser().type_id() == std::any::TypeId::of::<PathBuf>();
        let text: OsString = match value.get_ref() {
            DeValue::String(text) if is_path => {
                self.path(text).map_err(|remedy| self.bad_value(name, value, remedy))?.into()
            }
            _ if is_path => return Err(self.bad_value(name, value, "write a path in quotes")),
            DeValue::String(text) => text.trim().into(),
            DeValue::Integer(number) => number.to_string().into(),
            DeValue::Float(number) => number.to_string().into(),
            _ => return Err(self.bad_value(name, value, "write one number, or one text in quotes")),
        };
        let argument: OsString = [format!("--{name}=").into(), text].into_iter().collect();
        match self.flags.clone().try_get_matches_from([&argument]) {
            Ok(_) => Ok(argument),
            Err(error) => {
                Err(self.bad_value(name, value, error.source().map_or(error.kind().to_string(), ToString::to_string)))
            }
        }
    }

    /// A relative path starts at the policy's folder. A path that would quietly hide nothing is refused.
    fn path(&self, text: &str) -> Result<PathBuf, &'static str> {
        let at_home = ["~", "$HOME", "${HOME}"].iter().find_map(|home| Path::new(text).strip_prefix(home).ok());
        match at_home {
            Some(rest) => Ok(std::env::home_dir().ok_or("there is no home directory: set HOME")?.join(rest)),
            None if text.is_empty() => Err("a path cannot be empty"),
            None if text.starts_with(['~', '$']) => Err("only ~/ and $HOME/ are expanded: write the path in full"),
            None => Ok(self.file.parent().unwrap_or(self.file).join(text)),
        }
    }

    fn guard(&self, table: &Value) -> Result<GuardRules, Diagnostic> {
        let mut rules = GuardRules::default();
        let entries =
            table.get_ref().as_table().ok_or_else(|| self.bad_value("guard", table, "write it as a table, [guard]"))?;
        for (key, value) in entries {
            if self.options().any(|(name, _)| name == key.get_ref()) {
                return Err(self.mistake(
                    key.span(),
                    format_args!("`{key}` does not belong in [guard]"),
                    "move it above that line",
                ));
            }
            if !GUARD_KEYS.contains(&key.get_ref().as_ref()) {
                return Err(self.unknown(key, GUARD_KEYS.into()));
            }
            let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items);
            for item in items {
                let added = item.get_ref().as_str().ok_or("write a list of texts in quotes");
                let added = added.and_then(|text| self.add_rule(&mut rules, key.get_ref(), text));
                added.map_err(|remedy| self.bad_value(key.get_ref(), item, remedy))?;
            }
        }
        Ok(rules)
    }

    fn add_rule(&self, rules: &mut GuardRules, key: &str, text: &str) -> Result<(), &'static str> {
        match key {
            "forbid_programs" => {
                let is_path = text.starts_with(['~', '$']) || text.starts_with("./");
                let path =
                    is_path.then(|| self.path(text)).transpose()?.map(|path| PathBuf::from_iter(path.components()));
                let folder = if text.ends_with('/') { "/" } else { "" };
                let text = path.map_or(text.trim().into(), |path| format!("{}{folder}", path.display()));
                rules.forbid_programs.push(text.parse::<Forbidden>().map(|_| text)?);
            }
            "forbid_output" if text.is_empty() => return Err("an empty text would forbid all output"),
            "forbid_output" => rules.forbid_output.push(text.into()),
            "allow_modules" if text.trim().is_empty() || text.contains(['/', '.']) => {
                return Err("name a module as lsmod does");
            }
            "allow_modules" => rules.allow_modules.push(text.trim().into()),
            _ => rules.yara.push(self.path(text)?),
        }
        Ok(())
    }

    fn unknown(&self, key: &Spanned<impl AsRef<str>>, known: Vec<&str>) -> Diagnostic {
        let typed = key.get_ref().as_ref();
        let plain = typed.trim_start_matches('-').to_lowercase();
        let likeness = |name: &&str| strsim::jaro_winkler(&plain, name);
        let synonym =
            SYNONYMS.iter().find(|(guess, name)| *guess == plain && known.contains(name)).map(|(_, name)| *name);
        let nearest = known
            .iter()
            .copied()
            .filter(|name| likeness(name) > 0.75)
            .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let remedy = match synonym.or(nearest) {
            Some(name) => format!("did you mean `{name}`?"),
            None => format!("the keys here are {}", known.join(", ")),
        };
        self.mistake(key.span(), format_args!("unknown key `{}`", escape(typed)), remedy)
    }

    fn bad_value(&self, name: &str, value: &Value, remedy: impl Display) -> Diagnostic {
        let written = self.text.get(value.span()).unwrap_or_default();
        self.mistake(value.span(), format_args!("bad value for `{name}`: {}", escape(written)), remedy)
    }

    fn mistake(&self, at: Range<usize>, cause: impl Display, remedy: impl Display) -> Diagnostic {
        let line = 1 + self.text.bytes().take(at.start).filter(|&byte| byte == b'\n').count();
        Diagnostic::new(format_args!("{}:{line}: {cause}", escape(self.file)), remedy)
    }
}
