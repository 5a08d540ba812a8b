//! One QEMU process.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use cordon_base::{Context, Diagnostic, OrLog, Result};
use cordon_confine::{Jail, Jailed};
use cordon_reset::vmclock::Vmclock;
use rustix::io::retry_on_intr;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::{Value, json};
use zerocopy::{FromZeros, IntoBytes};

use super::hardware::{DISK_QUEUE, Engine, Hardware, Journal, Purpose, image};
use super::image::SMALL_IMAGE;
use super::qmp::Qmp;
use super::rig::Rig;
use super::{Qemu, inherited};
use crate::error;
use crate::error::last_lines;
use crate::sparse::{Tail, memfd};

/// The block node whose snapshot holds the devices' state, and that snapshot.
const DEVICES: &str = "devices";
const SNAPSHOT: &str = "cordon";
/// At most this often, saving a state reads the host's clock.
const READINGS_OF_A_SAVE: usize = 16;
/// How long loading or saving the devices may take.
const JOB_TIMEOUT: Duration = Duration::from_secs(60);

/// A running QEMU. Dropping it kills the process.
pub struct Vm {
    process: Jailed,
    qmp: Qmp,
    stderr: Tail,
    pub console: Tail,
    qemu: Qemu,
    /// The rig's image, under the descriptor that QEMU knows it by. QEMU has it open only to load and to save.
    devices: File,
}

impl Vm {
    /// Returns with the guest stopped. If it is to resume, the rig's saved state has been loaded.
    pub fn start(rig: &Rig, purpose: Purpose<&File>, journal: Journal<&File>, generation: [u8; 16]) -> Result<Self> {
        let (monitor, far) = UnixStream::pair().cannot("make a socket")?;
        let (stderr, console) = (Tail::new("complaints")?, Tail::new("console")?);
        let devices = rig.devices.try_clone().cannot("start QEMU")?;
        let scratch = matches!(journal, Journal::Replay(_)).then(|| memfd("scratch")).transpose()?;
        if let Some(scratch) = &scratch {
            rig.qemu.create_image(scratch, SMALL_IMAGE)?;
        }
        let mut files = vec![&devices];
        let mut pass = |file| {
            files.push(file);
            inherited(file)
        };
        let hardware = Hardware {
            engine: rig.engine,
            memory: rig.ram.metadata().cannot("examine the machine's RAM")?.len(),
            generation,
            purpose: match purpose {
                Purpose::Boot { initramfs } => Purpose::Boot { initramfs: pass(initramfs) },
                Purpose::Resume { base } => Purpose::Resume { base: pass(base) },
            },
            journal: match journal {
                Journal::Discard => Journal::Discard,
                Journal::Record(log) => Journal::Record(pass(log)),
                Journal::Replay(log) => Journal::Replay(pass(log)),
            },
            kernel: pass(&rig.kernel),
            ram: pass(&rig.ram),
            scratch: scratch.as_ref().map(&mut pass),
            disk: pass(&rig.disk),
            console: pass(&console.file),
            monitor: far.as_raw_fd(),
            cards: rig.cards.each_ref().map(AsRawFd::as_raw_fd),
        };
        let mut command = rig.qemu.command(&rig.qemu.program);
        command
            .args(rig.qemu.firmware().iter().flat_map(|directory| [Path::new("-L"), directory]))
            .args(hardware.arguments());
        let sockets = vec![far.as_fd(), rig.cards[0].as_fd(), rig.cards[1].as_fd()];
        let kvm = Vec::from_iter((rig.engine == Engine::Kvm).then_some(Path::new("/dev/kvm")));
        let process =
            rig.qemu.spawn(command, Jail { files, sockets, devices: kvm, ..Jail::default() }, &stderr.file)?;
        drop(far);

        let mut vm = Self {
            process,
            qmp: Qmp::new(monitor).cannot("talk to QEMU")?,
            stderr,
            console,
            qemu: rig.qemu.clone(),
            devices,
        };
        vm.call("qmp_capabilities", json!({}))?;
        // RAM is a file already, so it is left out of what QEMU saves.
        vm.set_saves_ram(false)?;
        // The guest would see a frame take longer to leave when the socket is full, and QEMU would not log that.
        rig.cards.iter().try_for_each(|card| rustix::io::ioctl_fionbio(card, false)).cannot("set up a socket")?;
        if matches!(purpose, Purpose::Resume { .. }) {
            vm.on_devices("snapshot-load")?;
        }
        if matches!(journal, Journal::Replay(_)) {
            (0..READINGS_OF_A_SAVE).try_for_each(|_| vm.read_host_clock())?;
        }
        Ok(vm)
    }

    pub fn call(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let answer = self.qmp.send(command, arguments).and_then(|()| self.qmp.answer());
        self.understand(answer)
    }

    fn understand(&mut self, answer: io::Result<Result<Value, String>>) -> Result<Value> {
        answer
            .map_err(|error| self.failure(&error))?
            .map_err(|refusal| error::qemu_failed(last_lines(refusal.as_bytes(), 1)))
    }

    fn failure(&mut self, error: &io::Error) -> Diagnostic {
        if error.kind() == io::ErrorKind::WouldBlock {
            return error::qemu_failed("it has stopped answering");
        }
        // Its socket is closed, so this changes nothing unless it is misbehaving.
        let status = self.process.child.kill().and_then(|()| self.process.child.wait());
        let said = Some(last_lines(&self.stderr.take(), 3)).filter(|said| !said.is_empty());
        error::qemu_failed(
            said.unwrap_or_else(|| status.map_or(error.to_string(), |status| format!("it ended with {status}"))),
        )
    }

    /// A recording logs this reading. A replay takes its next event if that is such a reading, as there are at both ends of
    /// a segment. The timer of the guest's real-time clock reads it too, but stops for good once it has seen a midnight.
    pub fn read_host_clock(&mut self) -> Result<()> {
        self.call("qom-get", json!({"path": "/machine", "property": "rtc-time"})).map(drop)
    }

    fn on_devices(&mut self, command: &str) -> Result<()> {
        self.call("blockdev-add", image(DEVICES, &inherited(&self.devices), None))?;
        let done = self.job(command);
        done.and(self.call("blockdev-del", json!({"node-name": DEVICES})).map(drop))
    }

    fn job(&mut self, command: &str) -> Result<()> {
        self.call(command, json!({"job-id": "job", "tag": SNAPSHOT, "vmstate": DEVICES, "devices": [DEVICES]}))?;
        let deadline = Instant::now() + JOB_TIMEOUT;
        while Instant::now() < deadline {
            let job = self.call("query-jobs", json!({}))?;
            if job[0]["status"] == "concluded" {
                self.call("job-dismiss", json!({"id": "job"}))?;
                return job[0]["error"]
                    .as_str()
                    .map_or(Ok(()), |why| Err(error::qemu_failed(last_lines(why.as_bytes(), 1))));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Err(error::qemu_failed(format!("its {command} did not finish")))
    }

    /// Saves the processor and the devices of a guest that is stopped.
    pub fn save_devices(&mut self) -> Result<()> {
        // The old snapshot goes with its image. QEMU 11 aborts if it is told to delete one while it records or replays.
        self.qemu.create_image(&self.devices, SMALL_IMAGE)?;
        self.on_devices("snapshot-save")
    }

    fn set_saves_ram(&mut self, saves: bool) -> Result<()> {
        let capability = json!({"capability": "x-ignore-shared", "state": !saves});
        self.call("migrate-set-capabilities", json!({"capabilities": [capability]})).map(drop)
    }

    pub fn go(&mut self) -> Result<()> {
        self.call("cont", json!({})).map(drop)
    }

    /// Stops the guest, even if the process is frozen. A log that goes on after this would hang its replay.
    pub fn stop(&mut self) -> Result<()> {
        let sent = self.qmp.send("stop", json!({}));
        self.thaw();
        let answer = sent.and_then(|()| self.qmp.answer());
        self.understand(answer).map(drop)
    }

    /// Lets QEMU finish its log and its images.
    pub fn quit(mut self) -> Result<()> {
        self.call("quit", json!({}))?;
        // It closes the socket last.
        while self.qmp.answer().is_ok() {}
        let deadline = Instant::now() + JOB_TIMEOUT;
        while self.process.child.try_wait().cannot("wait for QEMU")?.is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Whether the guest has switched itself off, or a replay has come to the end of its log.
    pub fn has_shut_down(&mut self) -> Result<bool> {
        self.qmp.catch_up().map_err(|error| self.failure(&error))?;
        Ok(self.qmp.has_shut_down)
    }

    /// Sets how long QEMU may take to answer.
    pub fn set_timeout(&mut self, timeout: Duration) -> Result<()> {
        set_socket_timeout(&self.qmp, Timeout::Recv, Some(timeout)).cannot("set up a socket")
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.process.child.try_wait(), Ok(None))
    }

    pub fn check_for_crash(&mut self) -> Result<()> {
        let answer = self.is_running();
        let has_quit = matches!(self.process.child.try_wait(), Ok(Some(status)) if status.success());
        if has_quit { Ok(()) } else { answer.map(drop) }
    }

    pub fn is_running(&mut self) -> Result<bool> {
        Ok(self.call("query-status", json!({}))?["running"] == true)
    }

    /// Returns how many instructions a counted guest has executed since it booted.
    pub fn instructions(&mut self) -> Result<u64> {
        let count = self.call("query-replay", json!({}))?["icount"].as_u64();
        count.ok_or_else(|| error::qemu_failed("it does not say how many instructions the guest has executed"))
    }

    /// A counted machine cannot wait for its disk, so it cannot be saved with a request under way.
    pub fn is_disk_idle(&mut self) -> Result<bool> {
        Ok(self.call("x-query-virtio-queue-status", json!({"path": DISK_QUEUE, "queue": 0}))?["inuse"] == 0)
    }

    /// Runs a command of the human monitor's.
    pub fn ask(&mut self, line: &str) -> Result<String> {
        Ok(self.call("human-monitor-command", json!({"command-line": line}))?.as_str().unwrap_or_default().into())
    }

    /// Connects to QEMU's gdb stub, which at that saves the whole of a guest that is being replayed.
    pub fn gdb_stub(&mut self) -> Result<UnixStream> {
        self.set_saves_ram(true)?;
        let (near, far) = UnixStream::pair().cannot("make a socket")?;
        cordon_sys::scm_rights::send(&self.qmp, b" ", &[far.as_fd()]).cannot("talk to QEMU")?;
        self.call("getfd", json!({"fdname": "gdb"}))?;
        let socket = json!({"addr": {"type": "fd", "data": {"str": "gdb"}}, "server": false});
        self.call("chardev-add", json!({"id": "gdb", "backend": {"type": "socket", "data": socket}}))?;
        self.ask("gdbserver chardev:gdb").map(|_| near)
    }

    /// Shows programs a generation, in a page that is laid out as the kernel's vmclock.
    pub fn write_generation(&self, generation: u64) -> Result<()> {
        // QEMU cannot leave a file of ours out of the saved state, so the page is one of its own.
        let is_page =
            |path: &_| fs::read_link(path).is_ok_and(|it| it.to_string_lossy().starts_with("/memfd:memory-backend"));
        let write = || {
            let mut open = fs::read_dir(format!("/proc/{}/fd", self.pid().as_raw_pid()))?.flatten().map(|it| it.path());
            let page =
                File::options().read(true).write(true).open(open.find(is_page).ok_or(io::ErrorKind::NotFound)?)?;
            let mut old = Vmclock::new_zeroed();
            page.read_exact_at(old.as_mut_bytes(), 0)?;
            // The guest is stopped, so it never sees the odd count of an update in progress.
            page.write_all_at(Vmclock::with_generation((old.sequence | 1).wrapping_add(1), generation).as_bytes(), 0)
        };
        write().cannot("write the generation page")
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.process.child)
    }

    /// Stops every thread. Unlike [`Self::stop`], this leaves no mark in the log.
    pub fn freeze(&mut self) {
        // A process that has ended is as still as can be, and its pid may be another's.
        if !self.has_ended() && kill_process(self.pid(), Signal::STOP).or_log("stop QEMU").is_some() {
            let news = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            retry_on_intr(|| waitid(WaitId::Pid(self.pid()), news)).or_log("wait for QEMU to stop");
        }
    }

    pub fn thaw(&mut self) {
        if !self.has_ended() {
            kill_process(self.pid(), Signal::CONT).or_log("continue QEMU");
        }
    }
}
