//! Programs that must not run. Each is judged before its first instruction, so none is too brief to be seen.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use cordon_tracee::{Result, Tid, procfs};
use sha2::{Digest, Sha256};
use wildmatch::WildMatch;

use crate::files::{FileCache, open_as, proc_fd_path};
use crate::start::reading;
use crate::{Finding, Scanner, Start, Subject, Trigger};

/// A program may be a sparse file of any size, and the box waits while it is read.
const LARGEST_HASHED: u64 = 4 << 30;

/// An entry of `forbid_programs`.
#[derive(Clone, Debug)]
pub struct Forbidden {
    text: String,
    test: Test,
}

#[derive(Clone, Debug)]
enum Test {
    Name(WildMatch),
    /// The pattern as written, and with the host's links resolved, since /bin is often /usr/bin.
    Path([WildMatch; 2]),
    /// The hash, in lower-case hexadecimal.
    Sha256(String),
}

impl FromStr for Forbidden {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let test = match text.split_once(':') {
            Some((kind, digits)) if kind.eq_ignore_ascii_case("sha256") => {
                let digits =
                    Some(digits.trim()).filter(|it| it.len() == 64 && it.bytes().all(|it| it.is_ascii_hexdigit()));
                Test::Sha256(digits.ok_or("a hash has 64 hexadecimal digits, as sha256sum prints")?.to_lowercase())
            }
            Some((kind, _)) if ["md5", "sha1", "sha512"].contains(&&*kind.to_lowercase()) => {
                return Err("the only kind of hash is sha256");
            }
            _ if text.trim().is_empty() => return Err("name a program"),
            _ if !text.contains('/') => Test::Name(WildMatch::new(text)),
            _ if !text.starts_with(['/', '*']) => return Err("a path must begin with /, ~/ or *"),
            _ => {
                let text = if text.ends_with('/') { format!("{text}*") } else { text.into() };
                let resolve =
                    |above: &Path| Some(above.canonicalize().ok()?.join(Path::new(&text).strip_prefix(above).ok()?));
                let resolved = Path::new(&text).ancestors().skip(1).find_map(resolve).unwrap_or_default();
                Test::Path([WildMatch::new(&text), WildMatch::new(&resolved.to_string_lossy())])
            }
        };
        Ok(Self { text: text.into(), test })
    }
}

impl Forbidden {
    pub fn is_hash(&self) -> bool {
        matches!(self.test, Test::Sha256(_))
    }

    /// Whether it forbids a program by this path, or by its last part.
    pub fn names(&self, path: &str) -> bool {
        match &self.test {
            Test::Name(pattern) => path.rsplit('/').next().is_some_and(|name| pattern.matches(name)),
            Test::Path(patterns) => patterns.iter().any(|pattern| pattern.matches(path)),
            Test::Sha256(_) => false,
        }
    }

    pub fn finding(&self, path: &Path) -> Finding {
        Finding::new(format!("{path:?} was started, and {:?} is forbidden", self.text))
    }
}

#[derive(Clone)]
pub struct Program {
    forbidden: Arc<[Forbidden]>,
    hashes: FileCache<String>,
}

impl Program {
    pub fn new(forbidden: Vec<Forbidden>) -> Self {
        Self { forbidden: forbidden.into(), hashes: FileCache::default() }
    }

    fn matches(&self, forbidden: &Forbidden, path: &Path, file: Option<&File>) -> Result<bool> {
        Ok(match (&forbidden.test, file) {
            (Test::Sha256(digits), Some(file)) => reading(self.hashes.get(file, sha256))? == *digits,
            _ => forbidden.names(path.to_string_lossy().trim_end_matches(DELETED)),
        })
    }
}

impl Scanner for Program {
    fn name(&self) -> &'static str {
        "program"
    }

    fn start(&mut self, start: &mut Start) -> Result<Option<Finding>> {
        start.notes.extend(note_if_fileless(&start.path));
        if self.forbidden.is_empty() {
            return Ok(None);
        }
        let named = named(start)?;
        let candidates = named.iter().map(|(path, file)| (path, file.as_ref()));
        for (path, file) in candidates.chain([(&start.path, Some(&start.file))]) {
            for forbidden in self.forbidden.iter() {
                if self.matches(forbidden, path, file)? {
                    return Ok(Some(forbidden.finding(path)));
                }
            }
        }
        Ok(None)
    }

    /// A program may delete itself once it runs.
    fn audit(&mut self, subject: &mut Subject) -> Result<Vec<Finding>> {
        if matches!(subject.trigger, Trigger::Epoch | Trigger::Last) {
            let program = procfs::link(subject.tid(), "exe")?;
            subject.notes.extend(program.and_then(|it| note_if_fileless(&it)));
        }
        Ok(Vec::new())
    }
}

/// What the kernel adds to the name of a file that has none.
const DELETED: &str = " (deleted)";

fn note_if_fileless(program: &Path) -> Option<String> {
    let program = program.to_string_lossy();
    let path = program.strip_suffix(DELETED)?;
    Some(match path.strip_prefix("/memfd:") {
        Some(name) => format!("a program ran from memory alone (a memfd named {name:?})"),
        None => format!("{path:?} ran from a deleted file"),
    })
}

/// Lists the files that the exec named, each as given and as resolved. One may be a link or a script, or be named in
/// the loader's arguments.
fn named(start: &Start) -> Result<Vec<(PathBuf, Option<File>)>> {
    let open = |name: &Path| {
        let directory = if name.is_absolute() { PathBuf::new() } else { working_directory(start.tid())? };
        let path = PathBuf::from_iter(directory.join(name).components());
        open_as(start.tid(), &path).map(|file| (path, file))
    };
    let mut named = vec![open(&start.invoked_as())?];
    for argument in start.arguments().skip(1).take(if start.is_loader() { 16 } else { 0 }) {
        if let loaded @ (_, Some(_)) = open(argument.as_ref())? {
            named.push(loaded);
            break;
        }
    }
    let mut both = Vec::new();
    for (path, file) in named {
        let resolved = file.as_ref().map(|file| reading(fs::read_link(proc_fd_path(file)))).transpose()?;
        both.push((path, file));
        both.extend(resolved.map(|path| (path, None)));
    }
    Ok(both)
}

fn working_directory(tid: Tid) -> Result<PathBuf> {
    fs::read_link(procfs::path(tid, "cwd")).map_err(|cause| procfs::explain(tid, "name a working directory", cause))
}

fn sha256(mut file: &File) -> io::Result<String> {
    let mut hasher = Sha256::new();
    file.rewind().and_then(|()| io::copy(&mut file.take(LARGEST_HASHED), &mut hasher))?;
    Ok(format!("{:x}", hasher.finalize()))
}
