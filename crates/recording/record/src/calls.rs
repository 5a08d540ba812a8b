//! The start and the end of a system call. The table drives both; the few irregular calls go to their subsystems.

use cordon_abi::errno::{self, EFAULT, EINTR, ERESTART_RESTARTBLOCK, ERESTARTNOHAND};
use cordon_abi::{Args, Class, Refusal, Region, Role, Room, Row, Shape, Traits};
use cordon_abi::{failed, input_checksum, inputs, nr, outputs, row};
use cordon_log::schema::{Act, Call, Event, Fact, Outcome, Point};
use cordon_tracee::Register::Rax;
use cordon_tracee::{Extended, Registers, Stop, Until};

use super::files::Traffic;
use super::lead::Meeting;
use super::scratch::Relocation;
use super::step::{Next, Step};
use cordon_lockstep::follower::Stand;
use cordon_monitor::{Result, now};

/// How long a write to standard output keeps the turn, in microseconds. If it ended without the turn, another thread
/// could end the process before it is logged.
const OUTPUT_PATIENCE: u64 = 2_000;

/// A call that a task is in.
#[derive(Debug)]
pub struct Pending {
    pub number: u32,
    /// As the program gave them.
    pub args: Args,
    pub shape: Shape,
    /// What is to be logged of its start, unless that had to be logged already.
    pub first_half: Option<Event>,
    /// The registers at its start, for a checkpoint that another task takes meanwhile.
    pub entered: Option<Box<(Registers, Extended)>>,
    pub blocks: bool,
    /// In lockstep, the leader makes it by itself.
    pub is_own: bool,
    pub began: u64,
    pub room: Room,
    relocation: Option<Relocation>,
    pub traffic: Traffic,
    /// For `restart_syscall`, the call that it goes on with.
    pub continues: Option<Box<Pending>>,
    /// For exec, what the kernel will write to the old address space if it succeeds.
    pub parting_writes: Vec<Act>,
}

impl Pending {
    pub fn new(number: u32, args: Args, shape: Shape) -> Box<Self> {
        Box::new(Self {
            number,
            args,
            shape,
            first_half: None,
            entered: None,
            blocks: shape.is(Traits::BLOCKS),
            is_own: false,
            began: now(),
            room: Room::default(),
            relocation: None,
            traffic: Traffic::default(),
            continues: None,
            parting_writes: Vec::new(),
        })
    }

    /// From when the turn may be taken from the task.
    pub fn evictable_from(&self) -> Option<u64> {
        self.blocks.then(|| if self.traffic.channel.is_some() { self.began + OUTPUT_PATIENCE } else { 0 })
    }
}

/// What a subsystem makes of a call that is about to start.
pub enum Verdict {
    Go,
    /// The kernel is not asked; this is the result.
    Answer(i64),
    /// The task has backed off, and will make the call again.
    Later(Next),
}

impl Verdict {
    pub fn fail(errno: i32) -> Self {
        Self::Answer(errno::result(errno))
    }
}

/// Whether a call that has ended did more than a polling thread does.
pub fn stirs(number: u32, shape: &Shape, result: i64) -> bool {
    match number {
        nr::futex => shape.class == Class::Effect && result > 0,
        nr::tgkill | nr::kill => true,
        _ => shape.position(Role::Sink).is_some(),
    }
}

/// The arguments that a call has, of the six that it could.
pub fn logged_args(number: u32, args: &Args) -> Vec<u64> {
    args[..row(number).map_or(0, |row| row.params.len())].to_vec()
}

impl Step<'_, '_> {
    pub fn enter_call(&mut self) -> Result<Next> {
        let (registers, was_muted) = (self.stopped.registers, self.task.muted);
        let (number, args) = (registers.syscall_number(), registers.args());
        let meeting = self.meet(Stand::Call)?;
        if meeting == Meeting::Awaited {
            return Ok(Next::Await(Stop::Seccomp));
        }
        self.arrive(Point::Call(Call {
            number,
            args: logged_args(number, &args),
            registers: registers.checksum(),
            fast: false,
        }))?;

        let row = row(number);
        let shape = row.map_or(Err(Refusal::UNKNOWN), |row| row.shape(&args));
        // A deferred signal is pending during the call, and so ends a wait, as it would have a moment later. It comes
        // first if the call could block it or lose it, unless the task has only just left that signal's handler.
        let could_lose_it = |it: Shape| matches!(it.class, Class::Signal | Class::Process) && !it.is(Traits::BLOCKS);
        let comes_first = !self.task.deferred.is_empty() && !was_muted && shape.is_ok_and(could_lose_it);
        if comes_first && self.is_together() || meeting == Meeting::Postponed {
            self.back_off();
            return Ok(Next::Proceed);
        }
        if let Err(refusal) = shape {
            self.explain_refusal(number, row, &args, refusal);
        }
        let mut call = Pending::new(number, args, shape.unwrap_or(Shape::PLAIN));
        call.is_own = meeting == Meeting::Needless;
        call.entered = self.registers_for_checkpoint(&call)?;
        if self.task.waiting_since.is_some() {
            // The agent began this wait, and the kernel wrote to the call's arguments as it gave up.
            let written = self.collect_outputs(&mut call, &mut errno::result(EINTR));
            self.event.actions.extend(written.into_iter().map(Into::into));
        }
        let verdict = match (self.apply_filters(number, &args)?, shape) {
            (Verdict::Go, Ok(_)) => self.prepare(&mut call)?,
            (Verdict::Go, Err(refusal)) if refusal.is_fast() && self.is_at_new_site() => {
                // A site is patched at the end of a call, so this one goes through the kernel, which skips it.
                self.stopped.registers[Rax] = errno::result(refusal.errno) as u64;
                self.settle_here();
                call.shape = Shape::new(&[], Class::Input, &[Traits::FAST]);
                Verdict::Go
            }
            (Verdict::Go, Err(refusal)) => Verdict::fail(refusal.errno),
            (verdict, _) => verdict,
        };
        match verdict {
            Verdict::Go => self.make(call),
            Verdict::Answer(result) => {
                self.stopped.registers[Rax] = result as u64;
                self.settle_here();
                self.log_outcome(&call, result, None);
                self.share_outcome(&call, result, None)?;
                Ok(Next::Proceed)
            }
            Verdict::Later(next) => Ok(next),
        }
    }

    fn explain_refusal(&mut self, number: u32, row: Option<&Row>, args: &Args, refusal: Refusal) {
        let call = match row.map(|row| (row.name, row.command_code(args))) {
            Some((name, Some(code))) => format!("{name} with command {code:#x}"),
            Some((name, None)) => name.into(),
            None => format!("system call {number}"),
        };
        let error = std::io::Error::from_raw_os_error(refusal.errno);
        // Programs try most refused calls as a matter of course, and cope.
        match refusal.reason {
            None => self.run.warn_once(format!("the recorder does not know {call}, so the program was told: {error}")),
            Some(reason) if matches!(number, nr::ptrace | nr::process_vm_writev) => {
                self.run.warn_once(format!("{call} cannot be recorded ({reason}), so the program was told: {error}"));
            }
            Some(_) => {}
        }
    }

    /// Asks each subsystem in turn, until one has an objection.
    fn prepare(&mut self, call: &mut Pending) -> Result<Verdict> {
        let subsystems = [
            Self::prepare_generated_code,
            Self::prepare_process,
            Self::prepare_mapping,
            Self::prepare_files,
            Self::prepare_scratch,
            Self::prepare_for_followers,
        ];
        for subsystem in subsystems {
            match subsystem(self, call)? {
                Verdict::Go => {}
                objection => return Ok(objection),
            }
        }
        // Last, since it may do the call's work, which must not happen twice.
        Ok(self.run.surroundings.assist(self.task.tid, call.number, &call.args).map_or(Verdict::Go, Verdict::Answer))
    }

    fn prepare_scratch(&mut self, call: &mut Pending) -> Result<Verdict> {
        call.room = Room::before(&call.shape, &call.args, &self.space.memory);
        if call.blocks && self.group().is_shared() {
            let Some(relocation) = self.relocate(&call.shape, &call.args, call.room)? else {
                return Ok(Verdict::Later(Next::Proceed));
            };
            self.stopped.registers.set_args(&relocation.args);
            call.relocation = relocation.is_needed().then_some(relocation);
        }
        Ok(Verdict::Go)
    }

    fn make(&mut self, mut call: Box<Pending>) -> Result<Next> {
        let interrupted = self.task.interrupted.take();
        call.continues = interrupted.filter(|_| call.number == nr::restart_syscall);
        if let Some(since) = self.task.waiting_since.take()
            && let Some(index) = call.shape.position(Role::Millis).filter(|index| call.args[*index] as i32 > 0)
        {
            let mut args = self.stopped.registers.args();
            args[index] = u64::from(args[index] as u32).saturating_sub(call.began.saturating_sub(since) / 1000);
            self.stopped.registers.set_args(&args);
            call.began = since;
        }
        self.tell_of_call(call.number);
        self.raise_deferred()?;
        self.run.outputs.begin(call.traffic.channel, self.task.tid);
        // What a call changes is timed before the change, so that no event that saw it comes earlier.
        if call.shape.class != Class::Input && !call.shape.is(Traits::OPENS) && (!call.blocks || call.traffic.has_sink)
        {
            self.event.time = call.began;
        }
        call.first_half = Some(self.take_event());
        self.task.call = Some(call);
        Ok(Next::Enter(Until::Syscall))
    }

    pub fn leave_call(&mut self) -> Result<Next> {
        let Some(mut call) = self.task.call.take() else { return Ok(Next::Proceed) };
        if !self.space.begun {
            return self.begin_image(&call);
        }
        self.tell_of_return(call.number);
        if let Some(first_half) = call.first_half.take() {
            self.event = first_half;
        }
        if call.number == nr::rt_sigreturn {
            return self.returned_from_handler();
        }
        self.stopped.registers.set_args(&call.args);
        let mut result = self.stopped.registers.result();
        if result == errno::result(EINTR) && call.blocks {
            // Under a tracer, even a signal that is ignored ends the wait, and so does the recorder's own interrupt. Have
            // the kernel restart the call unless a handler runs. It looks at that only if something is pending.
            result = errno::result(ERESTARTNOHAND);
            self.task.waiting_since = Some(call.began);
            self.task.tid.interrupt()?;
        }
        result = self.conclude(&mut call, result)?;
        self.stopped.registers[Rax] = result as u64;

        if result == errno::result(ERESTART_RESTARTBLOCK) {
            self.task.interrupted = Some(call.continues.take().unwrap_or(call));
        } else if !errno::restarts(result) {
            self.follow_patches();
            self.patch_call_site(call.number, &call.shape)?;
        }
        Ok(Next::Proceed)
    }

    /// Logs all that a call did, and returns the result that the program is to see.
    pub fn conclude(&mut self, call: &mut Pending, mut result: i64) -> Result<i64> {
        for waiter in self.run.outputs.end(self.task.tid) {
            self.run.wake(waiter);
        }
        let mut written = match call.continues.as_deref_mut() {
            Some(original) => self.collect_outputs(original, &mut result),
            None => self.collect_outputs(call, &mut result),
        };
        // After what an earlier attempt at the call wrote, and before what follows from this one.
        let place = self.event.actions.len();
        self.conclude_sockets(call, result)?;
        let offset = self.conclude_files(call, result, &mut written)?;
        self.event.actions.splice(place..place, written.into_iter().map(Into::into));
        self.conclude_mapping(call, result)?;
        if !failed(result) {
            self.conclude_process(call)?;
        }
        self.conclude_signals(call, result)?;
        self.log_outcome(call, result, offset);
        self.share_outcome(call, result, offset)?;
        Ok(result)
    }

    /// What the kernel wrote to the program's memory.
    fn collect_outputs(&mut self, call: &mut Pending, result: &mut i64) -> Vec<Act> {
        let memory = &self.space.memory;
        let mut written = Vec::new();
        let mut log = |address, bytes: Vec<u8>| written.extend((!bytes.is_empty()).then(|| Act::write(address, bytes)));
        if let Some(relocation) = &mut call.relocation {
            if !relocation.copy_back(&call.shape, call.room, *result, memory, &mut log) {
                *result = errno::result(EFAULT);
            }
        } else {
            // A call that ran into bad memory may have written any of the good.
            let known = Some(*result).filter(|result| *result != errno::result(EFAULT));
            outputs(&call.shape, &call.args, call.room, known, memory, &mut |_, it| log(it.address, memory.read(it)));
        }
        written
    }

    fn log_outcome(&mut self, call: &Pending, result: i64, offset: Option<u64>) {
        let Pending { number, args, shape, .. } = call;
        if stirs(*number, shape, result) {
            self.group().stir();
        }
        if !self.run.journal.is_kept() {
            return;
        }
        let memory = &self.space.memory;
        if shape.class != Class::Input && shape.position(Role::Path).is_some() {
            inputs(shape, args, result, memory, &mut |role, region: Region| {
                if role == Role::Path {
                    self.event.note(Fact::Path(memory.read(region)));
                }
            });
        }
        self.event.outcome = Some(Outcome { result, checksum: input_checksum(shape, args, result, memory), offset });
    }
}
