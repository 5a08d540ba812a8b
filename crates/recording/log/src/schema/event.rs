//! The record that nearly all of a log is made of.

use prost::Message;

use super::action::{Act, Action, Amend, Data, Write};
use super::checkpoint::{Part, Saved};
use super::fact::{Copied, Fact, Note, Original};
use super::machine::Step;
use super::point::{Outcome, Point};

/// One step of one task: run to `point`, if there is one, then take `outcome` and `actions`.
///
/// An event's number is its place among the events, from 1.
#[derive(Clone, PartialEq, Message)]
pub struct Event {
    /// The address space. Each has a stream of its own, from its fork or exec on.
    #[prost(uint32, tag = "1")]
    pub stream: u32,
    /// The thread's id inside the box.
    #[prost(uint32, tag = "2")]
    pub task: u32,
    /// Microseconds since the start. On disk, since the previous event.
    #[prost(uint64, tag = "3")]
    pub time: u64,
    /// Streams that share memory with this one: their earlier events must be over before this one starts.
    #[prost(uint32, repeated, tag = "4")]
    pub after: Vec<u32>,
    #[prost(oneof = "Point", tags = "5, 6, 7")]
    pub point: Option<Point>,
    /// How the task's latest call ended. A call that gave up its turn ends in a later event than it began.
    #[prost(message, optional, tag = "8")]
    pub outcome: Option<Outcome>,
    #[prost(message, repeated, tag = "9")]
    pub actions: Vec<Action>,
    #[prost(message, repeated, tag = "10")]
    pub notes: Vec<Note>,
}

impl Event {
    pub fn act(&mut self, act: Act) {
        self.actions.push(act.into());
    }

    pub fn note(&mut self, fact: Fact) {
        self.notes.push(fact.into());
    }

    pub fn acts(&self) -> impl Iterator<Item = &Act> {
        self.actions.iter().filter_map(|action| action.act.as_ref())
    }

    pub fn facts(&self) -> impl Iterator<Item = &Fact> {
        self.notes.iter().filter_map(|note| note.fact.as_ref())
    }

    /// Every piece of data in the event.
    pub fn data_mut(&mut self) -> impl Iterator<Item = &mut Data> {
        let in_actions = self.actions.iter_mut().filter_map(|action| match action.act.as_mut()? {
            Act::Write(Write { data, .. }) | Act::Amend(Amend { data, .. }) => Some(data),
            Act::Output(output) => output.copied.as_mut(),
            _ => None,
        });
        in_actions.chain(self.notes.iter_mut().filter_map(|note| match note.fact.as_mut()? {
            Fact::Original(Original { data, .. }) | Fact::Copied(Copied { data, .. }) => Some(data),
            _ => None,
        }))
    }

    /// The hash of each stored content that the event names.
    pub fn contents(&self) -> impl Iterator<Item = &[u8]> {
        let in_actions = self.acts().chain(self.saved_acts()).filter_map(|act| match act {
            Act::Write(Write { data, .. }) | Act::Amend(Amend { data, .. }) => Some(&data.content),
            Act::Output(output) => output.copied.as_ref().map(|data| &data.content),
            Act::Map(map) => Some(&map.content),
            _ => None,
        });
        let in_notes = self.facts().filter_map(|fact| match fact {
            Fact::Original(Original { data, .. }) | Fact::Copied(Copied { data, .. }) => Some(&data.content),
            _ => None,
        });
        let in_machine = self.machine_step().into_iter().flat_map(Step::contents);
        in_actions.chain(in_notes).chain(in_machine).map(Vec::as_slice).filter(|hash| !hash.is_empty())
    }

    /// Roughly how much memory the event takes.
    pub fn weight(&self) -> usize {
        let landmark = match &self.point {
            Some(Point::Landmark(landmark)) => landmark.encoded_len() * 4,
            _ => 0,
        };
        let actions = self.actions.iter().map(|it| size_of::<Action>() + it.encoded_len());
        let notes = self.notes.iter().map(|it| size_of::<Note>() + it.encoded_len());
        size_of::<Self>() + size_of_val(&self.after[..]) + landmark + actions.chain(notes).sum::<usize>()
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.facts().filter_map(|fact| if let Fact::Saved(saved) = fact { saved.part.as_ref() } else { None })
    }

    /// Its time since the start, if it is a checkpoint.
    pub fn checkpoint_time(&self) -> Option<u64> {
        match self.facts().next()? {
            Fact::Saved(Saved { part: Some(Part::Time(time)) }) => Some(*time),
            _ => None,
        }
    }

    fn saved_acts(&self) -> impl Iterator<Item = &Act> {
        self.parts().filter_map(|part| if let Part::Action(action) = part { action.act.as_ref() } else { None })
    }

    pub fn machine_step(&self) -> Option<&Step> {
        self.facts().find_map(|fact| if let Fact::Machine(it) = fact { it.step.as_ref() } else { None })
    }
}
