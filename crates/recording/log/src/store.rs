//! File content, stored once under its hash, however many processes or recordings use it.
//!
//! Each content is a plain file, so that replay can map it. No file is relied on for its name alone: it is checked
//! first, and replaced if it is damaged. [`crate::hash_cache`] makes that cheap, and [`crate::sync_queue`] gets the
//! files to the disk. `derived/` holds what is slow to compute from a content, and can be thrown away.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use cordon_base::draft::Draft;
use cordon_base::{Cancellation, Context, Diagnostic, Result};
use parking_lot::{Mutex, MutexGuard};

use crate::claims::Claims;
use crate::content::{Content, MOST_ZEROS, digest, digest_range, plain_hash};
use crate::directory::with_directory;
use crate::error::damaged;
use crate::file_range::FileRange;
use crate::hash::Hash;
use crate::hash_cache::HashCache;
use crate::sync_queue::SyncQueue;
use crate::tuning::Tuning;

/// A content that has been forgotten is only checked again.
const MOST_REMEMBERED: usize = 1 << 15;

#[derive(Clone, Debug)]
pub struct Store {
    top: PathBuf,
    pub(crate) tuning: Tuning,
    hash_cache: HashCache,
    claims: Arc<Claims>,
    sync_queue: Arc<SyncQueue>,
    /// The contents that this process has stored or checked.
    sound: Arc<Mutex<HashSet<Hash>>>,
    cancellation: Cancellation,
}

impl Store {
    /// The store in the directory `top`, which is made on first use.
    pub fn at(top: PathBuf, tuning: Tuning) -> Self {
        let (claims, sync_queue) = (Arc::new(Claims::in_store(&top)), Arc::new(SyncQueue::in_store(&top, tuning)));
        let (hash_cache, cancellation) = (HashCache::in_store(&top, tuning), Cancellation::default());
        Self { hash_cache, tuning, claims, sync_queue, sound: Arc::default(), cancellation, top }
    }

    /// A handle on the same store, through which reading a file fails once `cancellation` is requested.
    pub fn cancelled_by(&self, cancellation: Cancellation) -> Self {
        Self { cancellation, ..self.clone() }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancellation.is_requested()
    }

    pub fn path(&self, hash: Hash) -> PathBuf {
        let name = hash.to_string();
        self.top.join(&name[..2]).join(&name[2..])
    }

    pub fn size(&self, hash: Hash) -> Result<u64> {
        let path = self.path(hash);
        Ok(fs::metadata(&path).cannot_at("read", &path)?.len())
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
                let copy = self.draft()?;
                copy.file().write_all(bytes).cannot_at("store a file in", &self.top)?;
                self.publish(copy, content)?;
            }
            Ok(content)
        };
        hashes.into_iter().zip(all).map(put).collect()
    }

    /// Stores all of a regular file, without moving its position.
    pub fn put_file(&self, file: &File) -> Result<Content> {
        let size = file.metadata().cannot_at("store a file in", &self.top)?.len();
        let content = self.hash_cache.content_of(file, size, &self.cancellation);
        let content = content.cannot_at("store a file in", &self.top)?;
        self.put_unless_held(content, FileRange::new(file, 0, size, &self.cancellation))
    }

    /// Returns once the first `size` bytes of a regular file have no dirty page.
    pub fn await_writeback(&self, file: &File, size: u64) -> io::Result<()> {
        FileRange::new(file, 0, size, &self.cancellation).await_writeback(self.tuning.wait_for_writeback)
    }

    /// Stores part of a regular file, without moving its position or trusting its times.
    pub fn put_range(&self, file: &File, offset: u64, length: u64) -> Result<Content> {
        let range = || FileRange::new(file, offset, length, &self.cancellation);
        self.put_unless_held(digest_range(range()).cannot_at("store a file in", &self.top)?, range())
    }

    fn put_unless_held(&self, content: Content, range: FileRange) -> Result<Content> {
        self.claims.claim(&[content.hash])?;
        // The file may be changing, so the copy gets the hash of what was copied.
        if self.has(content) { Ok(content) } else { self.copy_in(range, FileRange::skip_hole) }
    }

    /// Stores all that `input` gives, under each name that a recording may have for it.
    pub fn put_stream(&self, input: impl Read) -> Result<Content> {
        let content = self.copy_in(input, |_, _| Ok(0))?;
        if content.size >= MOST_ZEROS {
            let path = self.path(content.hash);
            let plain = plain_hash(self.whole(&self.open(content.hash)?)).cannot_at("read", &path)?;
            self.claims.claim(&[plain])?;
            let alias = self.path(plain);
            match with_directory(&alias, || fs::hard_link(&path, &alias)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                linked => linked.cannot_at("store", &alias).map(|()| self.sync_queue.add(alias))?,
            }
        }
        Ok(content)
    }

    /// Stores all that `input` gives, with holes where it is zero. `skip_hole` is as for [`digest`].
    fn copy_in<R: Read>(&self, input: R, skip_hole: impl Fn(&mut R, u64) -> io::Result<u64>) -> Result<Content> {
        let copy = self.draft()?;
        let content = digest(input, skip_hole, |offset, piece| copy.file().write_all_at(piece, offset));
        let content = content.and_then(|it| copy.file().set_len(it.size).map(|()| it));
        let content = content.cannot_at("store a file in", &self.top)?;
        self.claims.claim(&[content.hash])?;
        self.publish(copy, content).map(|()| content)
    }

    /// Brings a content here from another store, without copying it if that can be avoided.
    pub(crate) fn take_from(&self, other: &Self, hash: Hash) -> Result<()> {
        self.claims.claim(&[hash])?;
        let (content, path) = (Content { hash, size: other.size(hash)? }, self.path(hash));
        if with_directory(&path, || fs::hard_link(other.path(hash), &path)).is_ok() {
            self.sync_queue.add(path);
        } else if !self.has(content)
            && self.put_range(&other.open(hash)?, 0, content.size)? != content
            && self.put_stream(other.open(hash)?)? != content
            && !self.has(content)
        {
            return Err(mismatch(hash));
        }
        Ok(())
    }

    /// Does some of the work of [`Self::sync`] ahead of time.
    pub(crate) fn prepare_sync(&self) -> Result<()> {
        self.sync_queue.advance()
    }

    /// Puts on disk every content that this process has stored, or has found stored.
    pub(crate) fn sync(&self) -> Result<()> {
        self.sync_queue.sync()
    }

    /// Opens a content that this run has stored.
    pub fn open(&self, hash: Hash) -> Result<File> {
        let path = self.path(hash);
        match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(damaged(format!("stored content {hash} is missing")))
            }
            other => other.cannot_at("open", &path),
        }
    }

    /// Opens a content, and checks it against its hash.
    pub fn open_checked(&self, hash: Hash) -> Result<File> {
        let (file, path) = (self.open(hash)?, self.path(hash));
        let found = digest_range(self.whole(&file)).cannot_at("read", &path)?;
        if !self.is_name_of(hash, &file, found).cannot_at("read", &path)? {
            // So that the next recording reads it too, and mends it.
            self.hash_cache.forget(&file);
            return Err(mismatch(hash));
        }
        Ok(file)
    }

    /// Something computed from a content, from the cache if it is there. `kind` names it, and its version.
    pub fn derived<E: From<Diagnostic>>(
        &self,
        hash: Hash,
        kind: &str,
        compute: impl FnOnce(&File) -> std::result::Result<Vec<u8>, E>,
    ) -> std::result::Result<Vec<u8>, E> {
        let name = format!("{hash}.{kind}.summed");
        let path = self.top.join("derived").join(&name);
        let checksum = |body: &[u8]| blake3::Hasher::new().update(name.as_bytes()).update(body).finalize();
        if let Ok(cached) = fs::read(&path)
            && let Some((body, sum)) = cached.split_last_chunk::<{ blake3::OUT_LEN }>()
            && checksum(body) == *sum
        {
            return Ok(body.to_vec());
        }
        let (body, mut copy) = (compute(&self.open_checked(hash)?)?, self.draft()?);
        let written = copy.file().write_all(&[&body, &checksum(&body).as_bytes()[..]].concat());
        written.and_then(|()| with_directory(&path, || copy.put_at(&path))).cannot_at("store", &path)?;
        Ok(body)
    }

    /// Whether a content that has been claimed is here, and undamaged.
    fn has(&self, content: Content) -> bool {
        if self.sound().contains(&content.hash) {
            return true;
        }
        let path = self.path(content.hash);
        let Ok((metadata, file)) = File::open(&path).and_then(|file| Ok((file.metadata()?, file))) else {
            return false;
        };
        let is_sound = || {
            let found = self.hash_cache.content_of(&file, content.size, &self.cancellation)?;
            self.is_name_of(content.hash, &file, found)
        };
        if metadata.len() != content.size || !is_sound().unwrap_or(false) {
            return false;
        }
        self.sync_queue.add_unless_synced(path, &metadata);
        self.note_sound(content.hash);
        true
    }

    /// Whether `hash` names what is in `file`, whose own name is that of `found`.
    fn is_name_of(&self, hash: Hash, file: &File, found: Content) -> io::Result<bool> {
        Ok(found.hash == hash || found.size >= MOST_ZEROS && plain_hash(self.whole(file))? == hash)
    }

    fn whole<'a>(&'a self, file: &'a File) -> FileRange<'a> {
        FileRange::new(file, 0, u64::MAX, &self.cancellation)
    }

    /// Names a copy of a content that has been claimed. Sealed recordings may rely on a file that has the name already,
    /// so a copy that is not on disk never takes its place.
    fn publish(&self, mut copy: Draft, content: Content) -> Result<()> {
        let path = self.path(content.hash);
        match with_directory(&path, || copy.add_as(&path)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error).cannot_at("store", &path),
            Err(_) if self.has(content) => return Ok(()),
            Err(_) => copy.publish(&path).cannot_at("mend", &path)?,
            Ok(()) => {}
        }
        self.sync_queue.add(path);
        self.note_sound(content.hash);
        Ok(())
    }

    fn note_sound(&self, hash: Hash) {
        let mut sound = self.sound();
        if sound.len() >= MOST_REMEMBERED {
            sound.clear();
        }
        sound.insert(hash);
    }

    fn sound(&self) -> MutexGuard<'_, HashSet<Hash>> {
        self.sound.lock()
    }

    fn draft(&self) -> Result<Draft> {
        with_directory(&self.top.join("new"), || Draft::new(&self.top)).cannot_at("store a file in", &self.top)
    }
}

fn mismatch(hash: Hash) -> Diagnostic {
    damaged(format!("stored content {hash} does not match its hash"))
}
