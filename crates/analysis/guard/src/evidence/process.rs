//! The symbols and the core file of a halted process.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use cordon_base::OrLog;
use cordon_symbols::{Core, Mapping, Symbols, Thread};
use cordon_tracee::{Halted, Memory, Tid, procfs, take_deferred};

use crate::files::open_mapped;

/// Returns the symbols of the process of `tid`, whose files are reached through the task `in_box`.
pub fn symbols(tid: Tid, in_box: Tid) -> Symbols<'static> {
    // Where a name cannot be found, a frame shows its address.
    let all = mappings(tid).or_log("list a process's mappings").unwrap_or_default();
    let listed = all.iter().map(|(mapping, _)| mapping.clone()).collect();
    Symbols::new(listed, move |wanted| {
        open_mapped(in_box, &wanted.path, all.iter().find(|(it, _)| it == wanted)?.1).or_log("open a mapped file")?
    })
}

/// Returns a process's mappings, each with its inode number.
fn mappings(tid: Tid) -> cordon_tracee::Result<Vec<(Mapping, u64)>> {
    let mapping = |area: procfs::Area| {
        let path = if area.inode == 0 { PathBuf::new() } else { area.name.into() };
        (Mapping { range: area.range, protection: area.protection, offset: area.offset, path }, area.inode)
    };
    Ok(procfs::areas(tid)?.into_iter().map(mapping).collect())
}

/// What a core file is made from.
pub struct CoreSource<'a> {
    pub pid: u32,
    pub tid: Tid,
    /// The task through which files are reached: `tid` itself or, for a lockstep follower, its leader.
    pub in_box: Tid,
    pub auxv: &'a [u8],
    /// Each thread comes with its id in the box.
    pub threads: Vec<(u32, &'a Halted)>,
}

impl CoreSource<'_> {
    pub fn write_core(&self, file: &File) -> io::Result<()> {
        let command = &fs::read(procfs::path(self.in_box, "cmdline"))?;
        let thread =
            |(id, it): &(u32, &Halted)| Thread { tid: *id, registers: it.registers.0, fxsave: it.extended.fxsave() };
        let threads = &Vec::from_iter(self.threads.iter().map(thread));
        let mappings =
            &Vec::from_iter(mappings(self.tid).map_err(io::Error::other)?.into_iter().map(|(mapping, _)| mapping));
        let (resident, memory) =
            (&cordon_tracee::resident_pages(self.tid).map_err(io::Error::other)?, Memory::of(self.tid));
        let core = Core { pid: self.pid, command, auxv: self.auxv, threads, mappings, resident };
        let written = core.write(file, &|address, into| memory.read_into(address, into));
        take_deferred().map_err(io::Error::other).and(written)
    }
}
