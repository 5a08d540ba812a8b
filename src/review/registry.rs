//! What is particular to reviewing and committing a Wine registry.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use cordon_base::{Diagnostic, escape, escape_line, shell_word};
use cordon_changes::{PrefixLock, RegistryChange, Risks};
use cordon_registry::{Export, Item};

use super::entry::Entry;
use crate::failure::say;

/// A wineserver lingers for up to three seconds after its last program, and then stops its services.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a value is, and what it was.
pub fn details(change: &RegistryChange) -> Vec<String> {
    let text = match &change.edit.item {
        Item::Value { host: Some(old), boxed: Some(new), .. } => format!("{}, was {}", new.brief(), old.brief()),
        Item::Value { boxed: Some(new), .. } => new.brief(),
        Item::Value { host: Some(old), .. } => format!("was {}", old.brief()),
        Item::Key { boxed: Some(nature), .. } if nature.is_link => "a link".into(),
        Item::Key { host: Some(_), boxed: Some(_) } => "its class".into(),
        _ => return Vec::new(),
    };
    vec![escape_line(text.as_bytes()).to_string()]
}

/// The registry's entries as a `.reg` file, if there are any.
pub fn export(entries: &[Entry], risks: &Risks) -> Option<Export> {
    let (mut export, mut prefix, mut deleted) = (None, None, None::<Entry>);
    for &entry in entries {
        let Entry::Registry(change) = entry else { continue };
        let export: &mut Export = export.get_or_insert_default();
        if prefix.replace(change.prefix()) != prefix {
            export.comment(&format!("for the prefix {}", escape(change.prefix())));
        }
        let warnings = entry.warnings(risks);
        // To name anything in a deleted key would make that key again.
        if deleted.is_some_and(|key| key.encloses(entry)) {
            warnings.iter().for_each(|warning| export.comment(&format!("{}: {warning}", entry.label())));
        } else if !export.add(&change.edit, &warnings) {
            export.comment(&format!("left out, since regedit cannot express it: {}", entry.label()));
        } else if matches!(change.edit.item, Item::Key { boxed: None, .. }) {
            deleted = Some(entry);
        }
    }
    export
}

/// Waits a while for the host's Wine to leave these prefixes. Says whether it was in any.
pub fn await_wine<'a>(prefixes: impl Iterator<Item = &'a Path>) -> bool {
    let (deadline, is_open) = (Instant::now() + PATIENCE, |prefix: &&Path| PrefixLock::take(prefix).is_none());
    let open: Vec<&Path> = BTreeSet::from_iter(prefixes).into_iter().filter(is_open).collect();
    for prefix in &open {
        say(format_args!("waiting for Wine to close {}", escape(prefix)));
        while is_open(prefix) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    !open.is_empty()
}

/// Keeps the host's Wine out of these prefixes.
pub fn lock<'a>(prefixes: impl Iterator<Item = &'a Path>) -> Result<Vec<PrefixLock>, Diagnostic> {
    let lock = |prefix: &Path| {
        PrefixLock::take(prefix).ok_or_else(|| {
            Diagnostic::new(
                format_args!("Wine has {} open, and would write over its registry", escape(prefix)),
                format_args!(
                    "nothing was changed\nclose its programs, or end them with `WINEPREFIX={} wineserver -k`",
                    shell_word(prefix)
                ),
            )
        })
    };
    BTreeSet::from_iter(prefixes).into_iter().map(lock).collect()
}
