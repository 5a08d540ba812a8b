//! Stacks and cores of a replayed process.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use cordon_replay::debugger::View;
use cordon_symbols::{Core, Frame, Mapping, Symbols, Thread};
use cordon_tracee::Registers;

use crate::{Error, Result};

fn mappings(view: View) -> Result<Vec<Mapping>> {
    let mappings = view.regions()?.into_iter().map(|it| Mapping {
        range: it.range,
        protection: it.protection,
        offset: it.offset,
        path: OsStr::from_bytes(it.path).into(),
    });
    Ok(mappings.collect())
}

pub fn stack(view: View, registers: &Registers) -> Result<Vec<Frame>> {
    let mut symbols = Symbols::new(mappings(view)?, |mapping| view.file_at(mapping.range.start));
    Ok(symbols.stack(&registers.0, &|address, buffer| view.memory().read_into(address, buffer)))
}

/// gdb starts in the thread `first`.
pub fn write_core(view: View, first: Option<u32>, path: &Path) -> Result<()> {
    let mut tasks = view.tasks();
    tasks.sort_by_key(|task| Some(*task) != first);
    let thread = |tid: &u32| {
        let (registers, extended) = view.registers(*tid)?;
        Ok(Thread { tid: *tid, registers: registers.0, fxsave: extended.fxsave() })
    };
    let core = Core {
        pid: tasks.first().map_or(0, |task| view.pid_of(*task)),
        command: view.program(),
        auxv: view.auxv(),
        threads: &tasks.iter().map(thread).collect::<Result<Vec<_>>>()?,
        mappings: &mappings(view)?,
        resident: &view.resident()?,
    };
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    let written = file.and_then(|file| core.write(&file, &|address, buffer| view.memory().read_into(address, buffer)));
    written.map_err(|cause| Error::Core { path: path.to_owned(), cause })
}
