//! The outside of an export: a preamble, zstd frames, perhaps ballast, and the BLAKE3 hash of all that.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use zstd::stream::raw::CParameter;
use zstd::stream::{read::Decoder, write::Encoder};

use crate::error::Doing;
use crate::segment::{self, PREAMBLE_BYTES, fill};
use crate::{Error, Result};

const MAGIC: [u8; 8] = *b"CORDONEX";
const HASH_BYTES: u64 = 32;
/// The base-2 logarithm of the zstd window.
const WINDOW_LOG: u32 = 25;
/// An export may unpack to this many bytes, and this many times its size.
const FREE_BYTES: u64 = 1 << 30;
const MOST_RATIO: u64 = 1000;

/// The size that an export must have if it is to unpack to `unpacked` bytes.
pub fn least_size(unpacked: u64) -> u64 {
    unpacked.saturating_sub(FREE_BYTES).div_ceil(MOST_RATIO)
}

/// An export that is being written. Only its owner can read it, and it has no name of its own until it is finished.
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    pub fn new(path: &Path) -> Result<Self> {
        if fs::metadata(path).is_ok_and(|it| !it.is_file()) {
            return Err(not_a_file(path));
        }
        let file = tempfile::Builder::new().prefix(".cordon-export").make_in(folder_of(path), |name| {
            File::options().read(true).write(true).create_new(true).mode(0o600).open(name)
        });
        let mut draft = Self { file: file.doing("write", path)?, path: path.to_owned() };
        let mut preamble = segment::preamble();
        preamble[..MAGIC.len()].copy_from_slice(&MAGIC);
        draft.file.as_file_mut().write_all(&preamble).doing("write", path)?;
        Ok(draft)
    }

    /// Adds a frame of what `fill` writes, and returns its compressed size.
    pub fn frame(&mut self, level: i32, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<u64> {
        let start = self.size()?;
        let encoder = Encoder::new(self.file.as_file(), level).and_then(|mut encoder| {
            encoder.set_parameter(CParameter::WindowLog(WINDOW_LOG))?;
            encoder.set_parameter(CParameter::EnableLongDistanceMatching(true)).map(|()| encoder)
        });
        let mut output = BufWriter::with_capacity(1 << 17, encoder.doing("write", &self.path)?);
        fill(&mut output)?;
        output.into_inner().map_err(io::Error::from).and_then(Encoder::finish).doing("write", &self.path)?;
        Ok(self.size()? - start)
    }

    /// Ends the file, and returns its size. Ballast keeps a recording that really is all zeros from looking like a bomb.
    pub fn seal(&mut self, unpacked: u64) -> Result<u64> {
        let (size, mut file) = (self.size()?.max(least_size(unpacked)), self.file.as_file());
        let hash = file.set_len(size).and_then(|()| file.rewind()).and_then(|()| hash_of(file));
        hash.and_then(|hash| file.write_all(hash.as_bytes())).doing("write", &self.path)?;
        Ok(size + HASH_BYTES)
    }

    /// Where it can be read until it is published.
    pub fn place(&self) -> &Path {
        self.file.path()
    }

    pub fn publish(self) -> Result<()> {
        self.file.as_file().sync_all().doing("write", &self.path)?;
        self.file.persist(&self.path).map_err(|failure| failure.error).doing("write", &self.path)?;
        // The user may remove the originals next. A folder that cannot be read cannot be synced, which is no failure.
        let _ = File::open(folder_of(&self.path)).and_then(|folder| folder.sync_all());
        Ok(())
    }

    fn size(&self) -> Result<u64> {
        Ok(self.file.as_file().metadata().doing("write", &self.path)?.len())
    }
}

/// Checks the whole of an export against its hash. Returns its size, and a reader of what is inside.
pub fn open(path: &Path) -> Result<(u64, impl Read + use<>)> {
    // Opening a named pipe would wait for a writer.
    let no_wait = rustix::fs::OFlags::NONBLOCK.bits() as i32;
    let mut file = File::options().read(true).custom_flags(no_wait).open(path).doing("open", path)?;
    let metadata = file.metadata().doing("read", path)?;
    if !metadata.is_file() {
        return Err(not_a_file(path));
    }
    let mut preamble = [0; PREAMBLE_BYTES];
    if !fill(&mut file, &mut preamble).doing("read", path)? || preamble[..MAGIC.len()] != MAGIC {
        return Err(Error::damaged("it does not start as a file from `cordon export` does"));
    }
    segment::check_version(&preamble)?;

    let (hashed, mut expected) = (metadata.len().saturating_sub(HASH_BYTES), [0; HASH_BYTES as usize]);
    let found = file.rewind().and_then(|()| hash_of((&file).take(hashed))).doing("read", path)?;
    if file.read_exact_at(&mut expected, hashed).is_err() || found != expected {
        return Err(Error::damaged("the file does not match its hash: it was changed, cut short or added to"));
    }
    file.seek(io::SeekFrom::Start(PREAMBLE_BYTES as u64)).doing("read", path)?;
    let mut decoder = Decoder::new(file).doing("read", path)?;
    decoder.window_log_max(WINDOW_LOG).doing("read", path)?;
    Ok((metadata.len(), BufReader::with_capacity(1 << 17, decoder)))
}

fn hash_of(input: impl Read) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(input)?.finalize())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn not_a_file(path: &Path) -> Error {
    Error::refused(format!("{} is not a regular file", path.display()), "give the name of a file, as in ./run.cordon")
}
