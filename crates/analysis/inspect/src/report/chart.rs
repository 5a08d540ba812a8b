//! The data from which the page's script draws the timeline.

use std::collections::BTreeMap;

use serde_json::json;

use crate::History;
use crate::causes::Trace;
use crate::history::{Entry, Operation};
use crate::timeline::Kind;
use crate::words::{describe, describe_entry, shorten};

/// Of the entries that have to do with the graph of causes, and of each kind of the others.
const MOST_ENTRIES: usize = 8000;
const LONGEST_TEXT: usize = 200;

/// JSON that is safe inside a `script` element.
pub fn data(history: &History, trace: &Trace) -> String {
    let mut groups: BTreeMap<Option<usize>, Vec<&Entry>> = BTreeMap::new();
    for entry in history.entries.iter().filter(|entry| !matches!(entry.operation, Operation::Exit(0) | Operation::Read))
    {
        let is_cause = trace.links.contains_key(&entry.by) && trace.links.contains_key(&entry.on);
        let is_apart = !is_cause || matches!(entry.operation, Operation::Alarm { .. });
        groups.entry(is_apart.then_some(Kind::of(&entry.operation) as usize)).or_default().push(entry);
    }
    let total: usize = groups.values().map(Vec::len).sum();
    // From the end, so that the last of each group is always there.
    let thinned = groups.values().flat_map(|group| group.iter().rev().step_by(group.len().div_ceil(MOST_ENTRIES)));
    let mut entries = Vec::from_iter(thinned);
    entries.sort_by_key(|entry| entry.at);

    // For each process that has an entry, its last program and its place in the list.
    let mut processes = BTreeMap::from_iter(entries.iter().map(|it| (history.program(it.by).process, (it.by, 0))));
    for (id, program) in history.programs() {
        processes.entry(program.process).and_modify(|(last, _)| *last = id);
    }
    for (index, (_, place)) in processes.values_mut().enumerate() {
        *place = index;
    }

    let spans = processes.iter().map(|(first, (last, _))| {
        let ended = history.program(*last).ended.unwrap_or(history.end);
        json!([history.program(*first).began.time, ended.time, shorten(describe(history, *last), LONGEST_TEXT)])
    });
    let marks = entries.iter().map(|entry| {
        let (place, text) =
            (processes[&history.program(entry.by).process].1, shorten(describe_entry(history, entry), LONGEST_TEXT));
        json!([entry.at.event, entry.at.time, place, Kind::of(&entry.operation).name(), text])
    });
    let (spans, marks) = (Vec::from_iter(spans), Vec::from_iter(marks));
    let data = json!({"duration": history.end.time, "total": total, "processes": spans, "entries": marks});
    data.to_string().replace('<', r"\u003c")
}
