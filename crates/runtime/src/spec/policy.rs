//! `--policy FILE`: the options of a run, in TOML. Each key has the name of its flag.

use std::fmt::Display;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cordon_base::{Context, Diagnostic, Result, escape};
use cordon_guard::scanners::Forbidden;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use self::Setter::{List, One, OptionalPaths, PathList, Program, Switch, Texts};
use super::options::{RunOptions, absolute};
use super::values::{self, Choice};

const MAX_BYTES: u64 = 1 << 20;

static USED_UP: OnceLock<PathBuf> = OnceLock::new();

/// What a key takes, and where that goes. An error is a remedy.
#[derive(Clone, Copy)]
enum Setter {
    Switch(fn(&mut RunOptions) -> &mut bool),
    /// One number or text, as the flag takes it.
    One(fn(&mut RunOptions, &str) -> Result<(), String>),
    /// One such value, or a list of them.
    List(fn(&mut RunOptions, &str) -> Result<(), String>),
    /// One text or a list of them, each taken just as it is written.
    Texts(fn(&mut RunOptions, &str) -> Result<(), String>),
    PathList(fn(&mut RunOptions, PathBuf)),
    /// As [`Self::PathList`], where a path may start at `$PROJECT` or any variable. If that has no value, the path is left out.
    OptionalPaths(fn(&mut RunOptions, PathBuf)),
    /// The rules of `forbid_programs`, some of which are paths.
    Program,
}

fn set<T>(field: &mut Option<T>, value: Result<T, String>) -> Result<(), String> {
    *field = Some(value?);
    Ok(())
}

fn add<T>(list: &mut impl Extend<T>, value: Result<T, String>) -> Result<(), String> {
    list.extend([value?]);
    Ok(())
}

const KEYS: &[(&str, Setter)] = &[
    ("profile", List(|it, text| add(&mut it.of_box.profile, values::profile_name(text)))),
    ("net", Switch(|it| &mut it.of_box.net)),
    ("allow", List(|it, text| add(&mut it.of_box.allow, values::host(text)))),
    ("publish", List(|it, text| add(&mut it.of_box.publish, values::port(text)))),
    ("secret", List(|it, text| add(&mut it.of_box.secret, values::secret(text)))),
    ("secret-if-set", List(|it, text| add(&mut it.of_box.secret_if_set, values::secret(text)))),
    ("host-port", List(|it, text| add(&mut it.of_box.host_port, values::port_number(text)))),
    ("ssh-agent", Switch(|it| &mut it.of_box.ssh_agent)),
    ("env", List(|it, text| add(&mut it.of_box.env, values::variable(text)))),
    ("hide", PathList(|it, path| it.of_box.hide.extend([path]))),
    ("expose", PathList(|it, path| it.of_box.expose.extend([path]))),
    ("discard", OptionalPaths(|it, path| it.of_box.discard.extend([path]))),
    ("pin", OptionalPaths(|it, path| it.of_box.pin.extend([path]))),
    ("root", Switch(|it| &mut it.of_box.root)),
    ("nested", Switch(|it| &mut it.of_box.nested)),
    ("display", Switch(|it| &mut it.of_box.display)),
    ("display-size", One(|it, text| set(&mut it.of_box.display_size, values::parsed(text)))),
    ("memory", One(|it, text| set(&mut it.of_box.quotas.memory, values::bytes(text)))),
    ("cpus", One(|it, text| set(&mut it.of_box.quotas.cpus, values::cpus(text)))),
    ("nice", One(|it, text| set(&mut it.of_box.quotas.nice, values::nice(text)))),
    ("pids", One(|it, text| set(&mut it.of_box.quotas.pids, values::pids(text)))),
    ("disk", One(|it, text| set(&mut it.of_box.quotas.disk, values::bytes(text)))),
    ("box", One(|it, text| set(&mut it.name, values::parsed(text)))),
    ("rm", Switch(|it| &mut it.rm)),
    ("detach", Switch(|it| &mut it.detach)),
    ("tty", Switch(|it| &mut it.tty)),
    ("record", Switch(|it| &mut it.record)),
    ("strict", Switch(|it| &mut it.strict)),
    ("cpu", One(|it, text| set(&mut it.cpu, Choice::parse(text)))),
    ("max-log", One(|it, text| set(&mut it.max_log, values::bytes(text)))),
    ("checkpoint-every", One(|it, text| set(&mut it.checkpoint_every, values::checkpoint_interval(text)))),
    ("epoch", One(|it, text| set(&mut it.epoch, values::duration(text)))),
    ("on-alarm", One(|it, text| set(&mut it.on_alarm, Choice::parse(text)))),
    ("variants", One(|it, text| set(&mut it.variants, values::variants(text)))),
    ("variant", PathList(|it, path| it.builds.push(path))),
    ("window", One(|it, text| set(&mut it.window, values::duration(text)))),
    ("signals", One(|it, text| set(&mut it.signals, Choice::parse(text)))),
    ("no-guard", Switch(|it| &mut it.dropped.guard)),
    ("no-record", Switch(|it| &mut it.dropped.record)),
    ("no-variants", Switch(|it| &mut it.dropped.variants)),
];

/// The keys of the table `[guard]`. Its `mode` is `--guard`, and the others have no flag.
const GUARD_KEYS: &[(&str, Setter)] = &[
    ("mode", One(|it, text| set(&mut it.guard, Choice::parse(text)))),
    ("forbid_programs", Program),
    ("forbid_output", Texts(|it, text| add(&mut it.of_box.guard.forbid_output, forbidden_output(text)))),
    ("allow_modules", Texts(|it, text| add(&mut it.of_box.guard.allow_modules, module_name(text)))),
    ("yara", PathList(|it, path| it.of_box.guard.yara.push(path))),
];

fn forbidden_output(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("an empty text would forbid all output".into()) } else { Ok(text.into()) }
}

fn module_name(text: &str) -> Result<String, String> {
    let is_name = !text.trim().is_empty() && !text.contains(['/', '.']);
    if is_name { Ok(text.trim().into()) } else { Err("name a module as lsmod does".into()) }
}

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

type Key<'a> = Spanned<std::borrow::Cow<'a, str>>;

struct Policy<'a> {
    file: &'a Path,
    text: &'a str,
}

/// Reads the policy in `file`. A mistake in it is reported with its line.
pub fn load(file: &Path) -> Result<RunOptions> {
    let file = absolute(file)?;
    let text = read_text(&file).cannot_at("read the policy", &file)?;
    parse(&file, &text)
}

/// Relative paths start at the directory of `file`.
pub(super) fn parse(file: &Path, text: &str) -> Result<RunOptions> {
    Policy { file, text }.parse()
}

/// The known name that a user who `typed` another has most likely meant.
pub(super) fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |name: &&str| strsim::jaro_winkler(&typed.to_lowercase(), name);
    known.filter(|name| likeness(name) > 0.75).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// A pipe or the like that this process has read options from, and that would seem empty if it were read again.
pub(crate) fn used_up() -> Option<&'static PathBuf> {
    USED_UP.get()
}

/// Reads a file that a person wrote. Windows editors begin one with a byte-order mark, and may write UTF-16.
pub(crate) fn read_text(file: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let opened = std::fs::File::open(file)?;
    if !opened.metadata()?.is_file() {
        USED_UP.get_or_init(|| file.into());
    }
    opened.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Diagnostic::from_message("it is too large to be one"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        _ => Err(Diagnostic::new("it is not Unicode text", "save it as UTF-8")),
    }
}

fn find(keys: &[(&str, Setter)], key: &Key) -> Option<Setter> {
    keys.iter().find(|(name, _)| *name == key.get_ref()).map(|(_, setter)| *setter)
}

/// Returns the entries in the order of the file, so that the first mistake is the one reported.
fn in_order<'t, 'a>(table: &'t DeTable<'a>) -> Vec<(&'t Key<'a>, &'t Value<'a>)> {
    let mut entries = Vec::from_iter(table);
    entries.sort_by_key(|(key, _)| key.span().start);
    entries
}

impl Policy<'_> {
    fn parse(&self) -> Result<RunOptions> {
        let table = DeTable::parse(self.text).map_err(|error| {
            let remedy = "a line reads `key = value`, with text and sizes in quotes, as in memory = \"512M\"";
            self.mistake(error.span().unwrap_or_default(), error.message().replace('\n', ": "), remedy)
        })?;
        let mut options = RunOptions::default();
        for (key, value) in in_order(table.get_ref()) {
            match find(KEYS, key) {
                Some(setter) => self.apply(&mut options, key.get_ref(), setter, value)?,
                None if key.get_ref() == "guard" => self.parse_guard(&mut options, value)?,
                None => return Err(self.unknown(key, KEYS.iter().map(|it| it.0).chain(["guard"]).collect())),
            }
        }
        Ok(options)
    }

    fn parse_guard(&self, options: &mut RunOptions, value: &Value) -> Result<()> {
        let remedy = "write it as a table: [guard], and then a line such as mode = \"sync\"";
        let table = value.get_ref().as_table().ok_or_else(|| self.bad_value("guard", value, remedy))?;
        for (key, value) in in_order(table) {
            match find(GUARD_KEYS, key) {
                Some(setter) => self.apply(options, key.get_ref(), setter, value)?,
                None if find(KEYS, key).is_some() => {
                    let cause = format_args!("`{key}` does not belong in [guard]");
                    return Err(self.mistake(key.span(), cause, "move it above that line"));
                }
                None => return Err(self.unknown(key, GUARD_KEYS.iter().map(|it| it.0).collect())),
            }
        }
        Ok(())
    }

    fn apply(&self, options: &mut RunOptions, name: &str, setter: Setter, value: &Value) -> Result<()> {
        let items = match (setter, value.get_ref()) {
            (List(_) | Texts(_) | PathList(_) | OptionalPaths(_) | Program, DeValue::Array(items)) => &items[..],
            _ => std::slice::from_ref(value),
        };
        for item in items {
            self.apply_one(options, setter, item.get_ref()).map_err(|remedy| self.bad_value(name, item, remedy))?;
        }
        Ok(())
    }

    fn apply_one(&self, options: &mut RunOptions, setter: Setter, value: &DeValue) -> Result<(), String> {
        match (setter, value) {
            (Switch(field), DeValue::Boolean(is_on)) => *field(options) = *is_on,
            (Switch(_), _) => return Err("write true or false, with no quotes".into()),
            (One(set) | List(set), DeValue::String(text)) => set(options, text.trim())?,
            (One(set) | List(set), DeValue::Integer(number)) => set(options, &number.to_string())?,
            (One(set) | List(set), DeValue::Float(number)) => set(options, &number.to_string())?,
            (One(_) | List(_), _) => return Err("write one number, or one text in quotes".into()),
            (Texts(add), DeValue::String(text)) => add(options, text)?,
            (PathList(add), DeValue::String(text)) => add(options, self.path(text)?),
            (OptionalPaths(add), DeValue::String(text)) => {
                self.optional_path(text)?.into_iter().for_each(|it| add(options, it))
            }
            (Program, DeValue::String(text)) => options.of_box.guard.forbid_programs.push(self.program(text)?),
            (Texts(_) | PathList(_) | OptionalPaths(_) | Program, _) => {
                return Err("write a list of texts in quotes".into());
            }
        }
        Ok(())
    }

    /// A relative path starts at the policy's directory. A path that would quietly hide nothing is refused.
    fn path(&self, text: &str) -> Result<PathBuf, String> {
        let at_home = ["~", "$HOME", "${HOME}"].iter().find_map(|home| Path::new(text).strip_prefix(home).ok());
        match at_home {
            Some(rest) => Ok(std::env::home_dir().ok_or("there is no home directory: set HOME")?.join(rest)),
            None if text.is_empty() => Err("a path cannot be empty".into()),
            None if text.starts_with(['~', '$']) => {
                Err("only ~/ and $HOME/ are expanded: write the path in full".into())
            }
            None => Ok(self.file.parent().unwrap_or(self.file).join(text)),
        }
    }

    fn optional_path(&self, text: &str) -> Result<Option<PathBuf>, String> {
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        let start = match first.strip_prefix('$').map(|name| name.trim_matches(['{', '}'])) {
            None | Some("HOME") => return self.path(text).map(Some),
            Some("PROJECT") => cordon_boxfs::working_project(),
            Some(name) => std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute()),
        };
        Ok(start.map(|start| start.join(rest)))
    }

    /// A rule that begins as only a path can is made absolute. A slash at its end stays, and means all beneath it.
    fn program(&self, text: &str) -> Result<String, String> {
        let mut rule = text.trim().to_owned();
        if text.starts_with(['~', '$']) || text.starts_with("./") {
            let path = PathBuf::from_iter(self.path(text)?.components());
            rule = format!("{}{}", path.display(), if text.ends_with('/') { "/" } else { "" });
        }
        values::parsed::<Forbidden>(&rule).map(|_| rule)
    }

    fn unknown(&self, key: &Spanned<impl AsRef<str>>, known: Vec<&str>) -> Diagnostic {
        let typed = key.get_ref().as_ref();
        let plain = typed.trim_start_matches('-').to_lowercase();
        let synonym =
            SYNONYMS.iter().find(|(guess, name)| *guess == plain && known.contains(name)).map(|(_, name)| *name);
        let remedy = match synonym.or_else(|| nearest(&plain, known.iter().copied())) {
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
