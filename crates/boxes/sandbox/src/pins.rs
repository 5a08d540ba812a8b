//! Taking the pins that a box's options ask for, before it starts.

use std::path::{Path, PathBuf};

use cordon_base::{Context, Diagnostic, Result, escape};
use cordon_boxfs::repository_directory;
use cordon_store::{LockedBox, Pinner};
use cordon_sys::mount_table;

use crate::{HostRoot, host_view};

/// Pins each directory that the box has yet to, without what would be hidden in `root`. `settle` is called first if the
/// box has run before, to note the bases of what it changed then. `progress` is told how many hundredths are done.
pub fn take_pins(
    locked: &LockedBox,
    root: &HostRoot,
    settle: impl FnOnce(&[PathBuf]) -> Result<()>,
    progress: &dyn Fn(u64),
) -> Result<()> {
    let mut pinner = Pinner::new(locked)?;
    let mut wanted: Vec<(PathBuf, &Path)> = Vec::new();
    for named in locked.options().pin.iter().filter(|named| !pinner.covers(named) && named.is_dir()) {
        // A linked working tree or a submodule has its branch and index elsewhere.
        let repository = repository_directory(named).filter(|repository| !repository.starts_with(named));
        wanted.extend(repository.into_iter().chain([named.clone()]).map(|directory| (directory, &**named)));
    }
    if wanted.is_empty() && !pinner.may_lack_exposed() {
        return Ok(());
    }
    let (layers, directories) = (locked.layers()?, Vec::from_iter(wanted.iter().map(|(it, _)| it.clone())));
    if !layers.runs.is_empty() {
        settle(&directories)?;
    }
    let mounts = host_view::relevant(mount_table::read()?);
    let hidden = host_view::visibility(locked, root, &mounts, &layers.pins, &directories)?.hidden;
    pinner.add_exposed(&hidden, progress).cannot("add what is exposed to the box's pins")?;
    for (directory, named) in wanted {
        if directory.ancestors().any(|above| hidden.contains(above)) {
            let cause = format_args!("cannot pin {}, which is hidden from the box", escape(&directory));
            return Err(Diagnostic::new(cause, "leave out that pin, or show the folder with --expose"));
        }
        if !pinner.covers(&directory) {
            pinner.take(&directory, named, &hidden, progress).cannot_at("pin", &directory).map_err(|error| {
                error.with_remedy("a pin is a copy in the state directory; --hide leaves a large folder out of it")
            })?;
        }
    }
    Ok(())
}
