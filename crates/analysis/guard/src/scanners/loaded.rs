//! The programs and libraries in an address space, by its mappings and their own headers.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use cordon_abi::PAGE;
use cordon_tracee::procfs::Area;
use cordon_tracee::{Memory, Result, procfs};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, PF_W, PF_X, PT_GNU_RELRO, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::ranges::intersection;

/// Pages of an ELF file that should not change.
#[derive(Clone, Debug)]
pub struct Part {
    pub pages: Range<u64>,
    pub path: Arc<Path>,
    pub inode: u64,
    /// Where the first page is in the file.
    pub offset: u64,
    /// Whether the pages are code. If not they are relocations, which the loader has made read-only.
    pub is_code: bool,
}

/// Where a mapped file's headers say that its parts are.
#[derive(Clone, Debug, Default)]
struct Plan {
    /// The ranges of code, each with its offset in the file.
    code: Vec<(Range<u64>, u64)>,
    relocations: Range<u64>,
    /// Whether it has been seen to run or be relocated. A linker maps such files too, and may change its copies.
    is_loaded: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Loaded {
    /// The parts are in order of address.
    pub parts: Vec<Part>,
    /// The key is the address and inode number of the file's first page.
    plans: HashMap<(u64, u64), Plan>,
}

impl Loaded {
    /// `is_sealed` says whether the loader has made the page at an address read-only.
    pub fn refresh(&mut self, memory: &Memory, is_sealed: impl Fn(u64) -> bool) -> Result<()> {
        let areas = procfs::areas(memory.through)?;
        let mut known = std::mem::take(&mut self.plans);
        self.parts.clear();
        for (index, first) in areas.iter().enumerate().filter(|(_, area)| area.inode != 0 && area.offset == 0) {
            let key = (first.range.start, first.inode);
            let mut plan = known.remove(&key).map_or_else(|| Plan::read(memory, key.0), Ok)?;
            let end = plan.code.iter().map(|(pages, _)| pages.end).fold(plan.relocations.end, u64::max);
            let own = areas[index..].iter().take_while(|it| it.range.start < end).filter(|it| it.inode == first.inode);
            let path: Arc<Path> = Path::new(&first.name).into();
            let part = |area: &Area, pages: &Range<u64>, is_code| {
                let pages = intersection(&area.range, pages)?;
                let offset = area.offset + (pages.start - area.range.start);
                Some(Part { pages, path: path.clone(), inode: first.inode, offset, is_code })
            };
            let mut parts = Vec::new();
            for area in own {
                for (pages, offset) in &plan.code {
                    let code =
                        part(area, pages, true).filter(|it| it.offset == offset + (it.pages.start - pages.start));
                    plan.is_loaded |= code.is_some() && area.protection & libc::PROT_EXEC != 0;
                    parts.extend(code);
                }
                let relocations = part(area, &plan.relocations, false).filter(|it| is_sealed(it.pages.start));
                plan.is_loaded |= relocations.is_some();
                parts.extend(relocations);
            }
            self.parts.extend(parts.into_iter().filter(|_| plan.is_loaded));
            self.plans.insert(key, plan);
        }
        self.parts.sort_by_key(|part| part.pages.start);
        Ok(())
    }
}

impl Plan {
    /// It is empty unless a 64-bit ELF file begins at `address`.
    fn read(memory: &Memory, address: u64) -> Result<Self> {
        let (first, mut page) = (address..address + PAGE, vec![0; PAGE as usize]);
        let length = memory.gather(&[first], &mut page)?;
        Ok(Self::parse(&page[..length], address).unwrap_or_default())
    }

    fn parse(page: &[u8], address: u64) -> Option<Self> {
        let segments = FileHeader64::<LE>::parse(page).and_then(|it| it.program_headers(LE, page)).ok()?;
        let down = |address: u64| address & !(PAGE - 1);
        let bias = address.wrapping_sub(down(segments.iter().find(|it| it.p_type(LE) == PT_LOAD)?.p_vaddr(LE)));
        let mut plan = Self::default();
        for segment in segments {
            let start = bias.wrapping_add(segment.p_vaddr(LE));
            match segment.p_type(LE) {
                PT_LOAD
                    if segment.p_flags(LE) & (PF_X | PF_W) == PF_X && segment.p_filesz(LE) == segment.p_memsz(LE) =>
                {
                    let end = start.checked_add(segment.p_filesz(LE))?.checked_next_multiple_of(PAGE)?;
                    plan.code.push((down(start)..end, down(segment.p_offset(LE)) & i64::MAX as u64));
                }
                PT_GNU_RELRO => plan.relocations = down(start)..down(start.checked_add(segment.p_memsz(LE))?),
                _ => {}
            }
        }
        Some(plan)
    }
}
