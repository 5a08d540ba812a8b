//! ELF cores, laid out as the kernel's are.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use object::elf::{ELFCLASS64, ELFDATA2LSB, ELFMAG, EM_X86_64, ET_CORE, EV_CURRENT};
use object::elf::{NT_AUXV, NT_FILE, NT_FPREGSET, NT_PRPSINFO, NT_PRSTATUS, PF_R, PF_W, PF_X, PT_LOAD, PT_NOTE};
use zerocopy::{FromZeros, IntoBytes};

use crate::core_layout::{FileHeader, NoteHeader, ProcessInfo, ProgramHeader, ThreadStatus};
use crate::process::{Mapping, Memory, Registers};

const PAGE: u64 = 4096;
/// The header counts segments in 16 bits.
const MOST_SEGMENTS: usize = 0xfffe;
/// A mapped file up to this size is copied whole, since the file may be gone when the core is read.
const SMALL_FILE: u64 = 8 << 20;
/// Memory is copied in pieces of this size.
const PIECE: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Thread {
    pub tid: u32,
    pub registers: Registers,
    /// The x87 and SSE registers, as `fxsave` stores them.
    pub fxsave: [u8; 512],
}

/// A stopped process.
#[derive(Clone, Copy, Debug)]
pub struct Core<'a> {
    pub pid: u32,
    /// The command line, with spaces or zeros between its words.
    pub command: &'a [u8],
    /// The auxiliary vector, by which gdb finds the program and its libraries.
    pub auxv: &'a [u8],
    /// gdb starts in the first.
    pub threads: &'a [Thread],
    pub mappings: &'a [Mapping],
    /// The pages that have been touched, in order. The others are as their file has them, or zero, and are not read.
    pub resident: &'a [Range<u64>],
}

/// Part of a mapping, the start of which is in the core.
struct Segment {
    range: Range<u64>,
    copied: u64,
    protection: i32,
}

impl Core<'_> {
    /// Writes the core to an empty file. Pages of zeros become holes.
    pub fn write(&self, file: &File, memory: Memory) -> io::Result<()> {
        let (notes, segments) = (self.notes(), self.segments());
        let header = file_header(segments.len() as u16 + 1);
        let notes_at =
            (size_of::<FileHeader>() + usize::from(header.program_headers) * size_of::<ProgramHeader>()) as u64;
        let file_size = notes.len() as u64;
        let mut program_headers = vec![ProgramHeader {
            kind: PT_NOTE,
            offset: notes_at,
            file_size,
            alignment: 4,
            ..ProgramHeader::new_zeroed()
        }];

        let mut end = (notes_at + notes.len() as u64).next_multiple_of(PAGE);
        for Segment { range, copied, protection } in segments {
            let rights = [PF_R, PF_W, PF_X].into_iter().zip([1, 2, 4]).filter(|(_, bit)| protection & bit != 0);
            program_headers.push(ProgramHeader {
                kind: PT_LOAD,
                flags: rights.map(|(flag, _)| flag).sum(),
                offset: end,
                address: range.start,
                physical_address: 0,
                file_size: copied,
                memory_size: range.end - range.start,
                alignment: PAGE,
            });
            copy(memory, range.start..range.start + copied, file, end)?;
            end += copied;
        }
        file.write_all_at(&[header.as_bytes(), program_headers.as_bytes(), &notes].concat(), 0)?;
        file.set_len(end)
    }

    fn segments(&self) -> Vec<Segment> {
        // The fewer gaps are skipped, the fewer segments there are.
        let with_gap = |gap| Vec::from_iter(self.mappings.iter().flat_map(|mapping| self.split(mapping, gap)));
        let fitting = (16..48).map(|log| with_gap(1 << log)).find(|all| all.len() <= MOST_SEGMENTS);
        fitting.unwrap_or_else(|| with_gap(u64::MAX).into_iter().take(MOST_SEGMENTS).collect())
    }

    /// Starts a segment wherever resident pages follow `gap` bytes of others.
    fn split(&self, mapping: &Mapping, gap: u64) -> Vec<Segment> {
        let Mapping { range: whole, protection, .. } = mapping.clone();
        let Some(length) = whole.end.checked_sub(whole.start) else { return Vec::new() };
        if mapping.has_file() && length <= SMALL_FILE && protection != 0 {
            return vec![Segment { range: whole, copied: length, protection }];
        }
        let (mut segments, mut open) = (Vec::new(), Segment { range: whole.clone(), copied: 0, protection });
        let later = &self.resident[self.resident.partition_point(|run| run.end <= whole.start)..];
        for run in later.iter().take_while(|run| run.start < whole.end) {
            if run.start.saturating_sub(open.range.start + open.copied) >= gap {
                segments.push(Segment { range: open.range.start..run.start, ..open });
                open.range.start = run.start;
            }
            open.copied = run.end.min(whole.end).saturating_sub(open.range.start);
        }
        segments.push(open);
        segments
    }

    fn notes(&self) -> Vec<u8> {
        let mut notes = Vec::new();
        let mut note = |kind: u32, content: &[u8]| {
            let header = NoteHeader { name_size: 5, content_size: content.len() as u32, kind, name: *b"CORE\0\0\0\0" };
            notes.extend(header.as_bytes());
            notes.extend(content);
            notes.resize(notes.len().next_multiple_of(4), 0);
        };
        note(NT_PRPSINFO, self.process_info().as_bytes());
        note(NT_AUXV, self.auxv);
        note(NT_FILE, &self.files());
        for Thread { tid, registers, fxsave } in self.threads {
            let status = ThreadStatus { tid: *tid, registers: *registers, has_fxsave: 1, ..ThreadStatus::new_zeroed() };
            note(NT_PRSTATUS, status.as_bytes());
            note(NT_FPREGSET, fxsave);
        }
        notes
    }

    fn process_info(&self) -> ProcessInfo {
        let command = Vec::from_iter(self.command.iter().map(|byte| if *byte == 0 { b' ' } else { *byte }).take(79));
        let program = command.split(|byte| *byte == b' ').next().unwrap_or_default();
        let name = program.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        let (name, command) = (&name[..name.len().min(15)], command.trim_ascii_end());
        let mut info = ProcessInfo { pid: self.pid, ..ProcessInfo::new_zeroed() };
        info.name[..name.len()].copy_from_slice(name);
        info.command[..command.len()].copy_from_slice(command);
        info
    }

    fn files(&self) -> Vec<u8> {
        let files = Vec::from_iter(self.mappings.iter().filter(|it| it.has_file()));
        let places = files.iter().flat_map(|it| [it.range.start, it.range.end, it.offset / PAGE]);
        let mut note = Vec::from_iter([files.len() as u64, PAGE].into_iter().chain(places)).as_bytes().to_vec();
        for file in files {
            note.extend(file.path.as_os_str().as_bytes().iter().filter(|byte| **byte != 0).chain(&[0]));
        }
        note
    }
}

/// Copies the pages of `range` that can be read and are not all zeros, to `offset` on.
fn copy(memory: Memory, range: Range<u64>, file: &File, offset: u64) -> io::Result<()> {
    let (mut buffer, mut address) = (vec![0; (range.end - range.start).min(PIECE) as usize], range.start);
    while address < range.end {
        let wanted = (range.end - address).min(PIECE) as usize;
        let count = memory(address, &mut buffer[..wanted]).min(wanted);
        let has_content = Vec::from_iter(buffer[..count].chunks(PAGE as usize).map(|it| it != [0; PAGE as usize]));
        let mut done = 0;
        for run in has_content.chunk_by(|one, next| one == next) {
            let end = count.min(done + run.len() * PAGE as usize);
            if run[0] {
                file.write_all_at(&buffer[done..end], offset + (address - range.start) + done as u64)?;
            }
            done = end;
        }
        address = address.saturating_add((count as u64).max(PAGE));
    }
    Ok(())
}

fn file_header(program_headers: u16) -> FileHeader {
    let mut ident = [0; 16];
    ident[..4].copy_from_slice(&ELFMAG);
    ident[4..7].copy_from_slice(&[ELFCLASS64, ELFDATA2LSB, EV_CURRENT]);
    FileHeader {
        ident,
        kind: ET_CORE,
        machine: EM_X86_64,
        version: EV_CURRENT.into(),
        program_headers_at: size_of::<FileHeader>() as u64,
        size: size_of::<FileHeader>() as u16,
        program_header_size: size_of::<ProgramHeader>() as u16,
        program_headers,
        ..FileHeader::new_zeroed()
    }
}
