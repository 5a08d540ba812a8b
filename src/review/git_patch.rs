//! Changes beneath the working directory, as a patch that `git apply` takes there.
//!
//! Only git's own form of header can give a mode, a link, or an empty or binary file. git reads its paths from the top of
//! the repository, and silently skips those that then lie outside the working directory. So below the top, a change that
//! needs such a header is named from the top, and the others get the plain form, which git reads from where it runs.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cordon_base::{Diagnostic, escape};
use cordon_changes::{Change, Kind, Risks};
use cordon_git::HostRepository;
use sha1::{Digest, Sha1};
use sha2::Sha256;

use super::entry::Entry;
use super::patch;

/// git takes no patch of a gigabyte.
const LARGEST_FILE: u64 = 256 << 20;
const PLAIN: u32 = 0o100644;
const LINK: u32 = 0o120000;
const BASE85: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

/// One side of a change, as git sees it.
#[derive(PartialEq)]
struct Blob {
    mode: u32,
    bytes: Vec<u8>,
}

struct Writer<'a, W> {
    out: &'a mut W,
    /// The way from the top of the repository to the working directory.
    prefix: PathBuf,
    uses_sha256: bool,
    for_terminal: bool,
}

/// It fails at the end if a change could not be written, since the patch is then not whole.
pub fn write(out: &mut impl Write, entries: &[Entry], risks: &Risks, for_terminal: bool) -> Result<()> {
    let cwd = std::env::current_dir().context("cannot find the working directory")?;
    // Where git finds no repository, `git apply` reads every path from where it runs.
    let repository = HostRepository::find().ok();
    let prefix =
        repository.as_ref().and_then(|it| cwd.strip_prefix(it.top.as_ref()?).ok()).unwrap_or(Path::new("")).into();
    let uses_sha256 = repository.map_or(Ok(false), |repository| repository.uses_sha256())?;
    let mut writer = Writer { out, prefix, uses_sha256, for_terminal };
    let mut first_lacking = None;
    for entry in entries {
        let Entry::File(change) = entry else { continue };
        let Ok(path) = change.path.strip_prefix(&cwd) else { continue };
        if path.iter().any(|name| name == ".git") {
            continue;
        }
        match sides(change) {
            Ok([old, new]) if old == new => {}
            Ok([old, new]) => {
                patch::write_heading(writer.out, change, risks, for_terminal)?;
                writer.write_change(path, old.as_ref(), new.as_ref())?;
            }
            Err(why) => {
                _ = first_lacking.get_or_insert(why.because_of(format_args!("the patch lacks {}", escape(path))))
            }
        }
    }
    writer.out.flush()?;
    first_lacking.map_or(Ok(()), |error| Err(error.with_remedy("name the other paths, or use `cordon commit`").into()))
}

/// What the box started from, and what it has.
fn sides(change: &Change) -> Result<[Option<Blob>; 2], Diagnostic> {
    if change.is_spliced() || change.conflict == Some(cordon_changes::Conflict::Hidden) {
        return Err(Diagnostic::from_message("the host's file was hidden from the box"));
    }
    let read_base = || match change.base_on_host() {
        Some(host) => host.read(LARGEST_FILE),
        None => {
            change.base_text().ok().flatten().ok_or_else(|| Diagnostic::from_message(cordon_changes::NotText::NotKept))
        }
    };
    let old = change.base_mode().and_then(git_mode).map(|mode| read_base().map(|bytes| Blob { mode, bytes }));
    let new = change.boxed.as_ref().and_then(|own| {
        let mode = git_mode((own.meta.kind, own.meta.attrs.mode))?;
        Some(own.read(LARGEST_FILE).map(|bytes| Blob { mode, bytes }))
    });
    Ok([old.transpose()?, new.transpose()?])
}

fn git_mode((kind, mode): (Kind, u32)) -> Option<u32> {
    match kind {
        Kind::File => Some(if mode & 0o100 == 0 { PLAIN } else { 0o100755 }),
        Kind::Symlink => Some(LINK),
        _ => None,
    }
}

impl<W: Write> Writer<'_, W> {
    fn write_change(&mut self, path: &Path, old: Option<&Blob>, new: Option<&Blob>) -> Result<()> {
        if old.zip(new).is_some_and(|(old, new)| (old.mode == LINK) != (new.mode == LINK)) {
            return self.write_change(path, old, None).and_then(|()| self.write_change(path, None, new));
        }
        let texts = [old, new].map(|side| side.map(|blob| &blob.bytes[..]));
        let is_binary = texts.iter().flatten().any(|bytes| bytes.contains(&0));
        let is_plain = match (old, new) {
            (Some(old), Some(new)) => old.mode == new.mode && old.mode != LINK,
            _ => old.or(new).is_some_and(|only| only.mode == PLAIN && !only.bytes.is_empty()),
        };
        // git takes a path that begins as the prefix does to be from the top already. That holds for every path if the
        // prefix is empty.
        let is_ambiguous = path.starts_with(&self.prefix) || ["a", "b"].iter().any(|it| self.prefix.starts_with(it));
        if is_plain && !is_binary && !is_ambiguous {
            return patch::write_hunks(self.out, path, texts, self.for_terminal);
        }

        let path = &self.prefix.join(path);
        writeln!(self.out, "diff --git {} {}", patch::file_name("a", path), patch::file_name("b", path))?;
        match (old.map(|blob| blob.mode), new.map(|blob| blob.mode)) {
            (None, Some(mode)) => writeln!(self.out, "new file mode {mode:o}")?,
            (Some(mode), None) => writeln!(self.out, "deleted file mode {mode:o}")?,
            (Some(old), Some(new)) if old != new => writeln!(self.out, "old mode {old:o}\nnew mode {new:o}")?,
            _ => {}
        }
        if texts[0] == texts[1] {
            return Ok(());
        }
        let kept_mode =
            old.zip(new).filter(|(old, new)| old.mode == new.mode).map(|(old, _)| format!(" {:o}", old.mode));
        writeln!(self.out, "index {}..{}{}", self.id(texts[0]), self.id(texts[1]), kept_mode.unwrap_or_default())?;
        match is_binary {
            true if self.for_terminal => Ok(writeln!(self.out, "#     not shown: a binary file")?),
            true => self.write_binary(texts[1].unwrap_or_default()),
            false => patch::write_hunks(self.out, path, texts, self.for_terminal),
        }
    }

    /// The name of the blob that holds `bytes`, or all zeros for no file.
    fn id(&self, bytes: Option<&[u8]>) -> String {
        fn hash<H: Digest>(bytes: &[u8]) -> Vec<u8> {
            H::new().chain_update(format!("blob {}\0", bytes.len())).chain_update(bytes).finalize().to_vec()
        }
        let hash = if self.uses_sha256 { hash::<Sha256> } else { hash::<Sha1> }(bytes.unwrap_or_default());
        hash.iter().map(|&byte| format!("{:02x}", if bytes.is_some() { byte } else { 0 })).collect()
    }

    /// The whole of the new content, deflated. Each line is a letter for its length, and up to 52 bytes in base 85.
    fn write_binary(&mut self, bytes: &[u8]) -> Result<()> {
        writeln!(self.out, "GIT binary patch\nliteral {}", bytes.len())?;
        for chunk in miniz_oxide::deflate::compress_to_vec_zlib(bytes, 1).chunks(52) {
            let mut line = vec![BASE85[9 + chunk.len()]];
            for group in chunk.chunks(4) {
                let number = (0..4).fold(0, |number, at| number << 8 | u32::from(*group.get(at).unwrap_or(&0)));
                line.extend((0..5).rev().map(|place| BASE85[(number / 85u32.pow(place) % 85) as usize]));
            }
            self.out.write_all(&[&line[..], b"\n"].concat())?;
        }
        Ok(writeln!(self.out)?)
    }
}
