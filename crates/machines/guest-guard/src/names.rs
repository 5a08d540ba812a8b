//! Names for a guest's addresses.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use cordon_base::OrLog;
use cordon_introspect::{Symbol, Task, View};
use cordon_symbols::{Frame, Mapping, Symbols};
use rustix::fs::{MemfdFlags, memfd_create};

const IMAGE: &str = "vmlinux";

/// The module that has code at an address, where that begins, and the function there.
fn locate(view: &View, address: u64) -> Option<(String, u64, Option<Symbol>)> {
    let text = view.kernel.text().ok()?;
    if text.contains(&address) {
        return Some((IMAGE.into(), text.start, view.kernel.symbols.before(address).cloned()));
    }
    let module = view.module_at(address).ok()??;
    let symbol = module.symbols().ok().and_then(|symbols| symbols.before(address).cloned());
    Some((module.name().ok()?, module.code_around(address).ok()??.start, symbol))
}

/// Names an address as the kernel itself would print it.
pub fn in_kernel(view: &View, address: u64) -> String {
    let Some((module, _, Some(Symbol { name, address: start, .. }))) = locate(view, address) else {
        return format!("{address:#x}");
    };
    let offset = if address == start { String::new() } else { format!("+{:#x}", address - start) };
    if module == IMAGE { format!("{name}{offset}") } else { format!("{name}{offset} [{module}]") }
}

/// Unwinds a kernel stack, innermost frame first. Offsets are from the start of a module's code.
pub fn kernel_stack(view: &View, ip: u64, sp: u64, bp: u64) -> Vec<Frame> {
    let frame = |(depth, address): (usize, u64)| {
        let located = locate(view, address.wrapping_sub(u64::from(depth > 0)));
        let (module, start, symbol) = located.unwrap_or((Frame::NO_MODULE.into(), 0, None));
        Frame { module, offset: address - start, function: symbol.map(|it| it.name.into()), file: None, line: None }
    };
    view.stack(ip, sp, bp).into_iter().enumerate().map(frame).collect()
}

/// The symbols of a process, from as much of its files as the guest has in its page cache.
pub fn of_process(process: Task<'_>) -> Symbols<'_> {
    let mapping = |area: cordon_introspect::Area<'_>| {
        let (path, offset) =
            area.file.map(|(file, offset)| (file.path().unwrap_or_default(), offset)).unwrap_or_default();
        Mapping { range: area.range, protection: area.protection, offset, path: path.into() }
    };
    let areas = process.areas().unwrap_or_default();
    let files = Vec::from_iter(areas.iter().filter_map(|area| Some((area.range.clone(), area.file?.0))));
    let open = move |wanted: &Mapping| {
        let (_, file) = files.iter().find(|(range, _)| *range == wanted.range)?;
        copy_cached(file).or_log("copy a guest's file for its symbols")
    };
    Symbols::new(areas.into_iter().map(mapping).collect(), open)
}

/// Copies the pages of `file` that the guest has cached. The others read as zeros.
fn copy_cached(file: &cordon_introspect::File) -> io::Result<File> {
    let copy = File::from(memfd_create("guest's file", MemfdFlags::CLOEXEC)?);
    let mut written = Ok(());
    let copy_page = |offset, page: &[u8]| {
        if written.is_ok() {
            written = copy.write_all_at(page, offset);
        }
    };
    file.cached(copy_page).map_err(io::Error::other)?;
    written?;
    copy.set_len(file.size().map_err(io::Error::other)?)?;
    Ok(copy)
}
