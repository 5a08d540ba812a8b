//! The witnesses of one run, and the points at which the recorder attends to them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use cordon_abi::agent::{MOST_COPIED, SAVED_CALL};
use cordon_abi::{Args, Checksum, Memory as _, Role, Shape, errno, failed, nr, row};
use cordon_log::schema::{Act, Event, Fact, FileKind, Subject, Testimony, Witnessed};
use cordon_monitor::layout::FileId;
use cordon_monitor::{Result, now};
use cordon_tracee::{Stop, Tid};
use cordon_witness::{Channel, Doubt, Files, Findings, Gate, Key, Message, Span, Way, each_buffer, internet_address};
use libc::*;

use super::changes::{self, Cause, Loss};
use super::counts::Counts;
use super::notified::{Inspector, Notified};
use super::setup::WitnessSetup;
use super::target::Target;
use super::transfers::{FastCall, Payload, Transfer};
use crate::agent::state::AFTER_UNTRACED_CALL;
use crate::current::Current;
use crate::files::contents::Contents;
use crate::files::descriptors::Descriptors;
use crate::ids::{Stream, TaskIds};
use crate::journal::Journal;
use crate::memory::objects::{self, Objects};
use crate::space::Space;
use crate::spaces::Spaces;
use crate::syscall::Syscall;
use crate::task::{State, Task};

/// How often connections are judged and forgotten, in microseconds.
const SWEEP_EVERY: u64 = 1_000_000;
/// How many contradictions are kept to be told at the end of the run.
const MOST_TOLD: usize = 5;
const ENDS: [(Role, Way); 2] = [(Role::Sink, Way::Out), (Role::Source, Way::In)];
const CORE_SIGNALS: [i32; 10] = [SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS];

pub struct Witnesses {
    key: Key,
    gate: Arc<Gate>,
    has_network: bool,
    files: Files,
    counts: Counts,
    pub notified: Notified,
    findings: Findings,
    /// What each syscall that the monitor has let into the kernel works on, by [`Way`].
    busy: HashMap<Tid, [Option<Target>; 2]>,
    /// The address spaces in which a task was killed between two events.
    cut: HashSet<Stream>,
    /// The terminal is standard output or error, to which the agent never writes.
    is_terminal_an_output: bool,
    has_raw_sockets: bool,
    next_sweep: u64,
    told: Vec<Testimony>,
}

fn span_of(task: TaskIds, from: u64, until: u64) -> Span {
    Span { pid: task.inner_pid, tid: task.inner_tid, from, until, may_be_earlier: false }
}

impl Witnesses {
    pub fn new(WitnessSetup { key, gate, directory, is_killed }: WitnessSetup) -> Self {
        let has_network = gate.network.lock().is_open();
        Self {
            key,
            gate,
            has_network,
            files: Files::new(directory, is_killed),
            counts: Counts::default(),
            notified: Notified::default(),
            findings: Findings::default(),
            busy: HashMap::new(),
            cut: HashSet::new(),
            is_terminal_an_output: false,
            has_raw_sockets: false,
            next_sweep: 0,
            told: Vec::new(),
        }
    }

    /// The listener's notices, and what it takes to judge them.
    pub fn inspecting<'a>(&'a mut self, contents: &'a mut Contents) -> (&'a mut Notified, Inspector<'a>) {
        (&mut self.notified, Inspector { contents, files: &mut self.files, findings: &mut self.findings })
    }

    fn target(&self, fd: u32, tid: Tid, descriptors: &Descriptors) -> Option<Target> {
        let target = Target::of(&descriptors.status(fd)?, tid, &self.gate)?;
        (self.has_network || !matches!(target, Target::Socket(_))).then_some(target)
    }

    /// The sink and the source of a syscall.
    fn targets(&self, shape: &Shape, args: &Args, tid: Tid, descriptors: &Descriptors) -> [Option<Target>; 2] {
        ENDS.map(|(role, _)| self.target(shape.arg(role, args)? as u32, tid, descriptors))
    }

    /// Says that a target may have moved data which will not be claimed, in at most so many datagrams.
    fn doubt(&mut self, target: Target, datagrams: usize, doubt: Doubt) {
        match target {
            Target::File(id) => self.files.doubt(id, doubt),
            Target::Socket(socket) => self.gate.network.lock().doubt(socket, datagrams, doubt),
            Target::Channel(channel) => self.gate.stdio.lock().doubt(channel, doubt),
        }
    }

    fn doubt_ends(&mut self, [sink, source]: [Option<Target>; 2], datagrams: usize, doubt: Doubt) {
        sink.into_iter().for_each(|sink| self.doubt(sink, datagrams, doubt));
        // A read changes no file, and a datagram may be lost anyway.
        source.filter(|it| !matches!(it, Target::File(_))).into_iter().for_each(|it| self.doubt(it, 0, doubt));
    }

    /// Takes a record of the agent's, which was made between two times, and may add to its event.
    pub fn claimed(
        &mut self,
        task: TaskIds,
        space: &Space,
        fast: &FastCall,
        [from, until]: [u64; 2],
        event: &mut Event,
    ) {
        let call = Message { number: fast.record.number, args: fast.record.args, result: fast.record.result };
        self.counts.add(task.tid, call.number, call.result, true);
        self.follow_socket_change(call, task.tid, &space.descriptors);
        if call.result <= 0 {
            return;
        }
        let [mut sink, source] = self.targets(&fast.shape, &call.args, task.tid, &space.descriptors);
        // These claims are left out, so that what the witness has seen of them stands against the log.
        sink.take_if(|sink| match sink {
            Target::Channel(Channel::Output(_)) => true,
            Target::Channel(Channel::Terminal) if self.is_terminal_an_output => true,
            _ => {
                let mut checksum = Checksum::default();
                fast.sent.iter().for_each(|piece| checksum.bytes(piece));
                checksum.finish() != fast.record.checksum
            }
        });
        let offset = event.outcome.and_then(|outcome| outcome.offset);
        // An effect is timed before it is made, and an input only after.
        let span = match sink {
            Some(_) => span_of(task, event.time.min(until), until),
            None => Span { may_be_earlier: true, ..span_of(task, from, until) },
        };
        self.transfer(call, Payload::Ring(fast), [sink, source], offset, span, event);
    }

    fn transfer(
        &mut self,
        call: Message,
        payload: Payload,
        targets: [Option<Target>; 2],
        offset: Option<u64>,
        span: Span,
        event: &mut Event,
    ) {
        for (target, (_, way)) in targets.into_iter().zip(ENDS) {
            let Some(target) = target else { continue };
            let transfer = Transfer { call, payload, target, way, offset, span };
            transfer.claim(self.key, &self.gate, &mut self.files, &mut self.findings, event);
        }
    }

    fn follow_socket_change(&mut self, call: Message, tid: Tid, descriptors: &Descriptors) {
        if (call.number, call.args[1] as i32, call.result) == (nr::setsockopt, SOL_TLS, 0)
            && let Some(socket @ Target::Socket(_)) = self.target(call.args[0] as u32, tid, descriptors)
        {
            self.doubt(socket, 0, Doubt::Transformed);
        }
        if call.number == nr::shutdown {
            self.gate.network.lock().shut_down(descriptors.status(call.args[0] as u32).map(|status| status.id.inode));
        }
    }

    /// Says that a task's ring holds what the agent cannot have written.
    pub fn overwritten(&mut self, task: TaskIds) {
        self.findings.add(Subject::Calls, None, Testimony { pid: task.inner_pid, ..Testimony::default() });
    }

    /// Takes each stop of a task, once its ring has been drained and before any other subsystem has seen it.
    pub fn stopped(&mut self, current: &Current, stop: Stop) -> Result<()> {
        let (task, registers) = (current.task.ids, &current.stopped.registers);
        let (is_in_syscall, is_in_agent) = (current.task.syscall.is_some(), current.is_in_agent());
        let (number, result) = (registers.syscall_number(), registers.result());
        let is_in_exec = current.task.syscall.as_ref().is_some_and(|it| matches!(it.number, nr::execve | nr::execveat));
        match stop {
            Stop::Syscall | Stop::Exiting(_) if is_in_exec => return self.counts.restart(task.tid),
            Stop::Syscall | Stop::Exiting(_) if is_in_syscall => self.counts.add(task.tid, number, result, false),
            _ => {}
        }
        match stop {
            Stop::Exiting(status) => {
                self.exiting(current);
                self.counts.check(task, CORE_SIGNALS.contains(&(status & 0x7f)), &mut self.findings)
            }
            Stop::Signal(signal) if is_in_agent && signal.is_fault() && signal.number() != SIGTRAP => {
                self.cut_short(current, Doubt::Faulted);
                Ok(())
            }
            Stop::Seccomp
                if matches!(number, nr::execve | nr::execveat) || !is_in_agent && self.counts.is_due(task.tid) =>
            {
                self.counts.check(task, false, &mut self.findings)
            }
            _ => Ok(()),
        }
    }

    /// Counts what the agent has moved of a syscall that the monitor is to finish.
    pub fn taken_from_agent(&mut self, tid: Tid, number: u32, moved: i64) {
        self.counts.add(tid, number, moved, false);
    }

    fn exiting(&mut self, current: &Current) {
        let registers = &current.stopped.registers;
        match &current.task.syscall {
            // A write to standard output is logged even so.
            Some(syscall) if syscall.files.channel.is_some() => {}
            Some(syscall) if registers.result() <= 0 && syscall.wait.transfer.is_none() => {}
            Some(_) => {
                let targets = self.busy.get(&current.tid()).copied().unwrap_or_default();
                let is_batch = registers.syscall_number() == nr::sendmmsg;
                self.doubt_ends(targets, if is_batch { registers.result() as usize } else { 1 }, Doubt::Killed);
            }
            None if current.ip() == AFTER_UNTRACED_CALL && failed(registers.result()) => {}
            None if current.is_in_agent() => self.cut_short(current, Doubt::Killed),
            None => {}
        }
        if current.task.syscall.is_none() && current.task.has_run && !current.is_at_event() || current.is_in_agent() {
            self.cut.insert(current.stream());
        }
    }

    /// The agent may have made the syscall that it is working on, and will not log it.
    fn cut_short(&mut self, current: &Current, doubt: Doubt) {
        let word = |index: usize| current.space.memory.number(SAVED_CALL + 8 * index as u64, 8);
        let args = std::array::from_fn(|index| word(1 + index));
        let Some(Ok(shape)) = row(word(0) as u32).map(|row| row.shape(&args)) else { return };
        if word(0) as u32 == nr::shutdown {
            self.gate.network.lock().shut_down(None);
        }
        let ends = Vec::from_iter(ENDS.into_iter().filter(|(role, _)| shape.position(*role).is_some()));
        // A copy may be counted twice by an overlay, and is then read back.
        let mut bytes = if ends.len() == ENDS.len() { 3 * MOST_COPIED } else { 0 };
        let largest = Message { number: word(0) as u32, args, result: i64::MAX };
        each_buffer(largest, &current.space.memory, &mut |region| bytes = bytes.saturating_add(region.length));
        ends.into_iter().for_each(|(_, way)| self.counts.excuse(current.tid(), way, bytes, doubt));
        self.doubt_ends(self.targets(&shape, &args, current.tid(), &current.space.descriptors), 1, doubt);
    }

    /// Whether the rings must be drained before [`Self::entering`] is told of this syscall.
    pub fn needs_all_claims(&self, current: &Current, syscall: &Syscall) -> bool {
        Loss::of(current, syscall).is_some_and(|loss| self.files.watches(loss.file))
    }

    /// Whether a task other than the current one may be writing to a file.
    fn has_other_writers(&self, current: &Current, file: FileId, spaces: &Spaces) -> bool {
        let mut others = spaces.iter_with(current.space).filter(|space| space.stream != current.stream());
        others.any(|space| !space.descriptors.granted_writes_to(file).is_empty())
            || self.busy.iter().any(|(tid, [sink, _])| *tid != current.tid() && *sink == Some(Target::File(file)))
    }

    /// Takes a syscall that is about to go into the kernel.
    pub fn entering(
        &mut self,
        current: &mut Current,
        syscall: &Syscall,
        spaces: &Spaces,
        objects: &Objects,
    ) -> Result<()> {
        let [sink, source] = self.targets(&syscall.shape, &syscall.args, current.tid(), &current.space.descriptors);
        let targets = [sink.or(syscall.files.named.map(Target::File)), source];
        if targets != [None; 2] {
            self.busy.insert(current.tid(), targets);
        }
        if let Some(Loss { file, range, cause }) = Loss::of(current, syscall).filter(|it| self.files.watches(it.file)) {
            if self.has_other_writers(current, file, spaces) {
                self.files.doubt(file, Doubt::Race);
            }
            self.files.compare(file, range, &mut self.findings);
            if let (Cause::Mapping, Some(object)) = (cause, objects.find(objects::Key::File(file))) {
                self.files.map(file, object);
            }
        }
        let call = Message { number: syscall.number, args: syscall.args, result: 0 };
        self.follow_socket_change(call, current.tid(), &current.space.descriptors);
        if syscall.number == nr::fcntl {
            changes::prepare_fcntl(current, syscall, &mut self.files, &mut self.findings)?;
        }
        Ok(())
    }

    /// Takes a syscall that has ended, and whose event is otherwise complete. `offset` is where in a file it moved
    /// data.
    pub fn finished(
        &mut self,
        current: &mut Current,
        syscall: &Syscall,
        (result, offset): (i64, Option<u64>),
        spaces: &Spaces,
        objects: &Objects,
    ) -> Result<()> {
        let (tid, span) = (current.tid(), span_of(current.task.ids, syscall.began, now()));
        let [sink, source] = self.busy.remove(&tid).unwrap_or_default();
        let call = Message { number: syscall.number, args: syscall.args, result };
        self.note_released_objects(None, &mut current.event);
        if self.has_network {
            self.follow_sockets(current, call);
        }
        if let (Some(Target::Channel(Channel::Output(_))), Some(fd)) = (sink, syscall.shape.arg(Role::Sink, &call.args))
        {
            // The agent does not pass on what it writes to a pipe.
            current.space.descriptors.revoke(fd as u32, &current.space.memory);
        }
        if result == errno::result(EFAULT) {
            self.doubt_ends([None, source], 0, Doubt::Faulted);
        }
        if failed(result) {
            return Ok(());
        }
        if syscall.number == nr::fcntl {
            return changes::finish_fcntl(current, syscall, &mut self.files);
        }
        let loss = Loss::of(current, syscall).filter(|it| self.files.watches(it.file));
        if let Some(loss) = loss.as_ref().filter(|loss| self.has_other_writers(current, loss.file, spaces)) {
            self.files.doubt(loss.file, Doubt::Race);
        }
        if let Some(opened) = changes::opened_for_change(current, syscall, result)? {
            return changes::watch(current, opened, span, objects, &mut self.files, &mut self.findings);
        }
        match loss {
            Some(Loss { file, range, cause: Cause::Truncation }) => {
                self.files.resize(file, range.start, span, &mut self.findings);
            }
            Some(Loss { file, range, cause: Cause::Allocation }) => self.files.adopt(file, range, &mut self.findings),
            _ if result > 0 && (syscall.files.has_sink || syscall.files.has_source) => {
                let is_copy = syscall.files.has_sink && syscall.files.has_source;
                let payload = if is_copy { Payload::InKernel } else { Payload::Memory(&current.space.memory) };
                let targets = [sink, source.filter(|_| syscall.number != nr::tee)];
                self.transfer(call, payload, targets, offset, span, &mut current.event);
            }
            _ => {}
        }
        Ok(())
    }

    /// Learns the sockets whose addresses a syscall's event gives.
    fn follow_sockets(&mut self, current: &Current, call: Message) {
        let facts = || current.event.facts();
        for socket in facts().filter_map(|fact| if let Fact::Socket(socket) = fact { Some(socket) } else { None }) {
            let status = current.space.descriptors.status(socket.number);
            let Some((status, local)) = status.zip(internet_address(&socket.local)) else { continue };
            let (inode, peer) = (status.id.inode, internet_address(&socket.remote));
            // TCP Fast Open connects by a send, whose address the kernel does not give back until it is answered.
            let given = || facts().find_map(|it| if let Fact::Address(it) = it { internet_address(it) } else { None });
            let mut network = self.gate.network.lock();
            if !socket.is_stream {
                network.add_datagram_socket(inode, peer);
            } else if let Some(peer) = peer.or_else(given) {
                network.add_stream_socket(inode, local, peer, call.number == nr::connect);
            }
        }
        let [family, kind, protocol, ..] = call.args.map(|arg| arg as i32);
        if call.number == nr::socket && protocol == IPPROTO_MPTCP {
            self.gate.network.lock().expect_multipath();
        }
        let is_raw = family == AF_PACKET || matches!(family, AF_INET | AF_INET6) && kind & 0xf == SOCK_RAW;
        let is_icmp = matches!((family, protocol), (AF_INET, IPPROTO_ICMP) | (AF_INET6, IPPROTO_ICMPV6));
        if call.number == nr::socket && !failed(call.result) && (is_raw || is_icmp) {
            if is_raw {
                self.gate.network.lock().expect_raw_packets();
            }
            if !std::mem::replace(&mut self.has_raw_sockets, true) {
                let testimony = Testimony { pid: current.task.ids.inner_pid, ..Testimony::default() };
                self.findings.add(Subject::Calls, Some(Doubt::RawSocket), testimony);
            }
        }
    }

    /// Takes the first process, once its exec has ended.
    pub fn began(&mut self, current: &Current) {
        let is_terminal = |fd| self.target(fd, current.tid(), &current.space.descriptors);
        self.is_terminal_an_output = [1, 2].map(is_terminal).contains(&Some(Target::Channel(Channel::Terminal)));
    }

    /// Takes a task that has left its address space: by ending, or without a status, by exec.
    pub fn left(&mut self, task: &Task, space: &Space, status: Option<i32>) {
        let (tid, busy) = (task.ids.tid, self.busy.remove(&task.ids.tid));
        self.counts.forget(tid);
        self.notified.forget(tid);
        if status.is_none() || matches!(task.state, State::Ending) {
            return;
        }
        // A second fatal signal has taken it past its last stop, and its counts and its ring have gone with it.
        self.cut.insert(task.ids.stream);
        self.doubt_ends(busy.unwrap_or_default(), 1, Doubt::Killed);
        if task.is_running() || matches!(task.state, State::Parked(_, Some(Stop::Exiting(_)))) {
            for (fd, _) in space.descriptors.iter() {
                let target = self.target(fd, tid, &space.descriptors);
                self.doubt_ends([target, None], usize::MAX, Doubt::Killed);
            }
        }
        let testimony = Testimony { pid: task.ids.inner_pid, ..Testimony::default() };
        self.findings.add(Subject::Calls, Some(Doubt::Killed), testimony);
    }

    /// Takes the last event of an address space, and may add to it.
    pub fn space_ended(&mut self, stream: Stream, event: &mut Event) {
        let doubt = self.cut.remove(&stream).then_some(Doubt::Killed);
        self.note_released_objects(doubt, event);
    }

    fn note_released_objects(&mut self, doubt: Option<Doubt>, event: &mut Event) {
        let released = event.acts().filter_map(|act| if let Act::Release(object) = act { Some(*object) } else { None });
        for object in Vec::from_iter(released) {
            let digest = self.files.unmap(object, self.key, doubt, &mut self.findings);
            event.notes.extend(digest.map(|digest| Fact::ObjectDigest(digest).into()));
        }
    }

    /// Whether a file that is opened now would push another out, unless some are settled first.
    pub fn is_crowded(&self) -> bool {
        self.files.is_full()
    }

    /// The files that nobody can write to any more. The rings must then be drained, and these given to [`Self::judge`].
    pub fn released_files(&mut self) -> Vec<FileId> {
        self.files.released(now(), |file| self.busy.values().any(|[sink, _]| *sink == Some(Target::File(file))))
    }

    /// Logs the verdicts that are ready, just after all rings have been drained.
    pub fn judge(&mut self, released: Vec<FileId>, journal: &mut Journal) {
        released.into_iter().for_each(|file| self.files.settle(file, &mut self.findings));
        self.notified.renew_room(&self.files);
        let is_busy = |channel| self.busy.values().any(|[sink, _]| *sink == Some(Target::Channel(channel)));
        self.gate.stdio.lock().judge(is_busy, &mut self.findings);
        self.log(journal);
    }

    /// Now and then, judges the connections that no process has any more. All rings must just have been drained.
    pub fn sweep(&mut self, spaces: &Spaces) {
        if !self.has_network || now() < self.next_sweep {
            return;
        }
        let open = spaces.iter().flat_map(|space| space.descriptors.iter());
        let open = open.filter(|(_, status)| status.kind() == FileKind::Socket).map(|(_, status)| status.id.inode);
        let busy = self.busy.values().flatten().flatten();
        let busy = busy.filter_map(|target| if let Target::Socket(inode) = target { Some(*inode) } else { None });
        let live = HashSet::<u64>::from_iter(open.chain(busy));
        self.gate.network.lock().sweep(&|socket| live.contains(&socket), &mut self.findings);
        self.next_sweep = now() + SWEEP_EVERY;
    }

    fn log(&mut self, journal: &mut Journal) {
        for testimony in self.findings.take() {
            if testimony.is_contradiction() && self.told.len() < MOST_TOLD {
                self.told.push(testimony.clone());
            }
            journal.push(Event { time: now(), notes: vec![Fact::Testimony(testimony).into()], ..Event::default() });
        }
    }

    /// Logs the last verdicts, once the gate has closed. `is_whole` says that the recorder followed every task to its
    /// end. Returns the totals, and the first few contradictions.
    pub fn finish(mut self, is_whole: bool, journal: &mut Journal) -> (Witnessed, Vec<Testimony>) {
        let doubt = (!is_whole).then_some(Doubt::Stopped);
        self.files.finish(doubt, &mut self.findings);
        self.gate.stdio.lock().finish(doubt, &mut self.findings);
        self.gate.network.lock().finish(doubt, &mut self.findings);
        self.log(journal);
        (self.findings.totals, self.told)
    }
}
