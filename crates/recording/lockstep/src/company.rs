//! What all the troupes of a run share.

use std::collections::HashMap;
use std::fs::File;
use std::rc::Rc;

use cordon_abi::agent::{CODE, CONTROL, mode};
use cordon_abi::nr;
use cordon_log::Hash;
use cordon_tracee::Tid;

use super::follower::Follower;
use super::meeting::Quarrel;
use super::troupe::Troupe;
use super::{Options, Rules};
use cordon_monitor::file_passer::FilePasser;
use cordon_monitor::layout::FileId;
use cordon_monitor::usage::memory_of;
use cordon_monitor::zygote::Zygote;
use cordon_monitor::{Error, Result};

/// How often the followers' memory is measured, in microseconds.
const MEASURE_EVERY: u64 = 100_000;

/// A file of the leader's, for followers to map.
#[derive(Debug)]
pub struct Source {
    pub file: File,
    /// Which it is, and when it last changed.
    pub version: (FileId, i64),
    pub path: Vec<u8>,
    pub content: Hash,
    /// The offsets of the instructions to disarm.
    pub sites: Rc<[u64]>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Passed {
    File((FileId, i64)),
    /// One variant's copy of a shared object.
    Copy(u32, usize),
}

pub struct Company {
    pub rules: Rules,
    pub has_agent: bool,
    /// `None` once the leader has no process left.
    zygote: Option<Zygote>,
    pub(super) courier: FilePasser<Passed>,
    /// The stream that each follower follows, and the variant that it belongs to.
    followed: HashMap<Tid, (u32, usize)>,
    measured: u64,
    /// The first, with its stream, until it is told. No call is made after it.
    quarrel: Option<(u32, Quarrel)>,
    pub has_quarrelled: bool,
}

impl Company {
    pub fn new(Options { rules, empty }: Options, agent: Option<&[u8]>) -> Result<Self> {
        let timers = [nr::setitimer, nr::timer_create, nr::timer_settime, nr::timer_delete];
        let (zygote, socket) = Zygote::start(empty, &timers)?;
        // Variants may keep every core busy, and each of their signals waits for this thread.
        cordon_sys::trace::cpu::ask_for_short_slices();
        if let Some(image) = agent {
            let memory = zygote.memory();
            memory.force(CODE, image)?;
            memory.force(CONTROL, &mode::FOLLOW.to_le_bytes())?;
        }
        Ok(Self {
            rules,
            has_agent: agent.is_some(),
            zygote: Some(zygote),
            courier: FilePasser::new(socket),
            followed: HashMap::new(),
            measured: 0,
            quarrel: None,
            has_quarrelled: false,
        })
    }

    /// A process with nothing mapped.
    pub(super) fn recruit(&mut self) -> Result<cordon_tracee::Stopped> {
        self.zygote.as_mut().ok_or(cordon_tracee::Error::Gone)?.fork()
    }

    pub fn enrol(&mut self, stream: u32, troupe: &Troupe) {
        self.followed.extend(troupe.followers.iter().map(|it| (it.tid, (stream, it.variant))));
    }

    pub fn dismiss(&mut self, troupe: Troupe) {
        for Follower { tid, .. } in &troupe.followers {
            self.followed.remove(tid);
        }
    }

    /// Ends the empty box, so that the tracer is left with nothing to wait for.
    pub fn disband(&mut self) {
        self.zygote = None;
    }

    pub fn stream_followed_by(&self, tid: Tid) -> Option<u32> {
        self.followed.get(&tid).map(|(stream, _)| *stream)
    }

    pub fn quarrel(&mut self, stream: u32, quarrel: Quarrel) {
        if !std::mem::replace(&mut self.has_quarrelled, true) {
            self.quarrel = Some((stream, quarrel));
        }
    }

    pub fn untold_quarrel(&mut self) -> Option<(u32, Quarrel)> {
        self.quarrel.take()
    }

    /// The box's own quota sees only the leader.
    pub fn check_memory(&mut self, now: u64) -> Result<()> {
        let Some(limit) = self.rules.memory.filter(|_| now >= self.measured + MEASURE_EVERY) else { return Ok(()) };
        self.measured = now;
        let processes = |variant| self.followed.iter().filter(move |(_, it)| it.1 == variant).map(|(tid, _)| *tid);
        for variant in 1..self.rules.count {
            if memory_of(processes(variant), limit)? > limit {
                let cause = format!("variant {} used more memory than the box may", variant + 1);
                return Err(Error::Variant(format!("{cause}\nallow it more with --memory")));
            }
        }
        Ok(())
    }
}
