//! The graph of causes, laid out in rows: the subjects at the bottom, and each cause above what it led to.

use std::collections::HashMap;

use crate::causes::{Link, Trace};
use crate::history::{Node, NodeId};
use crate::words::{describe, shorten};

const MOST_NODES: usize = 24;
const MOST_IN_ROW: usize = 5;
/// Of one node's causes of one kind, only the latest are drawn.
const MOST_ALIKE: usize = 2;

/// In pixels.
pub const WIDTH: i32 = 212;
pub const HEIGHT: i32 = 42;
const ACROSS: i32 = WIDTH + 16;
const DOWN: i32 = HEIGHT + 46;
const MARGIN: i32 = 12;
const BEND: i32 = 30;
/// How many characters fit in a box.
const LETTERS: usize = 26;

pub struct Diagram {
    pub width: i32,
    pub height: i32,
    pub boxes: Vec<Shape>,
    pub arrows: Vec<Arrow>,
    /// How many nodes are not drawn.
    pub more: usize,
}

pub struct Shape {
    pub at: (i32, i32),
    pub class: String,
    pub lines: [String; 2],
    pub whole: String,
}

pub struct Arrow {
    /// In SVG's notation.
    pub path: String,
    /// It passes other rows, perhaps behind their boxes, and must not be taken for theirs.
    pub is_long: bool,
    pub label: String,
    pub label_at: (i32, i32),
}

impl Diagram {
    pub fn of(trace: &Trace) -> Option<Self> {
        let rows = rows(trace);
        let widest = rows.iter().map(Vec::len).max()? as i32;
        let (width, height) = (widest * ACROSS + 2 * MARGIN, (rows.len() as i32 - 1) * DOWN + HEIGHT + 2 * MARGIN);
        let mut places = HashMap::new();
        for (level, row) in rows.iter().rev().enumerate() {
            let left = (width - row.len() as i32 * ACROSS + ACROSS - WIDTH) / 2;
            places.extend(
                (0..).zip(row).map(|(index, node)| (*node, (left + index * ACROSS, MARGIN + level as i32 * DOWN))),
            );
        }
        // An arrow that would point up closes a loop, as a reply does, and only hides the way to the subjects.
        let arrows = trace.edges().filter_map(|(from, to, link)| {
            let (from, to) = (*places.get(&from)?, *places.get(&to)?);
            (from.1 < to.1).then(|| arrow(from, to, link))
        });
        let boxes = rows.iter().flatten().map(|node| shape(trace, *node, places[node]));
        Some(Self {
            width,
            height,
            boxes: boxes.collect(),
            arrows: arrows.collect(),
            more: trace.links.len() - places.len(),
        })
    }
}

/// From the bottom up. A node waits for all that it led to, as far as loops allow, so that most arrows point down.
fn rows(trace: &Trace) -> Vec<Vec<NodeId>> {
    let chosen = choose(trace);
    let (mut rows, mut left): (Vec<Vec<NodeId>>, _) = (Vec::new(), chosen.clone());
    while !left.is_empty() {
        // Choosing went backwards in time, so an arrow to a node that was chosen later may be part of a loop.
        let rank = |node: &NodeId| chosen.iter().position(|it| it == node);
        let must_wait = |node: &NodeId| {
            let leads_to = |near: &NodeId| trace.links[near].iter().any(|link| link.far == *node);
            left.iter().any(|near| leads_to(near) && (rank(near) < rank(node) || !reaches(trace, &left, *node, *near)))
        };
        let mut row = Vec::from_iter(left.iter().copied().filter(|node| !must_wait(node)).take(MOST_IN_ROW));
        row.extend(row.is_empty().then_some(left[0]));
        left.retain(|node| !row.contains(node));
        // Above what it led to, which saves most crossings.
        let below = rows.last().map_or(&[][..], Vec::as_slice);
        row.sort_by_key(|node| {
            below.iter().position(|near| trace.links[near].iter().any(|link| link.far == *node)).unwrap_or(MOST_IN_ROW)
        });
        rows.push(row);
    }
    rows
}

/// Whether `cause` is among the causes of `node`, by way of `within`.
fn reaches(trace: &Trace, within: &[NodeId], node: NodeId, cause: NodeId) -> bool {
    let (mut found, mut done) = (vec![node], 0);
    while let Some(&next) = found.get(done) {
        let causes =
            within.iter().filter(|it| !found.contains(it) && trace.links[&next].iter().any(|link| link.far == **it));
        found.extend(Vec::from_iter(causes));
        done += 1;
    }
    found.contains(&cause)
}

/// The nodes to draw, the nearest to the subjects first.
fn choose(trace: &Trace) -> Vec<NodeId> {
    let (mut chosen, mut done) = (Vec::new(), 0);
    for root in &trace.roots {
        if !chosen.contains(root) {
            chosen.push(*root);
        }
    }
    while let Some(&node) = chosen.get(done) {
        let mut alike = HashMap::new();
        for link in &trace.links[&node] {
            let seen = alike.entry(trace.history[link.far].kind()).and_modify(|seen| *seen += 1).or_insert(1);
            if *seen <= MOST_ALIKE && chosen.len() < MOST_NODES && !chosen.contains(&link.far) {
                chosen.push(link.far);
            }
        }
        done += 1;
    }
    chosen
}

fn shape(trace: &Trace, id: NodeId, at: (i32, i32)) -> Shape {
    let (node, whole) = (&trace.history[id], describe(trace.history, id));
    let (first, second) = match node {
        Node::File(_) => whole
            .rsplit_once('/')
            .map_or((whole.clone(), String::new()), |(directory, name)| (name.into(), tail(directory))),
        Node::Program(program) => {
            (whole.split_once(' ').map_or(&*whole, |it| it.1).into(), format!("process {}", program.pid))
        }
        _ => {
            let (what, ends) = whole.split_at(whole.find(" from ").or(whole.find(" to ")).unwrap_or(whole.len()));
            (what.into(), ends.trim().replace("from ", "").replace(" to 127.0.0.1", " to "))
        }
    };
    let marks = [(true, node.kind()), (trace.roots.contains(&id), "subject"), (node.is_edge_of_box(), "outside")];
    let class = Vec::from_iter(marks.into_iter().filter(|(has, _)| *has).map(|(_, mark)| mark)).join(" ");
    Shape { at, class, lines: [shorten(first, LETTERS), shorten(second, LETTERS + 4)], whole }
}

/// The end of a directory's path says more than its start.
fn tail(directory: &str) -> String {
    directory
        .char_indices()
        .rev()
        .nth(LETTERS)
        .map_or_else(|| format!("{directory}/"), |(start, _)| format!("…{}/", &directory[start..]))
}

fn arrow(from: (i32, i32), to: (i32, i32), link: &Link) -> Arrow {
    // Each end leans towards the other, which keeps the arrows of one box apart.
    let lean = ((to.0 - from.0) / 6).clamp(-WIDTH / 3, WIDTH / 3);
    let ((x1, y1), (x2, y2)) = ((from.0 + WIDTH / 2 + lean, from.1 + HEIGHT), (to.0 + WIDTH / 2 - lean, to.1));
    let is_long = y2 - y1 > DOWN;
    let bow = if is_long { (if x1 <= x2 { -1 } else { 1 }) * ACROSS * 3 / 4 } else { 0 };
    let path = format!("M{x1} {y1}C{} {} {} {} {x2} {y2}", x1 + bow, y1 + BEND, x2 + bow, y2 - BEND);
    let label = link.how.last().map(|how| how.name()).unwrap_or_default();
    Arrow { path, is_long, label, label_at: ((x1 + x2) / 2 + bow * 3 / 4, (y1 + y2) / 2) }
}
