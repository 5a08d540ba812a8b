//! `export`, `import` and `gc`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cordon_base::{Diagnostic, ErrorKind, Size};
use cordon_log::export::{Exported, UnpackedRecording};
use cordon_log::{Catalog, Freed};
use cordon_replay::Regenerator;
use cordon_store::Home;
use serde_json::json;

use super::limits::LimitFlags;
use super::open::{find_in_catalog, unpack};
use crate::draft::{Draft, is_descriptor, is_standard_stream};
use crate::failure::say;

#[derive(clap::Args)]
pub struct Export {
    /// Recordings as BOX.N, or boxes for their latest recordings
    #[arg(value_name = "REC", required = true)]
    recordings: Vec<String>,
    /// The file to write, or - for standard output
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

pub fn export(home: &Home, Export { recordings: words, file, compact, json, limits }: Export) -> Result<()> {
    let refusal =
        Diagnostic::new("the export and its JSON cannot both go to standard output", "give the name of a file");
    ensure!(
        !(json && (is_standard_stream(&file) || file == Path::new("/dev/stdout"))),
        refusal.of_kind(ErrorKind::Usage)
    );
    let catalog = &cordon_runtime::catalog(home);
    let mut names = words.iter().map(|word| find_in_catalog(catalog, word)).collect::<Result<Vec<_>>>()?;
    names.sort();
    names.dedup();
    let listed = Vec::from_iter(names.iter().map(ToString::to_string)).join(", ");
    let mut draft = draft_of(&file, home)?;
    let exported = if compact {
        let longest = names.iter().map(|name| catalog.get(name).time_taken()).max().unwrap_or_default();
        cordon_log::export::export_compact(
            catalog,
            &names,
            &mut draft.out,
            &file,
            &Regenerator(limits.choices().resolve(longest)),
        )
    } else {
        cordon_log::export::export(catalog, &names, &mut draft.out, &file)
    };
    let Exported { recordings, bytes, log_bytes, file_bytes, omitted_bytes } =
        exported.with_context(|| format!("cannot export {listed}"))?;
    draft.finish()?;

    for (name, inventory) in recordings.iter().filter(|(_, inventory)| !inventory.sealed) {
        say(format_args!("{name} is unsealed: exported {} events, as far as it goes", inventory.events));
    }
    let [whole, log, files] = [bytes, log_bytes, file_bytes].map(Size);
    let file = if is_standard_stream(&file) { "standard output".into() } else { file.display().to_string() };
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

fn draft_of(file: &Path, home: &Home) -> Result<Draft> {
    let remedy = "give the name of a file, as in ./run.cordon, or - for standard output";
    let is_file = is_descriptor(file) || file.is_file() || !file.exists();
    ensure!(is_file, Diagnostic::new(format_args!("{} is not a regular file", file.display()), remedy));
    let draft = Draft::of(file, home)?;
    let refusal = Diagnostic::new("an export would garble the terminal", "give the name of a file, or pipe it");
    ensure!(!draft.out.get_ref().is_terminal(), refusal);
    Ok(draft)
}

/// Prints each new name on a line of its own, for scripts.
pub fn import(catalog: &Catalog, file: &Path, limits: LimitFlags) -> Result<()> {
    let unpacked = unpack(catalog, file, limits)?;
    let names = unpacked.import(catalog).with_context(|| format!("cannot import {}", file.display()))?;
    for (name, UnpackedRecording { name: old, inventory, .. }) in names.iter().zip(&unpacked.recordings) {
        let state = if inventory.sealed { "sealed" } else { "unsealed" };
        say(format_args!("imported {old} as {name}: {state}, {} events, head {}", inventory.events, inventory.head));
        writeln!(io::stdout(), "{name}")?;
    }
    Ok(())
}

pub fn gc(home: &Home) -> Result<()> {
    // One that fails does not keep the others from making room.
    let parts = [
        cordon_log::collect_garbage(&cordon_runtime::catalog(home)).map_err(Into::into),
        cordon_runtime::machine::collect_garbage(home).map_err(Into::into),
        crate::review::collect_garbage(home),
        home.sweep().map(|(files, bytes)| cordon_log::Freed { files, bytes }).map_err(Into::into),
    ];
    let Freed { files, bytes } = parts.into_iter().sum::<Result<_>>()?;
    Ok(writeln!(io::stdout(), "freed {} in {files} file{}", Size(bytes), if files == 1 { "" } else { "s" })?)
}
