//! The table of address spaces.

use std::collections::HashMap;

use crate::ids::{Stream, TaskIds};
use crate::space::Space;

/// While a stop is being handled, its task's space is lent to the `Current` and is not in here.
#[derive(Debug, Default)]
pub struct Spaces {
    known: HashMap<Stream, Box<Space>>,
    last_stream: Stream,
}

impl Spaces {
    pub fn new_stream(&mut self) -> Stream {
        self.last_stream += 1;
        self.last_stream
    }

    /// How many streams have begun, including those that have ended.
    pub fn streams_begun(&self) -> u32 {
        self.last_stream
    }

    pub fn insert(&mut self, space: Box<Space>) {
        self.known.insert(space.stream, space);
    }

    /// Takes out the space of a known task.
    pub fn take(&mut self, stream: Stream) -> Box<Space> {
        self.known.remove(&stream).expect("a space lasts as long as its tasks")
    }

    pub fn get(&self, stream: Stream) -> Option<&Space> {
        self.known.get(&stream).map(AsRef::as_ref)
    }

    pub fn get_mut(&mut self, stream: Stream) -> Option<&mut Space> {
        self.known.get_mut(&stream).map(AsMut::as_mut)
    }

    /// The space of a known task, with its memory reached through that task. Returns `None` while the space is lent
    /// out.
    pub fn through(&mut self, task: TaskIds) -> Option<&mut Space> {
        let space = self.get_mut(task.stream)?;
        space.memory.through = task.tid;
        Some(space)
    }

    /// Looks a stream up among these and the space that is `lent` out.
    pub fn get_with<'a>(&'a self, lent: &'a Space, stream: Stream) -> Option<&'a Space> {
        if lent.stream == stream { Some(lent) } else { self.get(stream) }
    }

    pub fn get_mut_with<'a>(&'a mut self, lent: &'a mut Space, stream: Stream) -> Option<&'a mut Space> {
        if lent.stream == stream { Some(lent) } else { self.get_mut(stream) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Space> {
        self.known.values().map(AsRef::as_ref)
    }

    /// All of these, and then the space that is `lent` out.
    pub fn iter_with<'a>(&'a self, lent: &'a Space) -> impl Iterator<Item = &'a Space> {
        self.iter().chain([lent])
    }

    pub fn iter_mut_with<'a>(&'a mut self, lent: &'a mut Space) -> impl Iterator<Item = &'a mut Space> {
        self.known.values_mut().map(AsMut::as_mut).chain([lent])
    }
}

#[cfg(test)]
mod tests {
    use cordon_tracee::Tid;

    use super::*;

    #[test]
    fn an_unknown_stream_is_not_taken_for_the_one_that_is_lent_out() {
        let mut spaces = Spaces::default();
        spaces.insert(Space::executed(1, Tid(1), 0));
        let mut lent = Space::executed(2, Tid(2), 1);
        for (stream, found) in [(1, Some(1)), (2, Some(2)), (3, None)] {
            assert_eq!(spaces.get_with(&lent, stream).map(|space| space.stream), found);
            assert_eq!(spaces.get_mut_with(&mut lent, stream).map(|space| space.stream), found);
        }
    }
}
