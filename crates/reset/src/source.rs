//! Finding a source, and making one generation of the machine's and the process's.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering, fence};

use crate::Error;
use crate::page::{Layout, Page};
use crate::sys::{self, Published, WipedOnFork};

const CANDIDATES: [(&str, Layout); 3] = [
    ("/run/cordon/generation", Layout::Vmclock),
    ("/dev/vmclock0", Layout::Vmclock),
    ("/dev/sysgenid", Layout::Counter),
];

/// Odd, and with its bits spread, so that no small number of forks cancels a small step of the host's counter.
const FORK_STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

/// A number that changes at each reset. It is no secret, and only its equality with an earlier one means anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Generation(pub u64);

/// The key for a generator. Clones may get seeds that differ in their first eight bytes alone, so a nonce that must be
/// unpredictable has to come from a generator or a hash of all of it.
pub type Seed = [u8; 32];

impl Generation {
    /// Random bytes from the kernel, with the generation mixed in: a kernel reseeds itself only a moment after a
    /// restore, and an old one never does.
    pub fn seed(self) -> Result<Seed, Error> {
        let mut seed = sys::random()?;
        for (byte, mixed) in seed.iter_mut().zip(self.0.to_le_bytes()) {
            *byte ^= mixed;
        }
        Ok(seed)
    }
}

/// The current generation. The first call maps the source, and later ones make no system call.
#[inline]
pub fn generation() -> Result<Generation, Error> {
    Source::get()?.generation()
}

/// The file that the generation comes from.
pub fn source() -> Result<&'static Path, Error> {
    Ok(&Source::get()?.path)
}

pub struct Source {
    path: PathBuf,
    page: Page,
    /// This process's number, which is greater than any of its ancestors'.
    process: WipedOnFork,
    last_process: AtomicU64,
}

impl Source {
    /// A failure is not remembered, since a source may yet appear.
    #[inline]
    pub fn get() -> Result<&'static Self, Error> {
        static FOUND: Published<Source> = Published::new();
        FOUND.get().map_or_else(|| Ok(FOUND.replace(None, Self::find()?)), Ok)
    }

    #[cold]
    fn find() -> Result<Self, Error> {
        let named = std::env::var_os("CORDON_RESET_PAGE").filter(|it| !it.is_empty() && !sys::distrusts_environment());
        if let Some(path) = named {
            return Self::open(path.into(), Layout::Vmclock);
        }
        let mut failure = None;
        for (path, layout) in CANDIDATES {
            match Self::open(path.into(), layout) {
                Ok(source) => return Ok(source),
                Err(Error::Unusable(_, cause)) if cause.kind() == ErrorKind::NotFound => {}
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.unwrap_or(Error::NoSource))
    }

    fn open(path: PathBuf, layout: Layout) -> Result<Self, Error> {
        let page = Page::open(&path, layout).map_err(|cause| Error::Unusable(path.clone(), cause))?;
        let process = WipedOnFork::new()?;
        process.number().store(1, Ordering::Relaxed);
        Ok(Self { path, page, process, last_process: AtomicU64::new(1) })
    }

    #[inline]
    pub fn generation(&self) -> Result<Generation, Error> {
        // What a section read or wrote must not move past the check that ends it.
        fence(Ordering::AcqRel);
        Ok(Generation(self.page.read()? ^ (self.process() - 1).wrapping_mul(FORK_STRIDE)))
    }

    #[inline]
    pub fn process(&self) -> u64 {
        match self.process.number().load(Ordering::Acquire) {
            0 => self.number_child(),
            number => number,
        }
    }

    #[cold]
    fn number_child(&self) -> u64 {
        let fresh = self.last_process.fetch_add(1, Ordering::Relaxed) + 1;
        self.process.number().compare_exchange(0, fresh, Ordering::AcqRel, Ordering::Acquire).err().unwrap_or(fresh)
    }
}
