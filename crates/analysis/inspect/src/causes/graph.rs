//! A trace as JSON and for Graphviz. In both, every edge points the way that information went.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::{Link, Trace};
use crate::history::{Node, NodeId, Side};
use crate::words::{argv_json, describe, insert_path, shorten};

const LONGEST_LABEL: usize = 80;

pub fn write_json(trace: &Trace, out: &mut impl Write) -> io::Result<()> {
    let edge = |(from, to, link): (_, _, &Link)| json!({"from": from, "to": to, "how": link.how, "event": link.event});
    write!(out, r#"{{"roots":{},"nodes":"#, json!(trace.roots))?;
    write_list(out, trace.links.keys().map(|node| object(trace, *node).into()))?;
    write!(out, r#","edges":"#)?;
    write_list(out, trace.edges().map(edge))?;
    writeln!(out, "}}")
}

fn object(trace: &Trace, id: NodeId) -> Map<String, Value> {
    let (history, node) = (trace.history, &trace.history[id]);
    let (details, path) = match node {
        Node::Program(program) => {
            let (image, event) = (history.image(id), program.began.event);
            (json!({"pid": program.pid, "argv": argv_json(&image.argv), "event": event}), Some(&*image.path))
        }
        Node::File(file) => (json!({"deleted": file.is_deleted}), Some(file.path())),
        Node::Connection(it) => {
            let [client, server] = [Side::Client, Side::Server].map(|side| it.address(side).to_string());
            (json!({"protocol": it.protocol, "client": client, "server": server, "event": it.opened.event}), None)
        }
        _ => (json!({}), None),
    };
    let Value::Object(mut object) = details else { unreachable!("details are objects") };
    if let Some(path) = path {
        insert_path(&mut object, "path", path);
    }
    let common = [
        ("id", json!(id)),
        ("kind", node.kind().into()),
        ("label", describe(history, id).into()),
        ("outside", node.is_edge_of_box().into()),
    ];
    object.extend(common.map(|(key, value)| (key.to_owned(), value)));
    object
}

pub fn write_dot(trace: &Trace, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "digraph causes {{\n  node [fontname=monospace];\n  edge [fontname=sans, fontsize=10];")?;
    for id in trace.links.keys() {
        let (node, label) = (&trace.history[*id], shorten(describe(trace.history, *id), LONGEST_LABEL));
        let shape = match node {
            Node::Program(_) => "box",
            Node::File(_) => "note",
            _ => "ellipse",
        };
        let marks = match (trace.roots.contains(id), node.is_edge_of_box()) {
            (true, _) => ", penwidth=3",
            (_, true) => ", color=red",
            _ => "",
        };
        // Graphviz reads entities in a label, and has escapes of its own.
        let label = label.replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;");
        writeln!(out, "  n{} [shape={shape}, label=\"{label}\"{marks}];", id.0)?;
    }
    for (from, to, link) in trace.edges() {
        let how = Vec::from_iter(link.how.iter().map(|how| how.name())).join(", ");
        writeln!(out, "  n{} -> n{} [label=\"{how} ({})\"];", from.0, to.0, link.event)?;
    }
    writeln!(out, "}}")
}

/// One item at a time, since there may be a million.
fn write_list(out: &mut impl Write, items: impl Iterator<Item = Value>) -> io::Result<()> {
    write!(out, "[")?;
    items.enumerate().try_for_each(|(index, item)| write!(out, "{}\n{item}", if index == 0 { "" } else { "," }))?;
    write!(out, "]")
}
