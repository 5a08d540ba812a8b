//! File content, stored once under its hash, however many processes or recordings use it.
//!
//! Each content is a plain file, so that replay can map it. `known/` remembers which content a host file had, by its
//! inode, size and times, and `derived/` holds what is slow to compute from a content. Both can be thrown away.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use tempfile::NamedTempFile;

use crate::claims::Claims;
use crate::error::Doing;
use crate::schema::Data;
use crate::{Error, Hash, Result};

/// A file changed less than this many seconds ago could change again and keep its times.
const SETTLED_AFTER: i64 = 2;

#[derive(Clone, Debug)]
pub struct Store {
    top: PathBuf,
    claims: Arc<Claims>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Content {
    pub hash: Hash,
    pub size: u64,
}

impl Content {
    pub fn part(self, offset: u64, length: u64) -> Data {
        Data { content: self.hash.0.to_vec(), offset, length, ..Data::default() }
    }

    pub fn whole(self) -> Data {
        self.part(0, self.size)
    }
}

impl Store {
    /// The store in the folder `top`, which is made on first use.
    pub fn at(top: PathBuf) -> Self {
        Self { claims: Arc::new(Claims::in_store(&top)), top }
    }

    pub fn path(&self, hash: Hash) -> PathBuf {
        let name = hash.to_string();
        self.top.join(&name[..2]).join(&name[2..])
    }

    pub fn size(&self, hash: Hash) -> Result<u64> {
        let path = self.path(hash);
        Ok(fs::metadata(&path).doing("read", &path)?.len())
    }

    pub fn put_bytes(&self, bytes: &[u8]) -> Result<Content> {
        Ok(self.put_all(&[bytes])?[0])
    }

    /// Cheaper than storing each by itself.
    pub fn put_all(&self, all: &[&[u8]]) -> Result<Vec<Content>> {
        let hashes = Vec::from_iter(all.iter().map(|bytes| Hash::of(bytes)));
        self.claims.claim(&hashes)?;
        let put = |(hash, bytes): (Hash, &&[u8])| {
            let content = Content { hash, size: bytes.len() as u64 };
            if !self.has(content) {
                self.put_at(&self.path(hash), bytes)?;
            }
            Ok(content)
        };
        hashes.into_iter().zip(all).map(put).collect()
    }

    /// Stores all of a regular file, without moving its position.
    pub fn put_file(&self, file: &File) -> Result<Content> {
        let metadata = file.metadata().doing("store a file in", &self.top)?;
        let memo = self.top.join("known").join(identity(&metadata));
        let remembered = fs::read_link(&memo).ok().and_then(|hash| hash.to_str()?.parse().ok());
        if let Some(content) = remembered.map(|hash| Content { hash, size: metadata.len() })
            && self.holds(content)?
        {
            return Ok(content);
        }
        let content = self.put_range(file, 0, metadata.len())?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64);
        if now - metadata.ctime() > SETTLED_AFTER
            && file.metadata().is_ok_and(|it| identity(&it) == identity(&metadata))
        {
            // Only a cache, which another recorder may just have filled.
            let _ = with_folder(&memo, || symlink(content.hash.to_string(), &memo));
        }
        Ok(content)
    }

    /// Stores part of a regular file, without moving its position or trusting its times.
    pub fn put_range(&self, file: &File, offset: u64, length: u64) -> Result<Content> {
        let bytes = || Positioned { file, at: offset }.take(length);
        let content = digest(bytes(), |_| Ok(())).doing("store a file in", &self.top)?;
        // The file may be changing, so the copy gets the hash of what was copied.
        if self.holds(content)? { Ok(content) } else { self.put_stream(bytes()) }
    }

    /// Stores all that `input` gives, with holes where it is zero.
    pub fn put_stream(&self, input: impl Read) -> Result<Content> {
        let copy = self.scratch_file()?;
        let mut at = 0;
        let content = digest(input, |piece| {
            if piece.iter().any(|byte| *byte != 0) {
                copy.as_file().write_all_at(piece, at)?;
            }
            at += piece.len() as u64;
            Ok(())
        });
        let content = content.and_then(|it| copy.as_file().set_len(it.size).map(|()| it));
        let content = content.doing("store a file in", &self.top)?;
        self.claims.claim(&[content.hash])?;
        publish(copy, &self.path(content.hash))?;
        Ok(content)
    }

    /// Moves a content here from another store on the same file system.
    pub(crate) fn take_from(&self, other: &Self, hash: Hash) -> Result<()> {
        self.claims.claim(&[hash])?;
        let path = self.path(hash);
        with_folder(&path, || fs::rename(other.path(hash), &path)).doing("store", &path)
    }

    /// Opens a content that this run has stored.
    pub fn open(&self, hash: Hash) -> Result<File> {
        let path = self.path(hash);
        match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(Error::damaged(format!("stored content {hash} is missing")))
            }
            other => other.doing("open", &path),
        }
    }

    /// Opens a content, and checks it against its hash.
    pub fn open_checked(&self, hash: Hash) -> Result<File> {
        let file = self.open(hash)?;
        let found = digest(Positioned { file: &file, at: 0 }, |_| Ok(())).doing("read", &self.path(hash))?;
        if found.hash != hash {
            return Err(Error::damaged(format!("stored content {hash} does not match its hash")));
        }
        Ok(file)
    }

    /// Something computed from a content, from the cache if it is there. `kind` names it, and its version.
    pub fn derived<E: From<Error>>(
        &self,
        hash: Hash,
        kind: &str,
        compute: impl FnOnce() -> std::result::Result<Vec<u8>, E>,
    ) -> std::result::Result<Vec<u8>, E> {
        let path = self.top.join("derived").join(format!("{hash}.{kind}"));
        fs::read(&path).or_else(|_| {
            let bytes = compute()?;
            self.put_at(&path, &bytes)?;
            Ok(bytes)
        })
    }

    /// Whether a content is here, and if so, keeps it here.
    fn holds(&self, content: Content) -> Result<bool> {
        self.claims.claim(&[content.hash])?;
        Ok(self.has(content))
    }

    /// For a content that has been claimed. The size is checked because a crash of the host can leave a file short.
    fn has(&self, content: Content) -> bool {
        self.size(content.hash).is_ok_and(|size| size == content.size)
    }

    fn put_at(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let mut copy = self.scratch_file()?;
        copy.write_all(bytes).doing("store a file in", &self.top)?;
        publish(copy, path)
    }

    fn scratch_file(&self) -> Result<NamedTempFile> {
        with_folder(&self.top.join("new"), || NamedTempFile::new_in(&self.top)).doing("store a file in", &self.top)
    }
}

fn publish(copy: NamedTempFile, path: &Path) -> Result<()> {
    with_folder(path, || fs::rename(copy.path(), path)).doing("store", path)?;
    copy.keep().map(drop).map_err(|failure| failure.error).doing("store", path)
}

/// Makes `path` with `make`, after making its folder if that turns out to be missing.
fn with_folder<T>(path: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match (make(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(folder)?;
            make()
        }
        (result, _) => result,
    }
}

/// The device is left out, since an overlay gets a new one at each mount. No program can choose a file's ctime.
fn identity(file: &Metadata) -> String {
    let (changed, modified) = ((file.ctime(), file.ctime_nsec()), (file.mtime(), file.mtime_nsec()));
    format!("{:x}-{:x}-{:x}.{:x}-{:x}.{:x}", file.ino(), file.len(), changed.0, changed.1, modified.0, modified.1)
}

fn digest(mut input: impl Read, mut also: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<Content> {
    let mut hasher = blake3::Hasher::new();
    let mut piece = Vec::with_capacity(1 << 17);
    while (&mut input).take(1 << 17).read_to_end(&mut piece)? > 0 {
        hasher.update(&piece);
        also(&piece)?;
        piece.clear();
    }
    Ok(Content { hash: hasher.finalize().into(), size: hasher.count() })
}

/// Reads a file whose position belongs to someone else.
struct Positioned<'a> {
    file: &'a File,
    at: u64,
}

impl Read for Positioned<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.at).inspect(|count| self.at += *count as u64)
    }
}
