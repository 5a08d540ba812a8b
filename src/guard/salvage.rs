//! Keeping what a command had written, before `--on-alarm restart` rolls its box back.

use anyhow::{Context, Result};
use cordon_sandbox::{BoxName, LockedBox};

use super::dossier::{self, Dossier};

/// Copies the box, and names the copy in the latest alarm. The copy has the alarms too, so it is not committed unasked.
pub fn salvage(locked: &LockedBox) -> Result<BoxName> {
    let alarms = Vec::from_iter(Dossier::of(locked).folders());
    let mut names = (alarms.len()..).map(|number| locked.name().with_suffix(&format!("alarm-{number}")));
    let name = names.find(|name| locked.home().open_box(name).is_err()).expect("there is no end of names");
    crate::boxes::clone(locked, &name)?;

    // The evidence stays with the box itself. A service that restarts often would fill the disk with copies of it.
    Dossier::of(&locked.home().open_box(&name)?).folders().for_each(|folder| dossier::drop_evidence(&folder));
    if let Some(folder) = alarms.last() {
        let named = dossier::load(folder).map(|alarm| cordon_alarm::Alarm { kept_as: Some(name.to_string()), ..alarm });
        named
            .and_then(|alarm| dossier::save(folder, &alarm))
            .with_context(|| format!("cannot write the alarm in {folder:?}"))?;
    }
    Ok(name)
}
