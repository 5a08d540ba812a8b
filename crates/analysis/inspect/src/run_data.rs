//! What a report needs of a recording, whatever kind of workload that is of.

use std::collections::HashSet;

use crate::file_tree::Tree;
use crate::files::Files;
use crate::history::{History, NodeId};

pub struct RunData {
    pub(crate) history: History,
    /// As they stood at the end.
    pub(crate) files: Files,
    /// A row for the page's table of facts, which says what ran.
    pub(crate) workload: (&'static str, String),
    /// The history has flows, from which a graph of causes can be drawn.
    pub(crate) has_causes: bool,
    /// What the reader must know about this kind of recording.
    pub(crate) caveat: Option<&'static str>,
    /// The files that programs used, if the recording shows that. Source code is quoted from it.
    pub(crate) tree: Option<Tree>,
    /// Each `NAME=value` that a program is known to have been started with.
    pub(crate) variables: HashSet<Vec<u8>>,
    /// Each event that is known to have used a connection, in order, with that connection.
    pub(crate) connections_used: Vec<(u64, NodeId)>,
}
