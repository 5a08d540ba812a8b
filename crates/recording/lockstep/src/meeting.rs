//! Comparing what the variants have come to.

use cordon_abi::lockstep::{is_optional, open_flags};
use cordon_abi::{Role, nr};
use cordon_tracee::{Memory, Registers, Signal};
use iced_x86::Mnemonic;

use super::feed::Led;
use super::follower::{Follower, Stand};
use super::request::Request;
use super::troupe::{Lead, Troupe};
use cordon_monitor::Result;

/// How many characters `mkstemp` chooses.
const CHOSEN: usize = 6;

/// What one variant is doing.
#[derive(Clone, Debug)]
pub enum Deed {
    Call(Box<Request>),
    /// A call that only reads, which it has got past.
    Led(Box<Request>),
    Chance(Mnemonic),
    Fault(Signal),
    /// It has come to nothing within the window.
    Computing,
    /// It agreed with the leader, and could then do the same or, for this reason, could not.
    Agreed(Option<&'static str>),
}

impl Deed {
    /// For the leader, whose registers are those of its stop.
    pub fn at(stand: Stand, registers: &Registers, memory: &Memory) -> Self {
        Self::of(stand, || Request::read(registers.syscall_number(), registers.args(), memory))
    }

    fn of(stand: Stand, request: impl FnOnce() -> Request) -> Self {
        match stand {
            Stand::Call => Self::Call(Box::new(request())),
            Stand::Chance(instruction) => Self::Chance(instruction.mnemonic()),
            Stand::Fault(signal) => Self::Fault(signal),
        }
    }

    pub fn agrees(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Call(one), Self::Call(other)) | (Self::Led(one), Self::Led(other)) => one.agrees(other),
            (Self::Chance(one), Self::Chance(other)) => one == other,
            (Self::Fault(one), Self::Fault(other)) => one.number() == other.number(),
            (Self::Computing, Self::Computing) => true,
            (Self::Agreed(one), Self::Agreed(other)) => one == other,
            _ => false,
        }
    }

    pub fn request(&self) -> Option<&Request> {
        if let Self::Call(request) | Self::Led(request) = self { Some(request) } else { None }
    }
}

/// What each variant was doing when they disagreed, the leader first.
#[derive(Debug)]
pub struct Quarrel {
    pub lead: Option<Lead>,
    pub deeds: Vec<Deed>,
}

pub enum Finding {
    Agreed,
    /// A follower has gone on, and will come to something else.
    Adjourned,
    /// The leader's call is one that it may make without the others.
    Alone,
    Quarrel(Quarrel),
}

impl Follower {
    fn deed(&self) -> Deed {
        let (number, args) = self.call().unwrap_or_default();
        self.thread.stand.map_or(Deed::Computing, |stand| Deed::of(stand, || Request::read(number, args, &self.memory)))
    }

    /// The C library makes the names of temporary files from an address. If that is all that keeps its request from
    /// being the leader's, the follower gets the leader's name.
    fn adopt_name(&self, theirs: &Request, own: &mut Request) {
        const NEW: u64 = (libc::O_CREAT | libc::O_EXCL) as u64;
        let creates = open_flags(theirs.number).map_or(theirs.number == nr::mkdir, |at| theirs.args[at] & NEW == NEW);
        let Some(index) = theirs.shape.position(Role::Path).filter(|_| creates && own.number == theirs.number) else {
            return;
        };
        let (wanted, name) = (&theirs.arguments[index].content, &mut own.arguments[index].content);
        let differing = Vec::from_iter((0..name.len()).filter(|at| name.get(*at) != wanted.get(*at)));
        let Some((&first, &last)) = differing.first().zip(differing.last()) else { return };
        let is_chosen = |name: &[u8]| name[first..=last].iter().all(u8::is_ascii_alphanumeric);
        let is_temporary = name.len() == wanted.len() && last - first < CHOSEN && is_chosen(name) && is_chosen(wanted);
        if is_temporary && self.write(own.args[index], wanted) {
            name.clone_from(wanted);
        }
    }
}

impl Troupe {
    /// Whether every follower stands at a call that was agreed on and then interrupted.
    pub fn all_stand_at(&self, number: u32) -> bool {
        self.followers.iter().all(|follower| follower.call().is_some_and(|call| call.0 == number))
    }

    /// Once all have come to something.
    pub fn compare(&mut self, leader: Deed) -> Result<Finding> {
        if self.followers.iter().any(|follower| follower.feed.cursor < self.records.len()) {
            return Ok(Finding::Quarrel(self.quarrel(leader)));
        }
        let mut deeds = Vec::from_iter(self.followers.iter().map(Follower::deed));
        for (follower, deed) in self.followers.iter().zip(&mut deeds) {
            if let (Deed::Call(theirs), Deed::Call(own)) = (&leader, deed) {
                follower.adopt_name(theirs, own);
            }
        }
        if deeds.iter().all(|deed| deed.agrees(&leader)) {
            for (follower, deed) in self.followers.iter_mut().zip(&deeds) {
                leader.request().zip(deed.request()).map_or(Ok(()), |(theirs, own)| follower.pair(theirs, own))?;
            }
            return Ok(Finding::Agreed);
        }

        let mut has_gone_on = false;
        for follower in &mut self.followers {
            has_gone_on |= follower.answer_if_optional()?;
        }
        Ok(match leader.request() {
            _ if has_gone_on => self.release().map(|()| Finding::Adjourned)?,
            Some(request) if is_optional(request.number, &request.args) => Finding::Alone,
            _ => Finding::Quarrel(self.quarrel(leader)),
        })
    }

    /// The earliest point at which they part, given what the leader is doing now.
    pub fn quarrel(&self, leader: Deed) -> Quarrel {
        let earliest = self.followers.iter().map(|follower| follower.feed.cursor).min().unwrap_or_default();
        let leader = Led::at(earliest, &self.records).map_or(leader, |led| Deed::Led(Box::new(Request::led(&led))));
        let followers =
            self.followers.iter().map(|it| if it.feed.cursor > earliest { leader.clone() } else { it.deed() });
        Quarrel { lead: self.lead, deeds: [leader.clone()].into_iter().chain(followers).collect() }
    }

    pub(super) fn unfit(&self, variants: &[usize], reason: &'static str) -> Quarrel {
        let deed = |variant| Deed::Agreed(variants.contains(&variant).then_some(reason));
        Quarrel { lead: self.lead, deeds: (0..=self.followers.len()).map(deed).collect() }
    }
}
