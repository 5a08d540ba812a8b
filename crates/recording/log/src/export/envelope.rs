//! The outside of an export: a preamble, zstd frames, perhaps padding, and the BLAKE3 hash of all that.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use cordon_base::{Context, Diagnostic, Result};
use zerocopy::IntoBytes;
use zstd::stream::raw::CParameter;
use zstd::stream::{read::Decoder, write::Encoder};

use crate::damaged;
use crate::segment::{PREAMBLE_BYTES, Preamble};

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

/// An export that is being written. It goes from start to end, so a pipe can take it.
pub struct Envelope<'a> {
    output: Hashed<'a>,
    /// What to call the output in errors.
    path: &'a Path,
}

impl<'a> Envelope<'a> {
    pub fn new(output: &'a mut dyn Write, path: &'a Path) -> Result<Self> {
        let mut output = Hashed { output, hasher: blake3::Hasher::new() };
        output.write_all(Preamble::new(MAGIC).as_bytes()).cannot_at("write", path)?;
        Ok(Self { output, path })
    }

    /// Adds a frame of what `fill` writes, and returns its compressed size.
    pub fn frame(&mut self, level: i32, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<u64> {
        let start = self.size();
        let encoder = Encoder::new(&mut self.output, level).and_then(|mut encoder| {
            encoder.set_parameter(CParameter::WindowLog(WINDOW_LOG))?;
            encoder.set_parameter(CParameter::EnableLongDistanceMatching(true)).map(|()| encoder)
        });
        let mut output = BufWriter::with_capacity(1 << 17, encoder.cannot_at("write", self.path)?);
        fill(&mut output)?;
        output.into_inner().map_err(io::Error::from).and_then(Encoder::finish).cannot_at("write", self.path)?;
        Ok(self.size() - start)
    }

    /// Ends the file, and returns its size. Padding keeps a recording that really is all zeros from looking like a
    /// bomb.
    pub fn seal(mut self, unpacked: u64) -> Result<u64> {
        let padding = least_size(unpacked).saturating_sub(self.size());
        io::copy(&mut io::repeat(0).take(padding), &mut self.output).cannot_at("write", self.path)?;
        let hash = self.output.hasher.finalize();
        self.output.write_all(hash.as_bytes()).cannot_at("write", self.path)?;
        Ok(self.size())
    }

    fn size(&self) -> u64 {
        self.output.hasher.count()
    }
}

struct Hashed<'a> {
    output: &'a mut dyn Write,
    hasher: blake3::Hasher,
}

impl Write for Hashed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(bytes).inspect(|count| _ = self.hasher.update(&bytes[..*count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

/// Copies an export from a stream to `file`. What plainly is none is refused before it can fill the disk.
pub fn receive(mut input: impl Read, mut file: &File, path: &Path) -> Result<()> {
    let preamble = read_preamble(&mut input, path)?;
    io::copy(&mut preamble.as_bytes().chain(input), &mut file).map(drop).cannot_at("copy to the state directory", path)
}

/// Checks the whole of an export against its hash. Returns its size, and a reader of what is inside.
pub fn open(mut file: File, path: &Path) -> Result<(u64, impl Read + use<>)> {
    let metadata = file.metadata().cannot_at("read", path)?;
    if !metadata.is_file() {
        let remedy = "give the name of a file, as in ./run.cordon, or - for standard input";
        return Err(Diagnostic::new(format!("{} is not a regular file", path.display()), remedy));
    }
    file.rewind().cannot_at("read", path)?;
    read_preamble(&mut file, path)?;

    let (hashed, mut expected) = (metadata.len().saturating_sub(HASH_BYTES), [0; HASH_BYTES as usize]);
    let found = file.rewind().and_then(|()| hash_of((&file).take(hashed))).cannot_at("read", path)?;
    let is_whole = match file.read_exact_at(&mut expected, hashed) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => false,
        read => read.cannot_at("read", path).map(|()| found == expected)?,
    };
    if !is_whole {
        return Err(damaged("the file does not match its hash: it was changed, cut short or added to"));
    }
    file.seek(io::SeekFrom::Start(PREAMBLE_BYTES as u64)).cannot_at("read", path)?;
    let mut decoder = Decoder::new(file).cannot_at("read", path)?;
    decoder.window_log_max(WINDOW_LOG).cannot_at("read", path)?;
    Ok((metadata.len(), BufReader::with_capacity(1 << 17, decoder)))
}

fn hash_of(input: impl Read) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(input)?.finalize())
}

fn read_preamble(input: &mut impl Read, path: &Path) -> Result<Preamble> {
    Preamble::read(input, MAGIC, path)?.ok_or_else(|| damaged("it does not start as a file from `cordon export` does"))
}
