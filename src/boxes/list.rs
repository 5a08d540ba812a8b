//! `ls`.

use std::io::Write;

use anyhow::Result;
use cordon_base::{Diagnostic, ErrorKind};
use cordon_store::{BoxName, Home, State};
use serde::Serialize;

use crate::failure::say;
use cordon_runtime::alarms::AlarmStore;
use cordon_runtime::spec;

#[derive(Serialize)]
struct Row {
    name: BoxName,
    state: State,
    /// The last run did not stop cleanly.
    unclean: bool,
    alarms: usize,
    /// The command that `start` runs.
    service: Option<Vec<String>>,
}

pub fn print(home: &Home, json: bool) -> Result<()> {
    let boxes: Vec<Row> = home.box_names()?.into_iter().filter_map(|name| row(home, name)).collect();
    let recordings = crate::recordings::rows(home)?;
    let mut out = std::io::stdout().lock();
    if json {
        return Ok(writeln!(out, "{:#}", serde_json::json!({ "boxes": boxes, "recordings": recordings }))?);
    }
    let width = boxes.iter().map(|row| row.name.as_str().len()).fold("BOX".len(), usize::max);
    writeln!(out, "{:width$}  {:19}  ALARMS  SERVICE", "BOX", "STATE")?;
    for Row { name, state, unclean, alarms, service } in boxes {
        let state = format!("{state}{}", if unclean { " (uncleanly)" } else { "" });
        let service: String = service
            .unwrap_or_default()
            .join(" ")
            .chars()
            .take(60)
            .map(|it| if it.is_control() { ' ' } else { it })
            .collect();
        writeln!(out, "{}", format!("{name:width$}  {state:19}  {alarms:>6}  {service}").trim_end())?;
    }
    Ok(crate::recordings::print_table(&mut out, &recordings)?)
}

/// One damaged box must not keep the others from being listed.
fn row(home: &Home, name: BoxName) -> Option<Row> {
    match home.open_box(&name) {
        Ok(stored) => {
            let service = spec::stored::load(&stored).unwrap_or_else(|error| {
                say(error);
                None
            });
            let argv = service.map(|service| service.command.argv);
            let service = argv.map(|argv| argv.iter().map(|word| word.to_string_lossy().into_owned()).collect());
            let alarms = AlarmStore::of(&stored).directories().count();
            Some(Row { name, state: stored.state(), unclean: stored.stopped_uncleanly(), alarms, service })
        }
        Err(Diagnostic { kind: ErrorKind::NotFound, .. }) => None,
        Err(error) => {
            say(error.to_string());
            Some(Row { name, state: State::Stopped, unclean: true, alarms: 0, service: None })
        }
    }
}
