//! Which events can be replayed by one who starts reading at a checkpoint.
//!
//! A checkpoint holds one group of address spaces, and others may be alive beside it. A stream is *in reach* from its
//! exec, its fork from a stream in reach, or a checkpoint that holds it. It goes out of reach when it comes to share
//! memory with one that is not, and stays so until its next checkpoint.

use std::collections::HashSet;

use cordon_log::schema::{Act, Amend, Event, Map, Part};

use super::source::Treatment;

#[derive(Debug, Default)]
pub struct Reach {
    /// Streams that have ended stay here, since a later event may still name them in its `after`.
    streams: HashSet<u32>,
    /// The shared objects that replay has made.
    objects: HashSet<u32>,
}

impl Reach {
    /// Takes each event in order. `None` if it is to be left out.
    pub fn treat(&mut self, event: &mut Event) -> Option<Treatment> {
        let unreached = Vec::from_iter(saved_streams(event).filter(|stream| !self.streams.contains(stream)));
        if !unreached.is_empty() {
            // Restoring writes the group's shared objects, so all of the group must have come this far.
            event.after = Vec::from_iter(saved_streams(event).filter(|stream| *stream != event.stream));
            self.streams.extend(&unreached);
            self.objects.extend(event.parts().filter_map(|part| match part {
                Part::Action(action) => resized(action.act.as_ref()?),
                _ => None,
            }));
            return Some(Treatment::Restore(unreached));
        }

        let was_in_reach = self.streams.contains(&event.stream);
        if !was_in_reach && !matches!(event.acts().next(), Some(Act::Begin(_))) {
            return None;
        }
        if !self.has_all_for(event) {
            return self.streams.remove(&event.stream).then_some(Treatment::Abandon);
        }
        self.streams.insert(event.stream);
        for act in event.acts() {
            match act {
                Act::Spawn(spawn) => _ = self.streams.insert(spawn.stream),
                Act::Resize(resize) => _ = self.objects.insert(resize.object),
                Act::Release(object) => _ = self.objects.remove(object),
                _ => {}
            }
        }
        Some(Treatment::Replay)
    }

    fn has_all_for(&self, event: &Event) -> bool {
        let has = |object: u32| self.objects.contains(&object) || event.acts().any(|it| resized(it) == Some(object));
        let has_object = |act: &Act| match *act {
            Act::Map(Map { object, .. }) | Act::Amend(Amend { object, .. }) => object == 0 || has(object),
            _ => true,
        };
        // A release may come after its stream's process has ended, and needs nothing.
        let is_release = event.point.is_none() && matches!(event.acts().next(), Some(Act::Release(_)));
        is_release || event.after.iter().all(|stream| self.streams.contains(stream)) && event.acts().all(has_object)
    }
}

fn saved_streams(event: &Event) -> impl Iterator<Item = u32> {
    event.parts().filter_map(|part| if let Part::Space(space) = part { Some(space.stream) } else { None })
}

fn resized(act: &Act) -> Option<u32> {
    if let Act::Resize(resize) = act { Some(resize.object) } else { None }
}

#[cfg(test)]
mod tests {
    use cordon_log::schema::{Begin, Fact, Resize, SavedSpace, Spawn};

    use super::Treatment::*;
    use super::*;

    fn event(stream: u32, acts: impl IntoIterator<Item = Act>) -> Event {
        Event { stream, actions: acts.into_iter().map(Into::into).collect(), ..Event::default() }
    }

    fn checkpoint(streams: &[u32]) -> Event {
        let spaces = streams.iter().map(|stream| Part::Space(SavedSpace { stream: *stream, ..SavedSpace::default() }));
        let parts = [Part::Time(0), Act::Resize(Resize { object: 1, size: 8 }).into()].into_iter().chain(spaces);
        Event { stream: streams[0], notes: parts.map(|part| Fact::from(part).into()).collect(), ..Event::default() }
    }

    fn map(object: u32) -> Act {
        Act::Map(Map { object, ..Map::default() })
    }

    #[test]
    fn a_stream_comes_into_reach_by_checkpoint_fork_or_exec() {
        let mut reach = Reach::default();
        let fork = |stream| Act::Spawn(Spawn { stream, ..Spawn::default() });
        assert_eq!(reach.treat(&mut checkpoint(&[1])), Some(Restore(vec![1])));
        assert_eq!(reach.treat(&mut event(1, [fork(3), map(1)])), Some(Replay));
        assert_eq!(reach.treat(&mut event(2, [fork(4)])), None);
        assert_eq!(reach.treat(&mut event(3, [])), Some(Replay));
        assert_eq!(reach.treat(&mut event(4, [])), None);
        assert_eq!(reach.treat(&mut event(5, [Act::Begin(Begin::default())])), Some(Replay));
        assert_eq!(reach.treat(&mut checkpoint(&[1])), Some(Replay));
    }

    #[test]
    fn a_stream_that_needs_what_was_skipped_is_left_until_its_next_checkpoint() {
        for mut needy in [event(1, [map(2)]), Event { after: vec![2], ..event(1, []) }] {
            let mut reach = Reach::default();
            reach.treat(&mut checkpoint(&[1, 3]));
            assert_eq!(reach.treat(&mut needy), Some(Abandon));
            assert_eq!(reach.treat(&mut event(1, [])), None);
            let mut again = checkpoint(&[2, 1, 3]);
            assert_eq!((reach.treat(&mut again), again.after), (Some(Restore(vec![2, 1])), vec![1, 3]));
            assert_eq!(reach.treat(&mut event(1, [])), Some(Replay));
        }
    }

    #[test]
    fn an_event_can_map_an_object_that_it_makes() {
        let mut reach = Reach::default();
        let acts = [Act::Begin(Begin::default()), Act::Resize(Resize { object: 7, size: 8 }), map(7)];
        assert_eq!(reach.treat(&mut event(1, acts)), Some(Replay));
        assert_eq!(reach.treat(&mut event(2, [Act::Begin(Begin::default()), map(8)])), None);
    }
}
