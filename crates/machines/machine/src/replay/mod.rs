//! Replaying one segment of a machine's recording.

mod script;

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cordon_base::{Context, Diagnostic, ErrorKind, Result};
use cordon_log::schema::machine::{Close, Position};
use cordon_log::{Hash, damaged};
use parking_lot::Mutex;
use serde_json::json;

pub use self::script::{Script, Segment};
use crate::protocol::{MAIN_COMMAND, Message, News, Stream};
use crate::qemu::{Journal, Purpose, Rig, Vm, each_frame};
use crate::state::About;
use crate::{Engine, MEMORY, Qemu, State, sparse};

const LARGEST_DEVICES: u64 = 64 << 20;
const LONGEST_NAP: Duration = Duration::from_millis(40);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most RAM that the guest may have.
    pub memory: u64,
    /// How long the guest may go without executing an instruction.
    pub patience: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: *MEMORY.end(), patience: Duration::from_secs(60) }
    }
}

/// Is given what the command prints.
pub type Audience<'a> = &'a mut dyn FnMut(Stream, &[u8]) -> io::Result<()>;

type Printed = Arc<Mutex<Vec<(Stream, Vec<u8>)>>>;

/// A guest that stands still at some instruction of a segment, and can go forward. It reaches nothing outside.
pub struct Replay {
    vm: Vm,
    rig: Rig,
    base: File,
    log_header: Vec<u8>,
    position: Position,
    close: Option<Close>,
    patience: Duration,
    printed: Printed,
    listener: Option<JoinHandle<()>>,
}

impl Replay {
    /// Opens a replay that stands at the start of a segment.
    pub fn open(qemu: &Qemu, script: &Script, index: usize, limits: Limits) -> Result<Self> {
        if script.header.qemu != qemu.version() {
            let cause = format!(
                "QEMU {:.20} recorded it, and this is {}",
                script.header.qemu.escape_default().to_string(),
                qemu.version()
            );
            return Err(Diagnostic::new(
                cause,
                "a log replays only on the version that made it: set CORDON_QEMU to that",
            ));
        }
        let Segment { open, close, .. } = script.segments.get(index).ok_or_else(|| damaged("a segment is missing"))?;
        let generation = open.generation[..].try_into().map_err(|_| damaged("a generation has the wrong length"))?;
        if !MEMORY.contains(&open.ram.size) || open.devices.size > LARGEST_DEVICES {
            return Err(damaged("it describes an impossible machine"));
        } else if open.ram.size > limits.memory {
            return Err(Diagnostic::new(
                format_args!("its guest has {} MiB of RAM", open.ram.size >> 20),
                "allow that with --memory",
            ));
        }
        let store = &script.recording.store;
        let content = |hash| Hash::from_field(hash).and_then(|hash| store.open_checked(hash));
        let rig = Rig::new(qemu, Engine::Counted, content(&open.kernel)?, open.ram.size, script.scratch_file()?)?;
        for (described, file) in [(&open.ram, &rig.ram), (&open.devices, &rig.devices), (&open.disk, &rig.disk)] {
            sparse::restore(described, store, file)?;
        }
        let (base, (log, log_header)) = (content(&open.base)?, script.log_of(index)?);
        let (printed, listener) = listen(&rig).cannot("start a thread")?;
        let position = Position { segment: index, instructions: open.instructions };
        let started = Vm::start(&rig, Purpose::Resume { base: &base }, Journal::Replay(&log), generation);
        let mut vm = started.map_err(|error| blame_recording(error, position))?;
        vm.set_timeout(limits.patience)?;
        let (close, patience, listener) = (close.clone(), limits.patience, Some(listener));
        Ok(Self { vm, rig, base, log_header, position, close, patience, printed, listener })
    }

    /// Opens a replay, and runs it to `position`.
    pub fn at(qemu: &Qemu, script: &Script, position: Position, limits: Limits) -> Result<Self> {
        let mut replay = Self::open(qemu, script, position.segment, limits)?;
        replay.run_to(position.instructions).map(|()| replay)
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// An address in the guest is an offset in this file.
    pub fn ram(&self) -> &File {
        &self.rig.ram
    }

    /// Runs a command of QEMU's human monitor, such as `info registers`.
    pub fn ask(&mut self, line: &str) -> Result<String> {
        self.vm.ask(line)
    }

    /// Runs until the guest has executed this many instructions, unless it already has.
    pub fn run_to(&mut self, instructions: u64) -> Result<()> {
        self.run_to_showing(instructions, &drop)
    }

    /// The same, and tells `progress` now and then how many it has.
    pub fn run_to_showing(&mut self, instructions: u64, progress: &dyn Fn(u64)) -> Result<()> {
        if instructions <= self.position.instructions {
            return Ok(());
        }
        self.vm.call("replay-break", json!({"icount": instructions}))?;
        self.run(instructions, &mut |_, _| Ok(()), progress)?;
        self.expect(instructions)
    }

    /// Runs to the end of the segment, and checks that the guest has come to the state that was recorded.
    pub fn finish(mut self, audience: Audience) -> Result<()> {
        let Some(close) = self.close.take() else {
            // QEMU takes a log that stops short for an error.
            let ran = self.run(u64::MAX, audience, &drop);
            return if ran.is_ok() || self.vm.has_ended() { self.show_last(audience) } else { ran };
        };
        // Not by a breakpoint, which would come before the interrupts that the last instruction was followed by.
        self.run(close.instructions, audience, &drop)?;
        self.expect(close.instructions)?;
        // What was being read from the disk may be yet to land.
        for _ in 0..5 {
            if sparse::hash(&sparse::survey(self.ram())?).0[..] == close.ram {
                return self.show_last(audience);
            }
            thread::sleep(Duration::from_millis(200));
        }
        Err(unfaithful("diverged: the guest's RAM is not as it was recorded", self.position))
    }

    /// Lets the guest run until QEMU stops it, or it is beyond `last`.
    fn run(&mut self, last: u64, audience: Audience, progress: &dyn Fn(u64)) -> Result<()> {
        self.follow(last, audience, progress).map_err(|error| blame_recording(error, self.position))
    }

    fn follow(&mut self, last: u64, audience: Audience, progress: &dyn Fn(u64)) -> Result<()> {
        self.vm.go()?;
        let (mut moved, mut nap) = (Instant::now(), Duration::from_micros(100));
        loop {
            let (is_running, instructions) = (self.vm.is_running()?, self.vm.instructions()?);
            if instructions != std::mem::replace(&mut self.position.instructions, instructions) {
                moved = Instant::now();
            } else if moved.elapsed() > self.patience {
                return Err(unfaithful(&format!("stalled for {} seconds", self.patience.as_secs()), self.position));
            } else {
                self.vm.read_host_clock()?;
            }
            progress(instructions);
            let before_showing = Instant::now();
            self.show(audience)?;
            moved += before_showing.elapsed();
            if !is_running || instructions > last {
                return Ok(());
            }
            thread::sleep(nap);
            nap = LONGEST_NAP.min(nap * 2);
        }
    }

    /// The guest waits meanwhile, or a slow audience would let its output pile up.
    fn show(&mut self, audience: Audience) -> Result<()> {
        let printed = std::mem::take(&mut *self.printed.lock());
        if printed.is_empty() {
            return Ok(());
        }
        self.vm.freeze();
        let shown = printed.iter().try_for_each(|(stream, bytes)| audience(*stream, bytes));
        self.vm.thaw();
        shown.cannot("write the command's output")
    }

    /// Waits for the frames that are on their way.
    fn show_last(mut self, audience: Audience) -> Result<()> {
        self.rig.close_cards();
        self.listener.take().map(JoinHandle::join);
        self.show(audience)
    }

    fn expect(&self, instructions: u64) -> Result<()> {
        let is_there = self.position.instructions == instructions;
        is_there.then_some(()).ok_or_else(|| {
            unfaithful(&format!("diverged: it did not stop at instruction {instructions}"), self.position)
        })
    }

    /// The guest's state, from which it can be resumed. It first runs on a little if its disk is at work.
    pub fn save(&mut self) -> Result<State> {
        self.run_to_quiet(|vm| vm.save_devices().is_ok())?;
        let copy = |file: &File| file.try_clone().cannot("save the machine");
        let about = About::new(&self.rig, self.log_header.clone());
        Ok(State::new(about, copy(&self.rig.ram)?, copy(&self.rig.devices)?))
    }

    /// Runs on until the disk has no request under way, and `will_do` agrees. Only a running guest can finish a request,
    /// so QEMU hangs if it is made to wait for one.
    fn run_to_quiet(&mut self, mut will_do: impl FnMut(&mut Vm) -> bool) -> Result<()> {
        for step in (10..30).map(|power| 1 << power) {
            if self.vm.is_disk_idle()? && will_do(&mut self.vm) {
                return Ok(());
            }
            let last = self.close.as_ref().map_or(u64::MAX, |close| close.instructions);
            self.run_to(last.min(self.position.instructions + step))?;
        }
        Err(Diagnostic::new("the guest's disk is at work at that point, and stays so", "choose another event"))
    }

    pub(crate) fn rig(&self) -> &Rig {
        &self.rig
    }

    /// Its kernel, its base and its disk. It first runs on a little if that is at work.
    pub(crate) fn files(&mut self) -> Result<[&File; 3]> {
        self.run_to_quiet(|_| true)?;
        // A stop in replay leaves the image's tables in QEMU's cache.
        self.vm.ask("qemu-io disk flush")?;
        Ok([&self.rig.kernel, &self.base, &self.rig.disk])
    }

    /// Writes the disk as it stands to `into`, as a raw image.
    pub fn copy_disk(&mut self, into: &File) -> Result<()> {
        let qemu = self.rig.qemu.clone();
        let [_, base, disk] = self.files()?;
        qemu.flatten_image(disk, base, into, "raw")
    }

    /// A connection to QEMU's gdb stub. QEMU saves the guest as it stands, and runs backward by replaying from there.
    /// That hangs from anywhere but the start of a segment, so this must come before any running.
    pub fn gdb_stub(&mut self) -> Result<UnixStream> {
        self.vm.gdb_stub()
    }

    /// Fails if QEMU has crashed, as it may in a debugger's hands.
    pub fn end(mut self) -> Result<()> {
        self.vm.check_for_crash()
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        self.rig.close_cards();
    }
}

fn unfaithful(what: &str, Position { segment, instructions }: Position) -> Diagnostic {
    let cause = format!("its replay {what}, at instruction {instructions} in segment {}", segment + 1);
    let remedy = "the recording may be forged, or QEMU may have failed to log something";
    Diagnostic::new(cause, remedy).of_kind(ErrorKind::Unfaithful)
}

/// QEMU's ways of saying that a log or a state is wrong, or that the guest has strayed, are to abort and to hang.
fn blame_recording(error: Diagnostic, position: Position) -> Diagnostic {
    match error.kind {
        ErrorKind::Subprocess => {
            unfaithful(&format!("broke down ({})", error.to_string().replace('\n', "; ")), position)
        }
        _ => error,
    }
}

/// Takes every frame that the guest sends, since QEMU waits for that, and keeps what the command prints.
fn listen(rig: &Rig) -> io::Result<(Printed, JoinHandle<()>)> {
    let (printed, network, link) = (Printed::default(), rig.network.try_clone()?, rig.link.try_clone()?);
    let kept = printed.clone();
    let keep = move |frame: &[u8]| {
        if let Some(Message::Command(MAIN_COMMAND, News::Printed(stream, bytes))) = Message::parse(frame) {
            kept.lock().push((stream, bytes));
        }
    };
    thread::Builder::new().name("eth0".into()).spawn(move || each_frame(&network, |_| ()))?;
    thread::Builder::new()
        .name("link".into())
        .spawn(move || each_frame(&link, keep))
        .map(|listener| (printed, listener))
}
