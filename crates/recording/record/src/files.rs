//! Calls that move data through descriptors, or change files.

use cordon_abi::agent::Descriptor;
use cordon_abi::command::{fcntl, ioctl};
use cordon_abi::{Memory, PAGE, Role, Traits, failed, nr, outputs, permissions_set};
use cordon_log::schema::{Act, Copied, Fact, FileKind, Note, Output};
use cordon_tracee::{Tid, procfs};
use libc::{EINVAL, EIO, O_ACCMODE, O_RDONLY, O_TRUNC};
use rustix::fs::{OFlags, makedev};

use super::calls::{Pending, Verdict};
use super::content::LARGEST_READ_WHOLE;
use super::descriptors::{Open, Status};
use super::step::{Next, Step};
use cordon_monitor::Result;

/// A file is stored whole at its first read if it is no larger than the one, or once the other has been asked for.
const SMALL_FILE: u64 = 1 << 20;
const ENOUGH_ASKED: u64 = 32 << 10;

/// The files that a call works on.
#[derive(Debug, Default)]
pub struct Traffic {
    pub source: Option<Open>,
    pub sink: Option<Open>,
    /// Whether it has each, which stays known once the file has been let go.
    has_source: bool,
    pub has_sink: bool,
    /// The sink is standard output (1) or error (2).
    pub channel: Option<u32>,
    /// The shared object whose file the call changes.
    object: Option<u32>,
}

impl Traffic {
    /// Whether it has a source that is no regular file.
    fn reads_stream(&self) -> bool {
        self.has_source && !self.source.as_ref().is_some_and(|source| source.status.is_regular())
    }
}

/// Standard output and error. They take one write at a time, so that the log has the order that the user saw.
#[derive(Debug, Default)]
pub struct Outputs {
    files: [Option<Status>; 2],
    writers: [Option<Tid>; 2],
    waiters: Vec<Tid>,
}

impl Outputs {
    /// The two channels take turns if they are one file.
    fn writer(&mut self, channel: u32) -> &mut Option<Tid> {
        let [output, error] = self.files.map(|file| file.map(|it| it.id));
        &mut self.writers[usize::from(channel == 2 && output != error)]
    }

    pub fn begin(&mut self, channel: Option<u32>, writer: Tid) {
        channel.into_iter().for_each(|channel| *self.writer(channel) = Some(writer));
    }

    /// Ends a task's write, if it was making one, and returns those who waited for that.
    pub fn end(&mut self, writer: Tid) -> Vec<Tid> {
        let ended = self.writers.iter_mut().filter_map(|it| it.take_if(|it| *it == writer)).count();
        if ended > 0 { std::mem::take(&mut self.waiters) } else { Vec::new() }
    }
}

impl Step<'_, '_> {
    /// In the first process, before it has run.
    pub fn find_outputs(&mut self) -> Result<()> {
        self.look_at(0)?;
        self.run.outputs.files = [self.look_at(1)?, self.look_at(2)?].map(|open| open.map(|it| it.status));
        Ok(())
    }

    fn channel(&self, open: &Open) -> Result<Option<u32>> {
        let is_own_terminal = open.status.kind() == FileKind::Device && open.status.special == makedev(5, 0);
        let terminal = is_own_terminal.then(|| procfs::terminal(self.task.tid)).transpose()?;
        let is_channel = |channel: &u32| {
            self.run.outputs.files[*channel as usize - 1].is_some_and(|file| match terminal {
                Some(terminal) => file.kind() == FileKind::Device && terminal == file.special,
                None => (file.id.device, file.id.inode) == (open.status.id.device, open.status.id.inode),
            })
        };
        Ok(if open.fd == 2 { [2, 1] } else { [1, 2] }.into_iter().find(is_channel))
    }

    pub fn prepare_files(&mut self, call: &mut Pending) -> Result<Verdict> {
        if let Some(file) = self.note_names(call)? {
            let truncates = call.number == nr::truncate || self.open_flags(call).is_some_and(|it| it & O_TRUNC != 0);
            return if truncates { self.prepare_change(call, &file) } else { Ok(Verdict::Go) };
        }
        if let Some(fd) = call.shape.arg(Role::Source, &call.args)
            && let Some(source) = self.look_at(fd as u32)?
        {
            let mut asked = if call.shape.position(Role::Sink).is_some() { SMALL_FILE } else { 0 };
            outputs(&call.shape, &call.args, Default::default(), None, &self.space.memory, &mut |_, it| {
                asked = asked.saturating_add(it.length);
            });
            self.teach(&source, asked)?;
            // A regular file never waits for another task.
            call.blocks &= !source.status.is_regular() || call.shape.position(Role::Sink).is_some();
            call.traffic.has_source = true;
            call.traffic.source = self.keep_if_needed(source);
        }
        let Some(fd) = call.shape.arg(Role::Sink, &call.args) else { return Ok(Verdict::Go) };
        if !self.run.journal.is_kept() && self.is_plain_socket(fd as u32) {
            return Ok(Verdict::Go);
        }
        let Some(sink) = self.look_at(fd as u32)? else { return Ok(Verdict::Go) };
        if self.space.descriptors[&sink.fd].is_memory {
            self.run.warn_once(
                "a write to /proc/PID/mem cannot be recorded, so the program was told that it failed".into(),
            );
            return Ok(Verdict::fail(EIO));
        }
        self.teach(&sink, 0)?;
        call.traffic.channel = self.channel(&sink)?;
        if let Some(channel) = call.traffic.channel {
            // The data would pass from pipe to pipe, where the recorder cannot see it. Callers fall back on copying.
            if call.traffic.reads_stream() {
                return Ok(Verdict::fail(EINVAL));
            }
            if self.run.outputs.writer(channel).is_some() {
                self.run.outputs.waiters.push(self.task.tid);
                self.back_off();
                return Ok(Verdict::Later(Next::Sleep));
            }
        }
        call.blocks &= !sink.status.is_regular() || call.traffic.reads_stream();
        let verdict = self.prepare_change(call, &sink)?;
        call.traffic.has_sink = true;
        call.traffic.sink = self.keep_if_needed(sink);
        Ok(verdict)
    }

    /// Any number of tasks may wait on pipes and sockets, and must not each hold one of the recorder's descriptors.
    fn keep_if_needed(&self, open: Open) -> Option<Open> {
        (open.status.is_regular() || self.lacks_ends(&open)).then_some(open)
    }

    /// Whether it is known to be a socket that the agent could write to unwatched.
    pub fn is_plain_socket(&self, fd: u32) -> bool {
        let known = self.space.descriptors.get(&fd).filter(|_| self.task.uses_agent);
        known.is_some_and(|it| it.status.kind() == FileKind::Socket && it.taught.has(Descriptor::WRITE))
    }

    /// If the file is mapped, makes sure that its change is logged, and seen by no one who is running.
    fn prepare_change(&mut self, call: &mut Pending, file: &Open) -> Result<Verdict> {
        if !file.status.is_regular() || !self.is_mapped(file.status.id) {
            return Ok(Verdict::Go);
        }
        if let later @ Verdict::Later(_) = self.join_sharers(file.status.id) {
            return Ok(later);
        }
        call.traffic.object = Some(self.share_file(file)?);
        call.blocks &= call.traffic.has_source;
        Ok(Verdict::Go)
    }

    /// Tells the agent what it may do with a descriptor, of which the program has just asked for `asked` bytes.
    pub fn teach(&mut self, open: &Open, asked: u64) -> Result<()> {
        let (status, flags) = (open.status, open.flags());
        let access = flags.bits() as i32 & O_ACCMODE;
        let known = self.space.descriptors.entry(open.fd).or_default();
        known.asked = known.asked.saturating_add(asked);
        // The agent's pieces of a file can be matched with its stored content only once there is some.
        let mut unstored = status.is_regular()
            && self.run.journal.is_kept()
            && access == O_RDONLY
            && (PAGE + 1..=LARGEST_READ_WHOLE).contains(&status.size)
            && !self.run.contents.has_snapshot(status.id);
        let is_memory = known.is_memory;
        if unstored && asked > 0 && (status.size <= SMALL_FILE || known.asked >= ENOUGH_ASKED) {
            self.run.contents.snapshot(open)?;
            unstored = false;
        }
        if !self.space.agent.present || !self.task.uses_agent {
            return Ok(());
        }
        let may_write = access != O_RDONLY
            && !is_memory
            && self.channel(open)?.is_none()
            && !(status.is_regular() && self.is_mapped(status.id));
        let rights = [
            (!unstored && !self.lists_mappings(open), Descriptor::READ),
            (may_write, Descriptor::WRITE),
            (status.is_regular(), Descriptor::REGULAR),
            (flags.contains(OFlags::APPEND), Descriptor::APPENDS),
            (status.is_regular() || flags.contains(OFlags::NONBLOCK), Descriptor::NEVER_BLOCKS),
        ];
        self.space.teach(open.fd, Descriptor(rights.into_iter().filter(|(has, _)| *has).map(|(_, right)| right).sum()));
        Ok(())
    }

    /// Takes a file that is about to be mapped off every agent's fast path for writing.
    pub fn watch_writers(&mut self, file: &Status) -> Result<()> {
        if self.run.agent.is_none() || !self.run.contents.may_be_written(file) {
            return Ok(());
        }
        // An agent may have made the file, and not said so yet.
        self.run.drain_running()?;
        for space in self.run.spaces.values_mut().map(AsMut::as_mut).chain([&mut *self.space]) {
            let writes =
                |known: &super::descriptors::Known| known.status.id == file.id && known.taught.has(Descriptor::WRITE);
            let writers =
                Vec::from_iter(space.descriptors.iter().filter(|(_, known)| writes(known)).map(|(fd, _)| *fd));
            if !writers.is_empty() && space.stream != self.task.stream {
                let (stream, members) = (space.stream, &self.run.turns.of(space.stream).members);
                space.reach_through(members.iter().filter(|it| it.stream == stream).map(|it| it.tid));
            }
            for fd in writers {
                space.teach(fd, Descriptor(0));
            }
        }
        Ok(())
    }

    /// Logs what a call did to files, and returns the offset at which it moved data. `written` is what the kernel wrote
    /// to memory, the data first.
    pub fn conclude_files(&mut self, call: &mut Pending, result: i64, written: &mut [Act]) -> Result<Option<u64>> {
        self.follow_descriptors(call, result)?;
        if failed(result) {
            return Ok(None);
        }
        if let Some(bits) = permissions_set(call.number, &call.args, &self.space.memory) {
            self.note(Fact::Permissions(bits));
        }
        let Traffic { source, sink, has_source, has_sink, channel, object } = &call.traffic;
        let moves_data = !matches!(call.number, nr::ftruncate | nr::fallocate | nr::mmap);
        let count = if moves_data && (*has_source || *has_sink) { result as u64 } else { 0 };
        let [from, to] = [(source, Role::Source), (sink, Role::Sink)].map(|(open, role)| {
            let open = open.as_ref().filter(|open| open.status.is_regular() && count > 0)?;
            Some((open, self.offset_of(call, open, role, count)))
        });

        let mut copied = None;
        if *has_source && *has_sink {
            if let Some((open, offset)) = from.or(to) {
                let data = self.run.contents.copied_from(open, offset, count)?;
                copied = channel.map(|_| data.clone());
                self.note(Fact::Copied(Copied { offset: from.map_or(0, |(_, offset)| offset), data }));
            }
        } else if let Some((open, mut offset)) = from {
            for act in written {
                let Act::Write(write) = act else { continue };
                write.data = self.run.contents.read_from(&open.status, offset, std::mem::take(&mut write.data.bytes));
                offset += write.data.len();
            }
        }
        if let Some(channel) = channel.filter(|_| count > 0) {
            self.event.act(Act::Output(Output { channel, copied }));
            // The order of writes is that of their ends.
            self.event.time = 0;
        }
        match (*object, to) {
            (Some(object), _)
                if call.number == nr::fallocate && call.args[1] as i32 & !libc::FALLOC_FL_KEEP_SIZE != 0 =>
            {
                self.relog_object(object, call.args[2])?;
            }
            (Some(object), to) => self.log_object(object, to.map_or(0..0, |(_, offset)| offset..offset + count))?,
            (None, _) => {}
        }
        Ok(if *has_sink { to } else { from }.map(|(_, offset)| offset))
    }

    /// Where in a regular file a call that has moved `count` bytes began.
    fn offset_of(&self, call: &Pending, open: &Open, role: Role, count: u64) -> u64 {
        let asks_to_append = call.number == nr::pwritev2 && call.args[5] as i32 & libc::RWF_APPEND != 0;
        let appends = asks_to_append || role == Role::Sink && open.flags().contains(OFlags::APPEND);
        // In a copy, a pointer to the position follows the descriptor.
        let next = call.shape.position(role).map_or(0, |index| index + 1);
        let is_copy = call.traffic.has_source && call.traffic.has_sink;
        let pointed =
            Some(call.args[next]).filter(|at| is_copy && *at != 0 && matches!(call.shape.roles[next], Role::InOut(_)));
        let end = match (call.shape.arg(Role::Offset, &call.args).filter(|offset| *offset != !0), pointed) {
            (Some(_), _) if appends => open.file.metadata().map_or(0, |it| it.len()),
            (Some(offset), _) => return offset,
            (None, Some(at)) => self.space.memory.number(at, 8),
            (None, None) => open.position(),
        };
        end.saturating_sub(count)
    }

    /// Keeps what the recorder and the agent know of descriptors true.
    fn follow_descriptors(&mut self, call: &Pending, result: i64) -> Result<()> {
        let [fd, second, ..] = call.args.map(|arg| arg as u32);
        match (call.number, second) {
            (nr::close, _) => self.space.forget(fd..=fd),
            _ if failed(result) => {}
            (nr::dup2 | nr::dup3, _) => self.space.forget(second..=second),
            (nr::close_range, _) => self.space.forget(fd..=second),
            (nr::fcntl, fcntl::F_SETFL) | (nr::ioctl, ioctl::FIONBIO) => {
                // The flag belongs to the open file, which other descriptors may share.
                let id = self.space.descriptors.get(&fd).map(|known| known.status.id);
                let same = self.space.descriptors.iter().filter(|(_, known)| Some(known.status.id) == id);
                Vec::from_iter(same.map(|(fd, _)| *fd)).into_iter().for_each(|fd| self.space.teach(fd, Descriptor(0)));
            }
            _ => {}
        }
        if call.shape.is(Traits::OPENS)
            && !failed(result)
            && let Some(open) = self.look_at(result as u32)?
            // The monitor must see the first use of a new socket.
            && !self.lacks_ends(&open)
        {
            if call.number == nr::openat2
                && let Some(Note { fact: Some(Fact::Descriptor(noted)) }) = self.event.notes.last_mut()
            {
                [noted.flags, noted.mode] = [0, 8].map(|at| self.space.memory.number(call.args[2] + at, 4) as u32);
            }
            if open.status.is_regular() && (call.number == nr::memfd_create || self.opens_for_change(call)) {
                self.run.contents.account_for(open.status.id);
            }
            self.teach(&open, 0)?;
        }
        Ok(())
    }
}
