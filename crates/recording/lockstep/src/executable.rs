//! An ELF executable, as far as exec reads it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_abi::PAGE;
use cordon_monitor::arch::ELF_MACHINE;
use cordon_monitor::{Error, Result};
use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache, elf};

use crate::source::Source;

#[derive(Debug)]
pub struct Executable {
    source: Source,
    header: elf::FileHeader64<LE>,
    segments: Vec<elf::ProgramHeader64<LE>>,
    interpreter: Option<PathBuf>,
}

/// A part of the file that is to be mapped.
pub struct Segment {
    pub address: u64,
    pub offset: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub protection: i32,
}

impl Executable {
    pub fn parse(source: Source) -> Result<Self> {
        let cache = ReadCache::new(&source.file);
        let parsed = elf::FileHeader64::<LE>::parse(&cache).ok().and_then(|header| {
            let segments = header.program_headers(header.endian().ok()?, &cache).ok()?;
            let interpreter = segments.iter().find_map(|segment| segment.interpreter(LE, &cache).ok()?);
            let runs = header.e_machine(LE) == ELF_MACHINE && matches!(header.e_type(LE), elf::ET_EXEC | elf::ET_DYN);
            runs.then(|| (*header, segments.to_vec(), interpreter.map(|path| OsStr::from_bytes(path).into())))
        });
        let Some((header, segments, interpreter)) = parsed else {
            return Err(Error::Variant(format!(
                "{} is not an executable for x86-64\ngive --variant a compiled program, and not a script",
                source.path.escape_ascii()
            )));
        };
        Ok(Self { source, header, segments, interpreter })
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    pub fn interpreter(&self) -> Option<&Path> {
        self.interpreter.as_deref()
    }

    pub fn entry(&self) -> u64 {
        self.header.e_entry(LE)
    }

    pub fn header_count(&self) -> u64 {
        self.segments.len() as u64
    }

    pub fn loadable_segments(&self) -> impl Iterator<Item = Segment> {
        const RIGHTS: [(u32, i32); 3] = [(elf::PF_R, PROT_READ), (elf::PF_W, PROT_WRITE), (elf::PF_X, PROT_EXEC)];
        self.segments(elf::PT_LOAD).map(|it| Segment {
            address: it.p_vaddr(LE),
            offset: it.p_offset(LE),
            file_size: it.p_filesz(LE),
            memory_size: it.p_memsz(LE),
            protection: RIGHTS.iter().filter(|(flag, _)| it.p_flags(LE) & flag != 0).map(|(_, right)| right).sum(),
        })
    }

    pub fn path(&self) -> &[u8] {
        &self.source.path
    }

    pub fn is_position_independent(&self) -> bool {
        self.header.e_type(LE) == elf::ET_DYN
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = &elf::ProgramHeader64<LE>> {
        self.segments.iter().filter(move |segment| segment.p_type(LE) == kind)
    }

    /// What is added to its addresses, if it is to start at `address`.
    pub fn bias(&self, address: u64) -> u64 {
        let alignments = self.segments(elf::PT_LOAD).map(|it| it.p_align(LE)).filter(|it| it.is_power_of_two());
        let start = self.segments(elf::PT_LOAD).map(|it| it.p_vaddr(LE)).min().unwrap_or(0);
        let bias = address.wrapping_sub(start / PAGE * PAGE) & !(alignments.fold(PAGE, u64::max) - 1);
        if self.is_position_independent() { bias } else { 0 }
    }

    /// The address of its program headers.
    pub fn headers_address(&self) -> u64 {
        let within = |it: &elf::ProgramHeader64<LE>| {
            let offset = self.header.e_phoff(LE).checked_sub(it.p_offset(LE))?;
            (offset < it.p_filesz(LE)).then(|| it.p_vaddr(LE).wrapping_add(offset))
        };
        self.segments(elf::PT_LOAD).find_map(within).unwrap_or(0)
    }

    pub fn stack_protection(&self) -> i32 {
        let is_executable = self.segments(elf::PT_GNU_STACK).any(|it| it.p_flags(LE) & elf::PF_X != 0);
        PROT_READ | PROT_WRITE | if is_executable { PROT_EXEC } else { 0 }
    }
}
