//! `ls`.

use std::io::Write;
use std::time::SystemTime;

use anyhow::Result;
use cordon_base::{Diagnostic, ErrorKind, Size};
use cordon_runtime::{Overview, spec};
use cordon_store::{BoxName, Home};

use crate::failure::say;

const LONGEST_COMMAND: usize = 60;

pub fn print(home: &Home, json: bool) -> Result<()> {
    let boxes: Vec<Overview> = home.box_names()?.into_iter().filter_map(|name| row(home, name)).collect();
    let recordings = crate::recordings::rows(home)?;
    let mut out = std::io::stdout().lock();
    if json {
        return Ok(writeln!(out, "{:#}", serde_json::json!({ "boxes": boxes, "recordings": recordings }))?);
    }
    let heading = ["BOX", "STATE", "AGE", "SIZE", "CHANGES", "ALARMS", "PROTECTION", "SERVICE"].map(String::from);
    let rows = Vec::from_iter([heading].into_iter().chain(boxes.iter().map(cells)));
    let [a, b, c, d, e, f, g] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).fold(0, usize::max));
    for [name, state, age, size, changes, alarms, protection, service] in &rows {
        let line = format!(
            "{name:a$}  {state:b$}  {age:>c$}  {size:>d$}  {changes:>e$}  {alarms:>f$}  {protection:g$}  {service}"
        );
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(crate::recordings::print_table(&mut out, &recordings)?)
}

fn cells(of_box: &Overview) -> [String; 8] {
    let Overview { name, state, unclean, alarms, service, created, size, changes, protection } = of_box;
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    let command = service.as_deref().unwrap_or_default().join(" ");
    [
        name.to_string(),
        format!("{state}{}", if *unclean { " (uncleanly)" } else { "" }),
        or_dash(created.map(age)),
        Size(*size).to_string(),
        or_dash(changes.map(|count| count.to_string())),
        alarms.to_string(),
        or_dash((!protection.is_empty()).then(|| protection.join(","))),
        command.chars().take(LONGEST_COMMAND).map(|it| if it.is_control() { ' ' } else { it }).collect(),
    ]
}

/// In the largest unit of which there is a whole one.
fn age(created: SystemTime) -> String {
    let seconds = created.elapsed().unwrap_or_default().as_secs();
    let (length, unit) =
        [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|(length, _)| seconds >= *length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}

/// One damaged box must not keep the others from being listed.
fn row(home: &Home, name: BoxName) -> Option<Overview> {
    match home.open_box(&name) {
        Ok(stored) => Some(Overview::of(
            &stored,
            spec::stored::load(&stored).inspect_err(|error| say(error)).ok().flatten().as_ref(),
        )),
        Err(Diagnostic { kind: ErrorKind::NotFound, .. }) => None,
        Err(error) => {
            say(error);
            Some(Overview::damaged(name))
        }
    }
}
