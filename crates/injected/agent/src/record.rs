//! Making a call and logging it to the ring.

use core::sync::atomic::Ordering::{Relaxed, Release};

use cordon_abi::agent::{
    Descriptor, MOST_COPIED, NO_OFFSET, Piece, RING_SIZE, RING_SOFT_LIMIT, Record, changes_file, may_spill, mode,
    notified, piece,
};
use cordon_abi::errno::{self, EEXIST, EFAULT, ENOENT, ENOSYS, EOVERFLOW, EXDEV};
use cordon_abi::lockstep::{fingerprint, may_ask_approval, may_lead};
use cordon_abi::socket::{self, MSG_DONTWAIT, hidden_write, may_discard, waits_for_all};
use cordon_abi::{Args, Class, Memory, Role, Room, Shape, Traits};
use cordon_abi::{failed, input_checksum, inputs, nr, other_end, outputs, path_length};

use crate::frame::Frame;
use crate::raw::{
    Program, control, copy, descriptor, in_ring, is_uniform, kernel, now, set_descriptor, store, touch, writable,
};
use crate::shapes;

const O_DIRECT: u64 = 0o40000;
const O_DIRECTORY: u64 = 0o200000;
const W_OK: u64 = 2;
const SEEK_CUR: u64 = 1;
const AT_EMPTY_PATH: u64 = 0x1000;
/// The type, mode, inode, size and time of birth.
const STATX_WANTED: u64 = 0xb03;
const STATX_BYTES: u64 = 256;

/// Room for a record's own words, its file names and its pieces' headings.
const OVERHEAD: u64 = 0x8000;
/// A larger write to a descriptor that blocks is likely to wait, and so to be cut short for another task's turn.
const PIPE_BUF: u64 = 4096;

pub fn call(frame: &Frame, leads: bool) -> Option<i64> {
    let start = u64::from(control().head.load(Relaxed));
    if start > RING_SOFT_LIMIT {
        return None;
    }
    let record = Record {
        number: frame.number(),
        registers: frame.checksum(),
        args: frame.args,
        offset: NO_OFFSET,
        ..Record::default()
    };
    let mut entry = Entry { record, end: start + size_of::<Record>() as u64 };
    let answer = shapes::lookup(record.number, &record.args)?;
    if leads {
        entry.lead(answer.as_ref().ok()?)?;
    }
    match answer {
        Ok(shape) => entry.make(shape, leads)?,
        Err(refusal) => entry.record.result = errno::result(*refusal),
    }
    entry.record.size = (entry.end - start) as u32;
    store(start, entry.record);
    control().head.store(entry.end as u32, Release);
    Some(entry.record.result)
}

/// A record that is being written.
struct Entry {
    record: Record,
    /// Where its next piece goes.
    end: u64,
}

/// A descriptor that a call takes data from or sends it to.
#[derive(Clone, Copy)]
struct End {
    fd: u64,
    known: Descriptor,
}

impl Entry {
    /// Says what the other variants are to ask, if they need not be waited for.
    fn lead(&mut self, shape: &Shape) -> Option<()> {
        let Record { number, args, .. } = self.record;
        let changes = matches!(number, nr::close | nr::lseek)
            && (!descriptor(args[0]).has(Descriptor::REGULAR) || descriptor(args[0]).has(Descriptor::WRITE));
        let sends = may_ask_approval(number) && !descriptor(args[0]).has(Descriptor::REGULAR);
        (may_lead(number, shape) && !changes || sends).then_some(())?;
        let name = shape.arg(Role::Path, &args).unwrap_or(0);
        let length = if name == 0 { 0 } else { path_length(name, &Program) };
        copy(self.piece(piece::FINGERPRINT, fingerprint(number, shape, &args, &Program).into(), length), name, length);
        Some(())
    }

    fn make(&mut self, shape: &Shape, has_followers: bool) -> Option<()> {
        let Record { number, args, .. } = self.record;
        if changes_file(number, &args) {
            return self.change_file(shape);
        }
        let end = |role| shape.arg(role, &args).map(|fd| End { fd, known: descriptor(fd) });
        let (source, sink) = (end(Role::Source), end(Role::Sink));
        if source.is_some_and(|it| !it.known.has(Descriptor::READ))
            || sink.is_some_and(|it| !it.known.has(Descriptor::WRITE))
            || sink.is_some_and(|it| it.known.has(Descriptor::APPENDS)) && shape.position(Role::Offset).is_some()
        {
            return None;
        }

        let room = Room::before(shape, &args, &Program);
        let spills = may_spill(number, shape) && !source.is_some_and(|it| it.known.has(Descriptor::REGULAR));
        let (mut capacity, mut is_sound) = (0u64, true);
        outputs(shape, &args, room, None, &Program, &mut |_, region| {
            // Only the monitor can tell how much the kernel writes to a buffer that runs off the end of its memory.
            touch(region.end() - 1);
            is_sound &= !spills || is_uniform(region);
            capacity = capacity.saturating_add(region.length);
        });
        is_sound.then_some(())?;
        let is_witnessed = sink.is_some_and(|it| it.known.has(Descriptor::WITNESSED));
        if is_witnessed {
            inputs(shape, &args, i64::MAX, &Program, &mut |_, it| capacity = capacity.saturating_add(it.length));
        }
        let mut actual = args;
        if let (Some(source), Some(_)) = (source, sink) {
            let count = &mut actual[if number == nr::sendfile { 3 } else { 4 }];
            // A short count is no end of a send that waits.
            (*count <= MOST_COPIED || !may_wait(number, shape, &args, sink)).then_some(())?;
            *count = MOST_COPIED.min(*count);
            capacity = source.known.has(Descriptor::REGULAR).then_some(*count)?;
        }
        if capacity > RING_SIZE - RING_SOFT_LIMIT - OVERHEAD || source.is_some_and(|it| capacity < it.known.unread()) {
            return None;
        }
        match number {
            _ if hidden_write(number, &args).is_some() => return None,
            // The monitor must know the signal mask.
            nr::epoll_pwait if args[4] != 0 => return None,
            // The monitor may have to finish such a call, by when the kernel has overwritten the lengths that it needs.
            _ if waits_for_all(number, &args) && (number == nr::recvmsg || args[4] != 0) => return None,
            // A stand-in's mode does not say whether it may be written.
            nr::access if args[1] & W_OK != 0 => return None,
            nr::faccessat | nr::faccessat2 if args[2] & W_OK != 0 => return None,
            _ => {}
        }

        // A mere look at a file's name or status carries none of its data, and has no need of a place in the order.
        let names = shape.class == Class::Effect && shape.position(Role::Path).is_some();
        let timed = source.is_some() || sink.is_some() || names;
        let leads = shape.class == Class::Effect && !shape.is(Traits::OPENS);
        if timed && leads {
            self.record.time = now();
        }
        let result = if may_wait(number, shape, &args, sink.or(source)) {
            // Of the descriptors that can wait, only a socket has a time limit, and what it sends is witnessed.
            let may_be_limited = sink.or(source).is_some_and(|it| it.known.has(Descriptor::WITNESSED))
                || shape.arg(Role::Millis, &args).is_some_and(|limit| limit as i32 > 0);
            let since = if may_be_limited && self.record.time == 0 { now() } else { self.record.time.max(1) };
            wait_in(number, &actual, sink.is_some(), since)?
        } else {
            kernel(number, &actual)
        };
        // The monitor mends a failed copy-up, and sees whether all variants have bad memory.
        let has_faulted = result == errno::result(EFAULT);
        if [EOVERFLOW, EXDEV].map(errno::result).contains(&result) || has_faulted && has_followers {
            return None;
        }
        if timed && !leads && !failed(result) {
            self.record.time = now();
        }
        self.record.result = result;

        // A call that ran into bad memory may have written any of the good. It cannot be made again, since it may have
        // used up a datagram or a timer's count.
        let has_overrun =
            result > 0 && (result as u64) < capacity && source.is_some_and(|it| it.known.has(Descriptor::DIRECT));
        let may_be_bad = failed(result) || may_discard(number, &args) || has_overrun;
        outputs(shape, &args, room, Some(result).filter(|_| !has_faulted && !has_overrun), &Program, &mut |_, it| {
            let length = if may_be_bad { writable(it) } else { it.length };
            copy(self.piece(piece::MEMORY, it.address, length), it.address, length);
        });
        if is_witnessed {
            inputs(shape, &args, result, &Program, &mut |_, it| {
                copy(self.piece(piece::SENT, 0, it.length), it.address, it.length);
            });
        }
        self.record.checksum = input_checksum(shape, &args, result, &Program);
        if number == nr::close {
            set_descriptor(args[0], Descriptor(0));
        }
        if !failed(result) {
            self.describe(shape, room, source, sink, has_followers);
        } else if let Some(name) = shape.arg(Role::Path, &args).filter(|_| result == errno::result(ENOENT)) {
            // It may have been after a hidden path.
            let length = if name == 0 { 0 } else { path_length(name, &Program) };
            copy(self.piece(piece::PATH, 0, length), name, length);
        }
        Some(())
    }

    /// Makes a file, or sets the permissions of one that is open for writing. The record needs no pieces, since the
    /// monitor's listener has seen the call.
    fn change_file(&mut self, shape: &Shape) -> Option<()> {
        let Record { number, args, .. } = self.record;
        let creates = shape.is(Traits::OPENS);
        let may_try = control().mode() == mode::ALONE && (creates || descriptor(args[0]).has(Descriptor::WRITE));
        let actual = notified(number, &args).filter(|_| may_try)?;
        self.record.time = now();
        let result = kernel(number, &actual);
        // An open that fails otherwise may have made the file, and so cannot be tried again.
        if failed(result) && (!creates || [ENOSYS, EEXIST, EOVERFLOW, EXDEV].map(errno::result).contains(&result)) {
            return None;
        }
        self.record.result = result;
        self.record.checksum = input_checksum(shape, &args, result, &Program);
        if creates && !failed(result) {
            let rights = Descriptor::READ | Descriptor::WRITE | Descriptor::WITNESSED;
            set_descriptor(result as u64, Descriptor::unread_file(rights, 0));
        }
        Some(())
    }

    /// Adds what an investigator needs to know of a call that succeeded.
    fn describe(&mut self, shape: &Shape, room: Room, source: Option<End>, sink: Option<End>, has_followers: bool) {
        let Record { number, args, result, .. } = self.record;
        if shape.class == Class::Effect && shape.position(Role::Path).is_some() {
            inputs(shape, &args, result, &Program, &mut |role, it| {
                if role == Role::Path {
                    copy(self.piece(piece::PATH, 0, it.length), it.address, it.length);
                }
            });
        }
        if shape.is(Traits::OPENS) {
            self.opened(result as u64, args[if number == nr::open { 1 } else { 2 }], has_followers);
        }
        if let Some(it) = other_end(number, &args, result, &Program) {
            // The length is the one that the kernel wanted, which may be more than the program had room for.
            let length = it.length.min(if sink.is_some() { u64::MAX } else { room.bytes() });
            copy(self.piece(piece::ADDRESS, 0, length), it.address, length);
        }
        if result == 0 {
            return;
        }
        // Where the data began, given where a position now stands.
        let began = |end: End, position: Option<u64>| {
            let after = position.unwrap_or_else(|| kernel(nr::lseek, &[end.fd, 0, SEEK_CUR, 0, 0, 0]) as u64);
            after.wrapping_sub(result as u64)
        };
        let pointed = |address: u64| (address != 0).then(|| Program.number(address, 8));
        let mut position = shape.arg(Role::Offset, &args).filter(|it| *it != !0).map(|it| it + result as u64);
        if let (Some(source), Some(_)) = (source, sink) {
            let (from, to) = if number == nr::sendfile { (args[2], 0) } else { (args[1], args[3]) };
            let (offset, length) = (began(source, pointed(from)), result as u64);
            kernel(nr::pread64, &[source.fd, self.piece(piece::COPIED, offset, length), length, offset, 0, 0]);
            position = pointed(to);
        }
        if let Some(end) = sink.or(source).filter(|it| it.known.has(Descriptor::REGULAR)) {
            let is_all_of_it = sink.is_none() && position.is_none() && end.known.unread() == result as u64;
            self.record.offset = if is_all_of_it { 0 } else { began(end, position) };
        }
        if let Some(source) = source.filter(|it| it.known.unread() != 0) {
            set_descriptor(source.fd, source.known.after_reading());
        }
    }

    /// Logs what a new descriptor names, and learns it if it is a regular file.
    fn opened(&mut self, fd: u64, flags: u64, has_followers: bool) {
        if flags & O_DIRECTORY != 0 {
            return;
        }
        let status = self.piece(piece::OPENED, 0, STATX_BYTES);
        let found = kernel(nr::statx, &[fd, c"".as_ptr() as u64, AT_EMPTY_PATH, STATX_WANTED, status, 0]) == 0;
        let (mode, size) = (Program.number(status + 28, 2), Program.number(status + 40, 8));
        // Two kinds of file may differ from variant to variant: those in /proc, which say that they are empty, and those
        // that are closed to other users.
        let may_differ = has_followers && (size == 0 || mode & 0o7 == 0);
        if found && mode & 0o170000 == 0o100000 && !may_differ {
            let direct = if flags & O_DIRECT == 0 { 0 } else { Descriptor::DIRECT };
            set_descriptor(fd, Descriptor::unread_file(Descriptor::READ | direct, size));
        }
    }

    /// Adds a piece, and returns the address for its bytes.
    fn piece(&mut self, kind: u32, at: u64, length: u64) -> u64 {
        store(self.end, Piece { kind, length: length as u32, at });
        let bytes = in_ring(self.end + size_of::<Piece>() as u64, length);
        self.end += size_of::<Piece>() as u64 + length.next_multiple_of(8);
        bytes
    }
}

/// An open or a sync rarely waits for another task; if one does, the monitor takes the turn away when the slice ends.
fn may_wait(number: u32, shape: &Shape, args: &Args, end: Option<End>) -> bool {
    let flags = socket::flags(number, args);
    let by_descriptor = end.is_some_and(|it| !it.known.has(Descriptor::NEVER_BLOCKS) && flags & MSG_DONTWAIT == 0);
    by_descriptor || shape.arg(Role::Millis, args).is_some_and(|limit| limit as i32 != 0)
}

fn wait_in(number: u32, args: &Args, sends: bool, since: u64) -> Option<i64> {
    control().begin_waiting(since);
    let allowed = match control().mode() {
        mode::ALONE => true,
        mode::OTHERS_BLOCKED => !sends || matches!(number, nr::write | nr::sendto) && args[2] <= PIPE_BUF,
        _ => false,
    };
    let result = allowed.then(|| kernel(number, args));
    control().end_waiting();
    result
}
