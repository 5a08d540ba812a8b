//! `inspect`.

use std::io::Write;

use anyhow::Result;
use cordon_base::{Size, escape, shell_word};
use cordon_runtime::network::{Refused, refused};
use cordon_runtime::{Overview, spec};
use cordon_store::{BoxOptions, StoredBox};
use serde::Serialize;

use super::as_flags;

#[derive(Serialize)]
struct Inspection<'a> {
    #[serde(flatten)]
    overview: Overview,
    options: &'a BoxOptions,
    refused: Vec<Refused>,
    /// Their names, oldest first.
    recordings: Vec<String>,
}

pub fn print(stored: &StoredBox, json: bool) -> Result<()> {
    let recordings = cordon_runtime::catalog(stored.home()).names()?.into_iter();
    let inspection = Inspection {
        overview: Overview::of(stored, spec::stored::load(stored)?.as_ref()),
        options: stored.options(),
        refused: refused(stored)?,
        recordings: recordings.filter(|it| it.of_box == stored.name().as_str()).map(|it| it.to_string()).collect(),
    };
    let mut out = std::io::stdout().lock();
    if json {
        return Ok(writeln!(out, "{:#}", serde_json::to_value(inspection)?)?);
    }
    for (label, lines) in describe(inspection) {
        for (index, line) in lines.iter().enumerate() {
            writeln!(out, "{:12}{line}", if index == 0 { label } else { "" })?;
        }
    }
    Ok(())
}

/// Each label with its lines, of which there may be none.
fn describe(Inspection { overview, options, refused, recordings }: Inspection) -> [(&'static str, Vec<String>); 11] {
    let Overview { name, state, unclean, alarms, service, created, size, changes, protection } = overview;
    let command = |words: Vec<String>| Vec::from_iter(words.iter().map(shell_word)).join(" ");
    let place = |refused: Refused| escape(&refused.refusal.place()).to_string();
    [
        (if options.machine { "Machine" } else { "Box" }, vec![name.to_string()]),
        ("State", vec![format!("{state}{}", if unclean { " (uncleanly)" } else { "" })]),
        ("Made", Vec::from_iter(created.map(|time| humantime::format_rfc3339_seconds(time).to_string()))),
        ("Size", vec![Size(size).to_string()]),
        ("Changes", Vec::from_iter(changes.map(|count| count.to_string()))),
        ("Alarms", vec![alarms.to_string()]),
        ("Service", Vec::from_iter(service.map(command))),
        ("Protection", protection.into_iter().map(String::from).collect()),
        ("Options", as_flags(options).iter().map(shell_word).collect()),
        ("Refused", refused.into_iter().map(place).collect()),
        ("Recordings", recordings),
    ]
}
