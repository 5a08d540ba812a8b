//! Lockstep as the recorder sees it.

use std::collections::HashMap;
use std::rc::Rc;

use cordon_monitor::arch::{CpuModel, SignalFrame};
use cordon_monitor::initial_stack::InitialStack;
use cordon_monitor::zygote::limit_stack;
use cordon_monitor::{Error, Result, now};
use cordon_record::lockstep::{
    Approval, Contention, Contents, Interruption, Leader, LeaderSyscall, Leaders, Lockstep, ObjectChange, OpenFile,
    OpenHandler, Rendezvous, Stream, SyncPoint, TaskIds,
};
use cordon_tracee::{Halted, Report, Signal, Tid, if_alive};

use crate::activity::Mismatch;
use crate::copies::Copies;
use crate::data_files::DataFiles;
use crate::divergence::{self, Divergence};
use crate::exec::{self, Builds};
use crate::generators::Generators;
use crate::options::{Options, Rules, Signals};
use crate::pool::Pool;
use crate::preempt;
use crate::recalls::Recalls;
use crate::rendezvous::{self, Arrival};
use crate::set::FollowerSet;
use crate::signals::{self, DirectEntry};
use crate::supervise::{self, Wait};
use crate::syscall::{self, Ended};

/// Only the first divergence counts, since no syscall is made after it.
enum Agreement {
    Holds,
    Broken(Stream, Mismatch),
    Reported,
}

/// Runs the followers of one recorded process tree. Make it on the recorder's thread.
pub struct Engine<'a> {
    rules: Rules,
    /// These are dropped before the pool, whose end would free the followers' ids for reuse.
    sets: HashMap<Stream, FollowerSet>,
    pool: Pool,
    builds: Builds,
    copies: Copies,
    data_files: DataFiles,
    generators: Generators,
    recalls: Recalls,
    agreement: Agreement,
    on_divergence: Box<dyn Fn(Divergence) + 'a>,
}

impl<'a> Engine<'a> {
    /// `on_divergence` is called at most once, with every process halted. They stay so until the box is killed.
    pub fn new(options: Options, on_divergence: impl Fn(Divergence) + 'a) -> Self {
        Self {
            sets: HashMap::new(),
            pool: Pool::new(options.empty),
            builds: Builds::default(),
            copies: Copies::new(options.rules.count - 1),
            data_files: DataFiles::default(),
            generators: Generators::default(),
            recalls: Recalls::default(),
            agreement: Agreement::Holds,
            on_divergence: Box::new(on_divergence),
            rules: options.rules,
        }
    }

    fn has_diverged(&self) -> bool {
        !matches!(self.agreement, Agreement::Holds)
    }

    fn note_mismatch(&mut self, stream: Stream, mismatch: Option<Mismatch>) {
        if let Some(mismatch) = mismatch.filter(|_| !self.has_diverged()) {
            self.agreement = Agreement::Broken(stream, mismatch);
        }
    }

    fn add_set(&mut self, stream: Stream, set: FollowerSet) {
        for follower in &set.followers {
            self.pool.register(follower.tid(), stream, follower.variant);
        }
        self.sets.insert(stream, set);
    }
}

impl Lockstep for Engine<'_> {
    fn has_variants(&self) -> bool {
        true
    }

    fn start(&mut self, agent: Option<&[u8]>, cpu: Rc<CpuModel>) -> Result<()> {
        self.pool.start(agent, cpu)
    }

    fn program_started(
        &mut self,
        mut leader: Leader,
        program: &OpenFile,
        stack: &InitialStack,
        contents: &mut Contents,
    ) -> Result<()> {
        let programs = self.builds.programs_for(&leader, program, &self.rules, contents)?;
        let set = exec::start_followers(
            &mut leader,
            stack,
            &programs,
            self.rules.count,
            &mut self.generators,
            &mut self.pool,
        )?;
        self.add_set(leader.ids().stream, set);
        Ok(())
    }

    fn task_spawned(&mut self, leader: Leader, child: TaskIds, flags: u64, stored: Option<u64>) -> Result<bool> {
        let Some(set) = self.sets.get_mut(&leader.ids().stream) else { return Ok(false) };
        let stored = stored.map(|address| leader.memory().bytes(address, 4)).unwrap_or_default();
        let Some(forked) = set.spawn(child, flags, &stored)? else { return Ok(false) };
        self.add_set(child.stream, forked);
        Ok(true)
    }

    fn task_ended(&mut self, task: TaskIds) {
        if let Some(set) = self.sets.get_mut(&task.stream) {
            set.end_task(task.inner_tid);
        }
    }

    fn space_ended(&mut self, stream: Stream) {
        let Some(set) = self.sets.remove(&stream) else { return };
        for follower in &set.followers {
            self.pool.unregister(follower.tid());
        }
    }

    fn all_tasks_ended(&mut self) {
        self.pool.end();
    }

    fn leader_stopped(&mut self, mut leader: Leader, has_moved: bool) -> Result<Option<OpenHandler>> {
        let Some(set) = self.sets.get_mut(&leader.ids().stream) else { return Ok(None) };
        set.switch_to(leader.ids())?;
        set.sync.leader_stopped(has_moved);
        if has_moved {
            set.pacing.leader_moved(now());
        }
        Ok(signals::finish_direct_handler(set, &mut leader))
    }

    fn leader_resuming(&mut self, leader: Leader) -> Result<()> {
        if self.has_diverged() {
            return Ok(());
        }
        let Some(set) = self.sets.get_mut(&leader.ids().stream) else { return Ok(()) };
        rendezvous::depart(set, &leader, &mut self.recalls)
    }

    fn is_in_sync(&self, stream: Stream) -> bool {
        self.sets.get(&stream).is_none_or(|set| set.sync.is_in_sync())
    }

    fn is_leader_awaited(&self, stream: Stream) -> bool {
        self.sets.get(&stream).is_some_and(FollowerSet::any_waits)
    }

    fn rendezvous(&mut self, leader: Leader, point: SyncPoint) -> Result<Rendezvous> {
        let (stream, has_diverged) = (leader.ids().stream, self.has_diverged());
        let Some(set) = self.sets.get_mut(&stream) else { return Ok(Rendezvous::Agreed) };
        if has_diverged {
            return Ok(Rendezvous::Wait);
        }
        match rendezvous::arrive(set, &leader, point, self.rules.signals, self.pool.has_agent(), &mut self.data_files)?
        {
            Arrival::Verdict(rendezvous) => Ok(rendezvous),
            Arrival::Diverged(mismatch) => {
                self.note_mismatch(stream, Some(mismatch));
                Ok(Rendezvous::Wait)
            }
        }
    }

    fn approve_send(&mut self, leader: Leader) -> Result<Approval> {
        if self.has_diverged() {
            return Ok(Approval::Refused);
        }
        let Some(set) = self.sets.get_mut(&leader.ids().stream) else { return Ok(Approval::Refused) };
        rendezvous::approve_send(set, &leader, &mut self.recalls, &mut self.data_files)
    }

    fn preempt_out_of_sync(&mut self, mut leader: Leader, contention: &Contention) -> Result<Interruption> {
        let Some(set) = self.sets.get_mut(&leader.ids().stream) else { return Ok(Interruption::Now) };
        preempt::interrupt(set, &mut leader, contention, &self.rules)
    }

    fn prepare_syscall(&mut self, mut leader: Leader, syscall: LeaderSyscall) -> Option<i32> {
        let set = self.sets.get(&leader.ids().stream)?;
        syscall::prepare(&mut leader, syscall, set.leaders_band(), &self.data_files)
    }

    fn syscall_ended(
        &mut self,
        mut leader: Leader,
        syscall: LeaderSyscall,
        result: i64,
        offset: Option<u64>,
        contents: &mut Contents,
    ) -> Result<()> {
        let stream = leader.ids().stream;
        let Some(set) = self.sets.get_mut(&stream) else { return Ok(()) };
        preempt::give_way_to_compiler(set, &mut leader, syscall.number, &syscall.args, result);
        let ended = Ended { syscall, result, offset, data_files: &mut self.data_files };
        let mismatch = syscall::share_outcome(
            set,
            &mut leader,
            ended,
            contents,
            &self.copies,
            &mut self.generators,
            &mut self.pool,
        )?;
        self.note_mismatch(stream, mismatch);
        Ok(())
    }

    fn syscall_trapped(&mut self, stream: Stream, result: i64) -> Result<()> {
        let Some(set) = self.sets.get_mut(&stream).filter(|set| set.sync.is_in_sync()) else { return Ok(()) };
        set.followers.iter_mut().try_for_each(|follower| follower.complete_syscall(result))
    }

    fn instruction_emulated(&mut self, stream: Stream, sample: u64) -> Result<()> {
        let Some(set) = self.sets.get_mut(&stream) else { return Ok(()) };
        set.followers.iter_mut().try_for_each(|follower| follower.complete_instruction(sample))
    }

    fn stack_limit_changed(&mut self, stream: Stream, limit: u64) -> Result<()> {
        let Some(set) = self.sets.get(&stream) else { return Ok(()) };
        set.followers.iter().try_for_each(|follower| limit_stack(follower.tid(), limit))
    }

    fn object_changed(&mut self, object: u32, change: ObjectChange) -> Result<()> {
        self.copies.apply(object, change)
    }

    fn object_released(&mut self, object: u32) {
        self.copies.release(object);
    }

    fn agent_logged(&mut self, stream: Stream, records: &[u8]) {
        if let Some(set) = self.sets.get_mut(&stream) {
            set.add_records(records);
        }
    }

    fn ring_emptied(&mut self, stream: Stream) {
        if let Some(set) = self.sets.get_mut(&stream) {
            set.empty_ring();
        }
    }

    fn accepts_signal(&mut self, stream: Stream, signal: &Signal) -> bool {
        self.sets.get_mut(&stream).is_none_or(|set| set.timers.cast_leaders_vote(signal))
    }

    fn signal_out_of_sync(&mut self, leader: Leader, signal: &Signal) -> Result<Interruption> {
        match (self.rules.signals, self.sets.get_mut(&leader.ids().stream)) {
            (Signals::Synchronous, Some(set)) => signals::interrupt(set, &leader, signal),
            _ => Ok(Interruption::AtNextEvent),
        }
    }

    fn enter_handler_directly(&mut self, mut leader: Leader, signal: Signal) -> Result<bool> {
        let stream = leader.ids().stream;
        let Some(set) = self.sets.get_mut(&stream) else { return Ok(false) };
        let DirectEntry::Entered(mismatch) = signals::enter_handler_directly(set, &mut leader, signal)? else {
            return Ok(false);
        };
        self.note_mismatch(stream, mismatch);
        Ok(true)
    }

    fn handler_entered(&mut self, leader: Leader, signal: Signal, frame: &SignalFrame) -> Result<()> {
        let stream = leader.ids().stream;
        let Some(set) = self.sets.get_mut(&stream) else { return Ok(()) };
        let mismatch = signals::enter_handler(set, &leader, signal, frame)?;
        self.note_mismatch(stream, mismatch);
        Ok(())
    }

    fn handler_returned(&mut self, stream: Stream) -> Result<()> {
        self.sets.get_mut(&stream).map_or(Ok(()), signals::leave_handler)
    }

    fn stream_followed_by(&self, tid: Tid) -> Option<Stream> {
        self.pool.stream_followed_by(tid)
    }

    fn follower_reported(&mut self, stream: Stream, report: Report) -> Result<()> {
        let Report::Stopped(stopped, stop) = report else {
            return Err(Error::Variant("a variant was killed\nif memory ran out, run fewer variants".into()));
        };
        self.sets.get_mut(&stream).map_or(Ok(()), |set| set.take_stop(stopped, stop))
    }

    fn advance(&mut self, stream: Stream, leaders: &mut Leaders) -> Result<Option<Tid>> {
        let Some(set) = self.sets.get_mut(&stream) else { return Ok(None) };
        supervise::advance(set, leaders, &mut self.recalls)
    }

    fn next_timer(&self) -> Option<u64> {
        self.recalls.next()
    }

    fn expire_timers(&mut self, now: u64) -> Result<Vec<Stream>> {
        let mut to_advance = Vec::new();
        for stream in self.recalls.take_due(now) {
            let Some(set) = self.sets.get(&stream) else { continue };
            if let Some(leader) = set.leader().filter(|_| set.sync.are_followers_held()) {
                // Only its next stop can tell whether it has taken a signal.
                if_alive(leader.tid.interrupt())?;
            } else if set.sync.is_running_free() {
                to_advance.push(stream);
            }
        }
        Ok(to_advance)
    }

    fn tick(&mut self, now: u64) -> Result<Vec<Stream>> {
        if self.has_diverged() {
            return Ok(Vec::new());
        }
        if let Some(limit) = self.rules.memory {
            self.pool.check_memory(self.rules.count, limit, now)?;
        }
        Ok(self.sets.iter().filter(|(_, set)| set.sync.is_running_free()).map(|(stream, _)| *stream).collect())
    }

    fn check_deadline(&mut self, stream: Stream, leaders: &mut Leaders) -> Result<Option<Tid>> {
        let Some(set) = self.sets.get_mut(&stream) else { return Ok(None) };
        match supervise::check_deadline(set, leaders, self.rules.window)? {
            Wait::Nobody => {}
            Wait::InTime(leader) => return Ok(Some(leader)),
            Wait::Overdue(mismatch) => self.note_mismatch(stream, Some(mismatch)),
        }
        Ok(None)
    }

    fn has_divergence_to_report(&self) -> bool {
        matches!(self.agreement, Agreement::Broken(..))
    }

    fn report_divergence(&mut self, halted: Vec<Halted>, leaders: &Leaders) -> Result<()> {
        let Agreement::Broken(stream, mismatch) = std::mem::replace(&mut self.agreement, Agreement::Reported) else {
            return Ok(());
        };
        let lost = || Error::Variant("the variants disagreed, and ended before that could be looked into".into());
        let task = mismatch.leader.filter(|task| leaders.contains(*task)).ok_or_else(lost)?;
        let (set, layout) = self.sets.get_mut(&stream).zip(leaders.layout(stream)).ok_or_else(lost)?;
        let leader =
            divergence::HaltedLeader { task, thread: halted.into_iter().find(|it| it.tid == task.tid), layout };
        let explained = set
            .halt()
            .and_then(|()| divergence::explain(&mismatch.activities, leader, &mut set.followers, self.rules.window));
        let divergence = explained.map_err(|error| if error.is_gone() { lost() } else { error })?;
        tracing::info!(stream, "{}", divergence.summary);
        (self.on_divergence)(divergence);
        Ok(())
    }
}
