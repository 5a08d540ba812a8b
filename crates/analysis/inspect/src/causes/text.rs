//! A trace as a tree, in which each line goes on from the one above it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::{Link, Trace};
use crate::history::{How, Node, NodeId};
use crate::tree_drawing::TreeDrawing;
use crate::words::{count, describe, shorten};

const DIM: Style = Style::new().dimmed();
/// How many ways in or out are named in the last lines.
const MOST_SUMMED_UP: usize = 5;
/// How much is repeated of a program that has been shown.
const REMINDER: usize = 60;

/// The text has colours, for `out` to strip if it must.
pub fn write_text<'a>(trace: &'a Trace, out: &mut impl Write) -> io::Result<()> {
    // A node's links are shown where they first matter, so the same node may go on in several places.
    let by_deadline = |(node, links): (&NodeId, &'a Vec<Link>)| {
        (*node, BTreeMap::from_iter(links.iter().enumerate().map(|(place, link)| ((link.deadlines.0, place), link))))
    };
    let mut unshown: HashMap<_, _> = trace.links.iter().map(by_deadline).collect();
    let mut drawing =
        TreeDrawing::<(NodeId, Option<(NodeId, &Link)>)>::new(trace.roots.iter().map(|root| (*root, None)).collect());
    let mut shown = HashSet::new();
    while let Some((lines, (node, step))) = drawing.next() {
        let (near, link) = step.unzip();
        let deadline = link.map_or(u64::MAX, |link| link.deadlines.1);
        // What a program sends through a socket is not what it gets from it.
        let is_socket = matches!(trace.history[node], Node::Connection(_) | Node::SocketPair);
        let waiting = unshown.get_mut(&node).expect("every node has links");
        let due = waiting.range(..=(deadline, usize::MAX)).filter(|(_, it)| !is_socket || near != Some(it.far));
        let mut due = Vec::from_iter(due.map(|(key, link)| (*key, *link)));
        due.sort_by_key(|((_, place), _)| *place);
        for (key, _) in &due {
            waiting.remove(key);
        }
        drawing.descend(due.iter().map(|(_, link)| (link.far, Some((node, *link)))).collect());

        let (style, mut text) = (style(trace, node), describe(trace.history, node));
        let mut remark = link.map(|link| format!("  event {}", link.event)).unwrap_or_default();
        if !shown.insert(node) {
            text = shorten(text, if matches!(trace.history[node], Node::Program(_)) { REMINDER } else { usize::MAX });
            remark += if trace.links[&node].is_empty() { "" } else { ", see above" };
        }
        let verbs = link.map(|link| verbs(trace, link) + " ").unwrap_or_default();
        writeln!(out, "{DIM}{lines}{DIM:#}{verbs}{style}{text}{style:#}{DIM}{remark}{DIM:#}")?;
    }
    sum_up(trace, out)
}

fn sum_up(trace: &Trace, out: &mut impl Write) -> io::Result<()> {
    let edges = trace.edges_of_box();
    if !edges.is_empty() {
        writeln!(out, "\n{}", if trace.is_forward { "Out of the box through:" } else { "Into the box through:" })?;
    }
    edges.iter().take(MOST_SUMMED_UP).try_for_each(|edge| writeln!(out, "  {}", describe(trace.history, *edge)))?;
    if edges.len() > MOST_SUMMED_UP {
        writeln!(out, "  and {} more", edges.len() - MOST_SUMMED_UP)?;
    }
    if trace.left_out > 0 {
        let files = count(trace.left_out as u64, "unchanged system file");
        writeln!(out, "\n{DIM}Left out: {files}, which --all shows.{DIM:#}")?;
    }
    Ok(())
}

/// As in "created and written by".
fn verbs(trace: &Trace, link: &Link) -> String {
    let goes_without_saying = |how: How| match how {
        How::Connect => link.how.len() > 1,
        How::Read => link.how.contains(&How::Load),
        _ => false,
    };
    let hows = Vec::from_iter(link.how.iter().copied().filter(|how| !goes_without_saying(*how)));
    let verbs = Vec::from_iter(hows.iter().map(|how| verb(*how)[usize::from(trace.is_forward)]));
    // All but the last of "created by" and "written by" lose their "by".
    let Some((last, others)) = verbs.split_last() else { return String::new() };
    let others =
        Vec::from_iter(others.iter().map(|it| it.strip_suffix(" by").filter(|_| last.ends_with(" by")).unwrap_or(it)));
    if others.is_empty() { (*last).into() } else { format!("{} and {last}", others.join(", ")) }
}

fn style(trace: &Trace, node: NodeId) -> Style {
    match &trace.history[node] {
        Node::Program(_) => Style::new().bold(),
        Node::File(_) => AnsiColor::Green.on_default(),
        edge if edge.is_edge_of_box() => AnsiColor::Red.on_default().bold(),
        _ => AnsiColor::Cyan.on_default(),
    }
}

/// Going back, and going forward.
fn verb(how: How) -> [&'static str; 2] {
    match how {
        How::Fork => ["started by", "started"],
        How::Exec => ["had been", "became"],
        How::Load => ["loaded from", "run as"],
        How::Read => ["read", "read by"],
        How::Follow => ["followed the link", "followed by"],
        How::Connect => ["opened by", "opened"],
        How::Create => ["created by", "created"],
        How::Truncate => ["truncated by", "truncated"],
        How::Write => ["written by", "wrote"],
        How::Chmod => ["given its mode by", "set the mode of"],
        How::Link => ["linked by", "linked"],
        How::Rename => ["renamed by", "renamed"],
        How::Delete => ["deleted by", "deleted"],
        How::Signal => ["signalled by", "signalled"],
    }
}
