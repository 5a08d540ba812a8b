//! Syscalls that move data through descriptors, or change files.

use cordon_abi::agent::Descriptor as Rights;
use cordon_abi::command::{fcntl, ioctl};
use cordon_abi::{Memory as _, PAGE, Role, Traits, failed, nr, permissions_set};
use cordon_log::schema::{Act, Copied, Fact, Note, Output};
use cordon_monitor::Result;
use cordon_tracee::Memory;
use libc::{EINVAL, EIO, O_ACCMODE, O_RDONLY, O_TRUNC};
use rustix::fs::OFlags;

use super::contents::LARGEST_READ_WHOLE;
use super::inspect::{is_plain_socket, lists_leaders_mappings, look_up};
use super::names::{note_names, open_flags, opens_for_change};
use super::open_file::OpenFile;
use super::outputs::Outputs;
use crate::current::Current;
use crate::memory::sharing::Sharing;
use crate::next::{Next, Verdict};
use crate::syscall::{Syscall, SyscallFiles};

/// A file is stored whole at its first read if it is no larger than the one, or once the other has been asked for.
const SMALL_FILE: u64 = 1 << 20;
const ENOUGH_REQUESTED: u64 = 32 << 10;

/// What it takes to follow a syscall's files. A write to one that is mapped changes memory, hence `sharing`.
pub struct FileIo<'a> {
    pub outputs: &'a mut Outputs,
    pub sharing: Sharing<'a>,
}

impl FileIo<'_> {
    /// At a syscall's entry, finds the files that it will read, write or change.
    pub fn prepare(&mut self, current: &mut Current, syscall: &mut Syscall) -> Result<Verdict> {
        if let Some(file) = note_names(current, syscall, self.sharing.contents, self.sharing.journal)? {
            syscall.files.named = Some(file.status.id);
            let truncates = syscall.number == nr::truncate
                || open_flags(syscall, &current.space.memory).is_some_and(|flags| flags & O_TRUNC != 0);
            return if truncates { self.prepare_change(current, syscall, &file) } else { Ok(Verdict::Allow) };
        }
        if let Some(fd) = syscall.shape.arg(Role::Source, &syscall.args) {
            self.prepare_source(current, syscall, fd as u32)?;
        }
        match syscall.shape.arg(Role::Sink, &syscall.args) {
            Some(fd) => self.prepare_sink(current, syscall, fd as u32),
            None => Ok(Verdict::Allow),
        }
    }

    fn prepare_source(&mut self, current: &mut Current, syscall: &mut Syscall, fd: u32) -> Result<()> {
        let Some(source) = look_up(current, fd)? else { return Ok(()) };
        let is_copy = syscall.shape.position(Role::Sink).is_some();
        let requested = if is_copy { SMALL_FILE } else { syscall.buffers.total() };
        self.grant(current, &source, requested)?;
        // A regular file never waits for another task.
        syscall.may_block &= !source.status.is_regular() || is_copy;
        syscall.files.has_source = true;
        syscall.files.source = keep_if_needed(current, source);
        Ok(())
    }

    fn prepare_sink(&mut self, current: &mut Current, syscall: &mut Syscall, fd: u32) -> Result<Verdict> {
        if !current.is_logged() && is_plain_socket(current, fd) {
            return Ok(Verdict::Allow);
        }
        let Some(sink) = look_up(current, fd)? else { return Ok(Verdict::Allow) };
        if current.space.descriptors.is_process_memory(fd) {
            let reason = "it changes memory behind the recorder's back";
            return Ok(Verdict::refuse(current.warnings, "a write to /proc/PID/mem", reason, EIO));
        }
        self.grant(current, &sink, 0)?;
        syscall.files.channel = self.outputs.channel(current.tid(), &sink)?;
        if let Some(channel) = syscall.files.channel {
            if syscall.files.reads_stream() {
                // Linux refuses the other calls as well.
                if matches!(syscall.number, nr::splice | nr::tee) {
                    let what = "splice or tee from a stream to standard output";
                    current.warnings.refused(what, "the data would pass unseen", EINVAL);
                }
                return Ok(Verdict::fail(EINVAL));
            }
            if self.outputs.wait_if_busy(channel, current.tid()) {
                current.rewind_syscall();
                return Ok(Verdict::Cancelled(Next::Sleep));
            }
        }
        syscall.may_block &= !sink.status.is_regular() || syscall.files.reads_stream();
        let verdict = self.prepare_change(current, syscall, &sink)?;
        syscall.files.has_sink = true;
        syscall.files.sink = keep_if_needed(current, sink);
        Ok(verdict)
    }

    /// If the file is mapped, makes sure that its change is logged, and seen by no one who is running.
    fn prepare_change(&mut self, current: &mut Current, syscall: &mut Syscall, file: &OpenFile) -> Result<Verdict> {
        if !file.status.is_regular() || !self.sharing.is_mapped(current, file.status.id) {
            return Ok(Verdict::Allow);
        }
        if let cancelled @ Verdict::Cancelled(_) = self.sharing.join_mappers(current, file.status.id) {
            return Ok(cancelled);
        }
        syscall.files.object = Some(self.sharing.share_file(current, file)?);
        syscall.may_block &= syscall.files.has_source;
        Ok(Verdict::Allow)
    }

    /// Tells the agent what it may do with a descriptor, of which the program has just asked for `requested` bytes.
    pub fn grant(&mut self, current: &mut Current, file: &OpenFile, requested: u64) -> Result<()> {
        let (status, flags) = (file.status, file.flags());
        let access = flags.bits() as i32 & O_ACCMODE;
        let total = current.space.descriptors.count_request(file.fd, requested);
        // The agent's pieces of a file can be matched with its stored content only once there is some.
        let mut awaits_storing = status.is_regular()
            && current.is_logged()
            && access == O_RDONLY
            && (PAGE + 1..=LARGEST_READ_WHOLE).contains(&status.size)
            && !self.sharing.contents.has_snapshot(status.id);
        if awaits_storing && requested > 0 && (status.size <= SMALL_FILE || total >= ENOUGH_REQUESTED) {
            self.sharing.contents.snapshot(file)?;
            awaits_storing = false;
        }
        if !current.space.agent.is_present() || !current.task.uses_agent {
            return Ok(());
        }
        let may_write = access != O_RDONLY
            && !current.space.descriptors.is_process_memory(file.fd)
            && self.outputs.channel(current.tid(), file)?.is_none()
            && !(status.is_regular() && self.sharing.is_mapped(current, status.id));
        let may_differ_for_followers =
            current.space.has_followers && status.is_private_file() || lists_leaders_mappings(current, file);
        let rights = [
            (!awaits_storing && !may_differ_for_followers, Rights::READ),
            (may_write, Rights::WRITE),
            (status.is_regular(), Rights::REGULAR),
            (current.is_logged() && status.may_be_witnessed(), Rights::WITNESSED),
            (flags.contains(OFlags::APPEND), Rights::APPENDS),
            (status.is_regular() && flags.contains(OFlags::DIRECT), Rights::DIRECT),
            (status.is_regular() || flags.contains(OFlags::NONBLOCK), Rights::NEVER_BLOCKS),
        ];
        let rights = Rights(rights.into_iter().filter(|(has, _)| *has).map(|(_, right)| right).sum());
        current.space.descriptors.grant(file.fd, rights, &current.space.memory);
        Ok(())
    }

    /// Logs what a syscall did to files, and returns the offset at which it moved data. `written` is what the kernel
    /// wrote to memory, the data first; what came from a stored file becomes a reference to that.
    pub fn finish(
        &mut self,
        current: &mut Current,
        syscall: &Syscall,
        result: i64,
        written: &mut [Act],
    ) -> Result<Option<u64>> {
        forget_changed_descriptors(current, syscall, result);
        if failed(result) {
            return Ok(None);
        }
        if syscall.shape.is(Traits::OPENS) {
            self.opened(current, syscall, result as u32)?;
        }
        if let Some(bits) = permissions_set(syscall.number, &syscall.args, &current.space.memory) {
            current.note(Fact::Permissions(bits));
        }
        let SyscallFiles { source, sink, has_source, has_sink, channel, object, .. } = &syscall.files;
        let moves_data = !matches!(syscall.number, nr::ftruncate | nr::fallocate | nr::mmap);
        let count = if moves_data && (*has_source || *has_sink) { result as u64 } else { 0 };
        let [from, to] = [(source, Role::Source), (sink, Role::Sink)].map(|(file, role)| {
            let file = file.as_ref().filter(|file| file.status.is_regular() && count > 0)?;
            Some((file, offset_of(syscall, file, role, count, &current.space.memory)))
        });

        let mut copied = None;
        if *has_source && *has_sink {
            if let Some((file, offset)) = from.or(to) {
                let data = self.sharing.contents.copied_from(file, offset, count)?;
                copied = channel.map(|_| data.clone());
                current.note(Fact::Copied(Copied { offset: from.map_or(0, |(_, offset)| offset), data }));
            }
        } else if let Some((file, mut offset)) = from {
            for act in written {
                let Act::Write(write) = act else { continue };
                let bytes = std::mem::take(&mut write.data.bytes);
                write.data = self.sharing.contents.read_from(&file.status, offset, bytes);
                offset += write.data.len();
            }
        }
        if let Some(channel) = channel.filter(|_| count > 0) {
            current.event.act(Act::Output(Output { channel, copied }));
            // The order of writes is that of their ends.
            current.event.time = 0;
        }
        if let Some(object) = *object {
            if syscall.number == nr::fallocate && syscall.args[1] as i32 & !libc::FALLOC_FL_KEEP_SIZE != 0 {
                self.sharing.log_file_again(current, object, syscall.args[2])?;
            } else {
                self.sharing.log_file(current, object, to.map_or(0..0, |(_, offset)| offset..offset + count))?;
            }
        }
        Ok(if *has_sink { to } else { from }.map(|(_, offset)| offset))
    }

    /// Takes note of the descriptor that a syscall has returned.
    fn opened(&mut self, current: &mut Current, syscall: &Syscall, fd: u32) -> Result<()> {
        let Some(file) = look_up(current, fd)? else { return Ok(()) };
        // The recorder must see the first use of a new socket.
        if current.space.descriptors.lacks_addresses(&file) {
            return Ok(());
        }
        let memory = &current.space.memory;
        if syscall.number == nr::openat2
            && let Some(Note { fact: Some(Fact::Descriptor(noted)) }) = current.event.notes.last_mut()
        {
            [noted.flags, noted.mode] = [0, 8].map(|at| memory.number(syscall.args[2] + at, 4) as u32);
        }
        if file.status.is_regular() && (syscall.number == nr::memfd_create || opens_for_change(syscall, memory)) {
            self.sharing.contents.account_for(file.status.id);
        }
        self.grant(current, &file, 0)
    }
}

/// Any number of tasks may wait on pipes and sockets, and must not each hold one of the recorder's descriptors.
fn keep_if_needed(current: &Current, file: OpenFile) -> Option<OpenFile> {
    (file.status.is_regular() || current.space.descriptors.lacks_addresses(&file)).then_some(file)
}

/// Where in a regular file a syscall that has moved `count` bytes began.
fn offset_of(syscall: &Syscall, file: &OpenFile, role: Role, count: u64, memory: &Memory) -> u64 {
    let Syscall { number, args, shape, files, .. } = syscall;
    let asks_to_append = *number == nr::pwritev2 && args[5] as i32 & libc::RWF_APPEND != 0;
    let appends = asks_to_append || role == Role::Sink && file.flags().contains(OFlags::APPEND);
    // In a copy, a pointer to the position follows the descriptor.
    let next = shape.position(role).map_or(0, |index| index + 1);
    let has_pointer =
        files.has_source && files.has_sink && args[next] != 0 && matches!(shape.roles[next], Role::InOut(_));
    let end = match shape.arg(Role::Offset, args).filter(|offset| *offset != !0) {
        Some(_) if appends => file.current_size(),
        Some(offset) => return offset,
        None if has_pointer => memory.number(args[next], 8),
        None => file.position(),
    };
    end.saturating_sub(count)
}

/// Keeps what the recorder and the agent know of descriptors true.
fn forget_changed_descriptors(current: &mut Current, syscall: &Syscall, result: i64) {
    let [fd, second, ..] = syscall.args.map(|arg| arg as u32);
    let (descriptors, memory) = (&mut current.space.descriptors, &current.space.memory);
    match (syscall.number, second) {
        (nr::close, _) => descriptors.forget(fd..=fd, memory),
        _ if failed(result) => {}
        (nr::dup2 | nr::dup3, _) => descriptors.forget(second..=second, memory),
        (nr::close_range, _) => descriptors.forget(fd..=second, memory),
        // The flag belongs to the open file, which other descriptors may share.
        (nr::fcntl, fcntl::F_SETFL) | (nr::ioctl, ioctl::FIONBIO) => descriptors.revoke_aliases(fd, memory),
        _ => {}
    }
}
