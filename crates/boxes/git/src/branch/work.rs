//! What every step of committing a box's uncommitted work goes by.

use std::path::Path;

use cordon_changes::{BoxTree, Layers};

use crate::host::HostRepository;
use crate::jailed::Git;
use crate::replica::Replica;

pub(super) struct Work<'a> {
    pub git: &'a Git<'a>,
    pub host: &'a HostRepository,
    pub layers: &'a Layers,
    pub tree: &'a BoxTree<'a>,
    /// The box's.
    pub replica: &'a Replica<'a>,
    /// The top of the working tree.
    pub top: &'a Path,
    /// Whether to take the box's files even where they undo the host's commits.
    pub is_forced: bool,
}
