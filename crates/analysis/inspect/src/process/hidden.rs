//! A run's attempts on the paths that were hidden from it. The box itself only shows those as empty or absent.

use std::path::{Path, PathBuf};

use cordon_abi::{Class, errno, nr, row};
use cordon_log::schema::{Header, path_digest};
use foldhash::HashSet;

use super::call::Call;
use super::descriptors::opening;
use super::state::State;
use crate::file_tree::Origin;
use crate::history::{NodeId, Operation};

pub struct Attempts {
    hidden: HashSet<u64>,
    /// Each program is entered once for a path.
    entered: HashSet<(NodeId, PathBuf)>,
}

impl Attempts {
    pub fn new(header: &Header) -> Self {
        Self { hidden: header.hidden.iter().copied().collect(), entered: HashSet::default() }
    }

    /// Takes a call once its descriptor, if it has opened one, is known.
    pub fn follow_call(&mut self, state: &mut State, call: &Call) {
        if self.hidden.is_empty() || call.names().next().is_none() {
            return;
        }
        let (path, file) = match opening(call) {
            Some((flags, _)) if flags & libc::O_ACCMODE != libc::O_WRONLY && flags & libc::O_TRUNC == 0 => {
                let file = state.processes.open_file(call.by, call.result as u32);
                let Some(file) = file.filter(|file| state.tree[*file].origin != Origin::Made) else { return };
                (state.tree.path(file), Some(file))
            }
            None if call.result == errno::result(errno::ENOENT) && is_look(call) => {
                let Some((view, name)) = state.starts(call).pop() else { return };
                (state.tree.would_lead_to(view, name), None)
            }
            _ => return,
        };
        if self.is_hidden(&path) && self.entered.insert((call.by.program, path.clone())) {
            let on = file.map_or(call.by.program, |file| state.node_of(file));
            state.builder.enter(call.by.program, on, Operation::Refused { host: None, port: None, path: Some(path) });
        }
    }

    fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.hidden.contains(&path_digest(above)))
    }
}

/// Whether a call opens a file or asks about one.
fn is_look(call: &Call) -> bool {
    let shape = row(call.number).and_then(|row| row.shape(&call.args).ok());
    matches!(call.number, nr::open | nr::openat | nr::openat2 | nr::chdir)
        || shape.is_some_and(|it| it.class == Class::Input)
}
