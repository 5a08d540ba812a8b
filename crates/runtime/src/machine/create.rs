//! Making a machine.

use std::path::PathBuf;

use cordon_base::Result;
use cordon_machine::{Machine, Parcel, Recipe, Setup};
use cordon_store::{BoxName, BoxOptions, Home, LockedBox, error};

use super::host::{memory_of, tools};
use crate::{Ui, without_credentials};

/// Makes a machine by `recipe`, and puts each of `files` from a path on the host at one in the guest. `options` is asked
/// only once the name is reserved, so that a mistake in them cannot let a later run take the name for an ordinary box.
pub fn create(
    home: &Home,
    name: &BoxName,
    options: impl FnOnce() -> Result<BoxOptions>,
    recipe: &Recipe,
    files: &[(PathBuf, PathBuf)],
    ui: &dyn Ui,
) -> Result<()> {
    if home.open_box(name).is_ok() {
        return Err(error::exists(name));
    }
    home.intend_machine(name)?;
    let options = BoxOptions { machine: true, ..without_credentials(options()?) };
    let memory = memory_of(&options)?;
    let (qemu, cache) = tools()?;
    let mut parcel = Parcel::new()?;
    for (from, to) in files {
        parcel.add_tree(from, to)?;
    }
    LockedBox::create_filled(home, name, options, |directory| {
        let machine = Machine::of(directory);
        let bar = ui.progress_bar();
        machine.create(recipe, &qemu, &cache, &bar)?;
        let state = machine.booted(&qemu, &cache, memory, false, &bar)?;
        drop(bar);
        // This also finds out now whether the user's own kernel and disk go together.
        if !files.is_empty() || recipe.kernel.is_some() || recipe.image.is_some() {
            cordon_machine::deliver(Setup::new(qemu, machine, state, name.as_str()), parcel)?;
        }
        Ok(())
    })?;
    home.forget_intent(name).map(drop)
}
