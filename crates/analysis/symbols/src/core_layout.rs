//! The structures of an ELF core for x86-64, as `elf.h` and `sys/procfs.h` define them.

use zerocopy::{FromZeros, Immutable, IntoBytes};

use crate::process::Registers;

#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct FileHeader {
    pub ident: [u8; 16],
    pub kind: u16,
    pub machine: u16,
    pub version: u32,
    pub entry: u64,
    pub program_headers_at: u64,
    pub section_headers_at: u64,
    pub flags: u32,
    pub size: u16,
    pub program_header_size: u16,
    pub program_headers: u16,
    pub section_header_size: u16,
    pub section_headers: u16,
    pub section_names_index: u16,
}

#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct ProgramHeader {
    pub kind: u32,
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    pub physical_address: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub alignment: u64,
}

/// A note's header, with the name that all of a core's notes have.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct NoteHeader {
    pub name_size: u32,
    pub content_size: u32,
    pub kind: u32,
    pub name: [u8; 8],
}

/// `struct elf_prstatus`.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct ThreadStatus {
    pub signals: [u64; 4],
    pub tid: u32,
    /// The parent, the process group and the session.
    pub other_ids: [u32; 3],
    pub times: [u64; 8],
    pub registers: Registers,
    /// 1 if a note with the `fxsave` area follows.
    pub has_fxsave: u32,
    pub padding: u32,
}

/// `struct elf_prpsinfo`.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct ProcessInfo {
    pub state: [u8; 8],
    pub flags: u64,
    pub uid: u32,
    pub gid: u32,
    pub pid: u32,
    pub other_ids: [u32; 3],
    pub name: [u8; 16],
    pub command: [u8; 80],
}

const _: () = assert!(size_of::<FileHeader>() == 64 && size_of::<ProgramHeader>() == 56);
const _: () = assert!(size_of::<ThreadStatus>() == 336 && size_of::<ProcessInfo>() == 136);
