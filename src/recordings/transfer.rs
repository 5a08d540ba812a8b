//! `export`, `import` and `gc`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cordon_log::export::{Exported, Held};
use cordon_log::{Freed, Shelf};
use cordon_sandbox::Size;
use serde_json::json;

use super::limits::{LimitFlags, Within};
use super::open::{on_shelf, unpack};
use crate::failure::say;

#[derive(clap::Args)]
pub struct Export {
    /// Recordings as BOX.N, or boxes for their latest recordings
    #[arg(value_name = "REC", required = true)]
    recordings: Vec<String>,
    /// The file to write
    file: PathBuf,
    /// Leave out data that one recorded process sent and another received; using the file regenerates it by replay
    #[arg(long)]
    compact: bool,
    /// Print the heads and sizes as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

pub fn export(shelf: &Shelf, Export { recordings: words, file, compact, json, limits }: Export) -> Result<()> {
    let mut names = words.iter().map(|word| on_shelf(shelf, word)).collect::<Result<Vec<_>>>()?;
    names.sort();
    names.dedup();
    let listed = Vec::from_iter(names.iter().map(ToString::to_string)).join(", ");
    let exported = if compact {
        let longest = names.iter().map(|name| shelf.get(name).time_taken()).max().unwrap_or_default();
        cordon_log::export::export_compact(shelf, &names, &file, &Within(limits.resolve(longest)))
    } else {
        cordon_log::export::export(shelf, &names, &file).map_err(Into::into)
    };
    let Exported { recordings, bytes, log_bytes, file_bytes, omitted_bytes } =
        exported.with_context(|| format!("cannot export {listed}"))?;

    for (name, inventory) in recordings.iter().filter(|(_, inventory)| !inventory.sealed) {
        say(format_args!("{name} is unsealed: exported {} events, as far as it goes", inventory.events));
    }
    let ([whole, log, files], file) = ([bytes, log_bytes, file_bytes].map(Size), file.display());
    let omitted =
        if compact { format!("; left out {} that replay regenerates", Size(omitted_bytes)) } else { String::new() };
    say(format_args!(
        "exported {listed} to {file}: {whole}, of which log {log} and files {files}{omitted}\n\
         it holds the run's secrets: its environment, all that it read and all that was typed; share it with care"
    ));
    if json {
        let recordings = recordings.iter().map(|(name, it)| {
            json!({"name": name.to_string(), "events": it.events, "sealed": it.sealed, "head": it.head.to_string()})
        });
        let recordings = Vec::from_iter(recordings);
        let report = json!({
            "recordings": recordings,
            "bytes": bytes,
            "log_bytes": log_bytes,
            "file_bytes": file_bytes,
            "omitted_bytes": omitted_bytes,
        });
        writeln!(io::stdout(), "{report:#}")?;
    }
    Ok(())
}

/// Prints each new name on a line of its own, for scripts.
pub fn import(shelf: &Shelf, file: &Path, limits: LimitFlags) -> Result<()> {
    let unpacked = unpack(shelf, file, limits)?;
    let names = unpacked.import(shelf).with_context(|| format!("cannot import {}", file.display()))?;
    for (name, Held { name: old, inventory, .. }) in names.iter().zip(&unpacked.recordings) {
        let state = if inventory.sealed { "sealed" } else { "unsealed" };
        say(format_args!("imported {old} as {name}: {state}, {} events, head {}", inventory.events, inventory.head));
        writeln!(io::stdout(), "{name}")?;
    }
    Ok(())
}

pub fn gc(shelf: &Shelf) -> Result<()> {
    let Freed { files, bytes } = shelf.collect_garbage()?;
    Ok(writeln!(io::stdout(), "freed {} in {files} file{}", Size(bytes), if files == 1 { "" } else { "s" })?)
}
