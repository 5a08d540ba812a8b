//! Which of a call's arguments name files.

use crate::{Args, Role, nr, row};

const AT_FDCWD: i32 = -100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name {
    /// The descriptor that a relative name starts from, if that is not the working directory.
    pub directory: Option<u32>,
    pub address: u64,
}

/// The files that a call names, in the order of its arguments. The target of a new link is only text, and is left out.
pub fn names(number: u32, args: &Args) -> impl Iterator<Item = Name> {
    let known = row(number).and_then(|row| Some((row.params, row.shape(args).ok()?.roles)));
    let first = usize::from(matches!(number, nr::symlink | nr::symlinkat));
    known.into_iter().flat_map(move |(params, roles)| {
        (first..params.len()).filter(move |index| roles[*index] == Role::Path).map(move |index| {
            let directory = index.checked_sub(1).filter(|before| params[*before].ends_with("dir")).map(|it| args[it]);
            Name { directory: directory.filter(|fd| *fd as i32 != AT_FDCWD).map(|fd| fd as u32), address: args[index] }
        })
    })
}
