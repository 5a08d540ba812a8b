//! The page on which a host publishes its guest's generation.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::path::Path;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use crate::Error;
use crate::sys::Shared;
use crate::vmclock::Vmclock;

// The host writes while this reads, so the page is read a word at a time and never as a whole structure.
const MAGIC: usize = offset_of!(Vmclock, magic);
const SEQUENCE: usize = offset_of!(Vmclock, sequence);
const FLAGS: usize = offset_of!(Vmclock, flags);
const GENERATION: usize = offset_of!(Vmclock, generation);
const END: u64 = size_of::<Vmclock>() as u64;

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// That of `/dev/vmclock0`, which cordon's page shares.
    Vmclock,
    /// That of `/dev/sysgenid`: 32 bits at the start.
    Counter,
}

pub struct Page {
    memory: Shared,
    layout: Layout,
}

impl Page {
    pub fn open(path: &Path, layout: Layout) -> io::Result<Self> {
        let invalid = |why: &str| Err(io::Error::new(io::ErrorKind::InvalidData, why));
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        // Reading the mapping of an empty file raises SIGBUS.
        if metadata.is_file() && metadata.len() < if layout == Layout::Vmclock { END } else { 4 } {
            return invalid("it is too short");
        }
        let memory = Shared::map(&file)?;
        match layout {
            Layout::Vmclock if memory.word(MAGIC) != Vmclock::MAGIC => invalid("it is not a vmclock page"),
            Layout::Vmclock if u64::from(memory.word(FLAGS)) & Vmclock::HAS_GENERATION == 0 => {
                invalid("its host does not count resets")
            }
            _ => Ok(Self { memory, layout }),
        }
    }

    #[inline]
    pub fn read(&self) -> Result<u64, Error> {
        self.try_read().or_else(|| self.outwait_update()).ok_or(Error::Unsettled)
    }

    /// `None` while the host is writing, which it shows by an odd sequence count.
    #[inline]
    fn try_read(&self) -> Option<u64> {
        let word = |offset| {
            let value = self.memory.word(offset);
            fence(Ordering::Acquire);
            u64::from(value)
        };
        if self.layout == Layout::Counter {
            return Some(word(0));
        }
        let sequence = word(SEQUENCE);
        let generation = word(GENERATION) | word(GENERATION + 4) << 32;
        (sequence % 2 == 0 && word(SEQUENCE) == sequence).then_some(generation)
    }

    /// Gives the host about two seconds.
    #[cold]
    fn outwait_update(&self) -> Option<u64> {
        (0..1000).find_map(|_| self.try_read()).or_else(|| {
            (0..2000).find_map(|_| {
                std::thread::sleep(Duration::from_millis(1));
                self.try_read()
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(name: &str, bytes: &[u8], layout: Layout) -> io::Result<Page> {
        let path = std::env::temp_dir().join(format!("cordon-reset-{}-{name}", std::process::id()));
        std::fs::write(&path, bytes)?;
        let page = Page::open(&path, layout);
        std::fs::remove_file(path)?;
        page
    }

    fn vmclock(sequence: u8, flags: u32) -> Vec<u8> {
        let mut bytes = vec![0; 4096];
        bytes[..4].copy_from_slice(b"VCLK");
        bytes[12] = sequence;
        bytes[24..28].copy_from_slice(&flags.to_le_bytes());
        bytes[104..112].copy_from_slice(&0x1122_3344_5566_7788_u64.to_le_bytes());
        bytes
    }

    #[test]
    fn both_layouts_are_read() {
        assert_eq!(open("a", &vmclock(2, 0x100), Layout::Vmclock).unwrap().read().unwrap(), 0x1122_3344_5566_7788);
        assert_eq!(open("b", &[1, 2, 0, 0, 9], Layout::Counter).unwrap().read().unwrap(), 0x201);
    }

    #[test]
    fn a_page_that_would_never_change_is_refused() {
        for (bytes, why) in [(vec![], "too short"), (vec![0; 4096], "not a vmclock"), (vmclock(0, 0xff), "not count")] {
            assert!(open("c", &bytes, Layout::Vmclock).is_err_and(|error| error.to_string().contains(why)), "{why}");
        }
    }

    #[test]
    fn an_update_that_never_ends_is_an_error() {
        assert!(matches!(open("d", &vmclock(3, 0x100), Layout::Vmclock).unwrap().read(), Err(Error::Unsettled)));
    }
}
