//! One object a line, in the order of the events.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::{Kind, Timeline};
use crate::History;
use crate::history::{Change, Entry, Operation, Side};
use crate::witnesses;
use crate::words::{argv_json, insert_path};

/// `recording` is what to call the one that it is of.
pub fn write_json(timeline: &Timeline, recording: &str, out: &mut impl Write) -> io::Result<()> {
    timeline.entries.iter().try_for_each(|entry| {
        let mut object = object(timeline.history, entry);
        object.insert("recording".into(), recording.into());
        writeln!(out, "{}", Value::from(object))
    })
}

fn object(history: &History, entry: &Entry) -> Map<String, Value> {
    let program = history.program(entry.by);
    let Value::Object(mut object) = details(history, entry) else { unreachable!("details are objects") };
    let common = [
        ("event", entry.at.event.into()),
        ("time", (entry.at.time as f64 / 1e6).into()),
        ("clock", humantime::format_rfc3339_micros(history.clock(entry.at.time)).to_string().into()),
        ("pid", program.pid.into()),
        ("parent", program.parent.map(|parent| history.program(parent).pid).into()),
        ("kind", Kind::of(&entry.operation).name().into()),
    ];
    object.extend(common.map(|(key, value)| (key.to_owned(), value)));
    for (key, path) in ["path", "from"].into_iter().zip(history.paths_in(entry)) {
        if let Some(path) = path {
            insert_path(&mut object, key, path);
        }
    }
    if let Operation::Write { change: Change::Symlink(target) | Change::HardLink(target), .. } = &entry.operation {
        insert_path(&mut object, "target", target);
    }
    if let (Operation::Exec, Some(interpreter)) = (&entry.operation, &history.image(entry.by).interpreter) {
        insert_path(&mut object, "interpreter", interpreter);
    }
    object
}

fn details(history: &History, entry: &Entry) -> Value {
    let traffic = |side: Side| {
        let connection = history.connection(entry.on);
        let mut object = json!({
            "address": connection.address(side.other()).to_string(),
            "local": connection.addresses[side as usize].to_string(),
            "protocol": connection.protocol,
            "sent": connection.sent[side as usize],
            "withheld": connection.withheld,
            "received": connection.received[side as usize],
        });
        if side == Side::Client {
            object["host"] = json!(connection.host);
        }
        object
    };
    match &entry.operation {
        Operation::Exec => json!({"argv": argv_json(&history.image(entry.by).argv)}),
        Operation::Exit(status) if libc::WIFSIGNALED(*status) => json!({"signal": libc::WTERMSIG(*status)}),
        Operation::Exit(status) => json!({"status": libc::WEXITSTATUS(*status)}),
        Operation::Write { change, bytes, since, .. } => {
            json!({"change": name(change), "bytes": bytes, "since": since})
        }
        Operation::Read | Operation::Delete(_) | Operation::Rename { .. } => json!({}),
        Operation::Chmod { mode, .. } => json!({"mode": format!("{mode:04o}")}),
        Operation::Connect => traffic(Side::Client),
        Operation::Accept => traffic(Side::Server),
        Operation::FailToConnect { address, host, errno } => {
            json!({"address": address.to_string(), "host": host, "errno": errno})
        }
        Operation::Refused { host: None, .. } => json!({}),
        Operation::Refused { host, port, .. } => json!({"host": host, "port": port}),
        Operation::Signal { number, sender } => json!({"signal": number, "sender": sender}),
        Operation::Alarm { scanner, summary } => json!({"scanner": scanner, "summary": summary}),
        Operation::Testimony(testimony) => witnesses::to_json(testimony),
        Operation::Output { bytes, start } => json!({"bytes": bytes, "text": String::from_utf8_lossy(start)}),
        Operation::Console(line) => json!({"text": String::from_utf8_lossy(line)}),
        Operation::Segment { number, is_new_generation, is_rollback } => {
            json!({"segment": number, "new_generation": is_new_generation, "rollback": is_rollback})
        }
    }
}

fn name(change: &Change) -> &'static str {
    match change {
        Change::Created => "created",
        Change::Emptied => "emptied",
        Change::Written => "written",
        Change::Mapped => "mapped",
        Change::Directory => "folder",
        Change::Symlink(_) => "symlink",
        Change::HardLink(_) => "link",
    }
}
