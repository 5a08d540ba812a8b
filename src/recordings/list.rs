//! The recordings in `ls`.

use std::io::Write;

use anyhow::Result;
use cordon_base::Size;
use cordon_log::Summary;
use cordon_store::Home;
use rustix::io::Errno;
use serde::Serialize;

use crate::failure::say;

#[derive(Serialize)]
pub struct Row {
    name: String,
    #[serde(rename = "box")]
    of_box: String,
    events: u64,
    sealed: bool,
    log_bytes: u64,
    file_bytes: u64,
}

pub fn rows(home: &Home) -> Result<Vec<Row>> {
    let catalog = cordon_runtime::catalog(home);
    let rows = catalog.names()?.into_iter().filter_map(|name| {
        let Summary { events, sealed, log_bytes, file_bytes } = match catalog.get(&name).summary() {
            Err(error) if error.is_errno(Errno::NOENT) => return None,
            // One damaged recording must not keep the others from being listed.
            summary => summary.inspect_err(|error| say(format_args!("{name}: {error}"))).unwrap_or_default(),
        };
        Some(Row { name: name.to_string(), of_box: name.of_box, events, sealed, log_bytes, file_bytes })
    });
    Ok(rows.collect())
}

pub fn print_table(out: &mut impl Write, rows: &[Row]) -> std::io::Result<()> {
    let Some(longest) = rows.iter().map(|row| row.name.len()).max() else { return Ok(()) };
    let width = longest.max("RECORDING".len());
    writeln!(out, "\n{:width$}  {:8}  {:>10}  {:>8}  {:>8}", "RECORDING", "STATE", "EVENTS", "LOG", "FILES")?;
    for Row { name, events, sealed, log_bytes, file_bytes, .. } in rows {
        let state = if *sealed { "sealed" } else { "unsealed" };
        let [log, files] = [log_bytes, file_bytes].map(|bytes| Size(*bytes).to_string());
        writeln!(out, "{name:width$}  {state:8}  {events:>10}  {log:>8}  {files:>8}")?;
    }
    Ok(())
}
