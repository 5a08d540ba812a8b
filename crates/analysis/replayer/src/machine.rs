//! The replayer for a recording of a machine.

use std::io::Write;
use std::path::Path;

use cordon_alarm::Alarm;
use cordon_base::{Context, Diagnostic, ErrorKind, Result};
use cordon_inspect::{Captured, Files, History, Investigation, RunData, machine};
use cordon_log::schema::machine::Origin;
use cordon_machine::{Machine, Replay, Script, Stream};
use cordon_replay::{ReplayHooks, Replayed};
use cordon_store::{BoxName, BoxOptions, Home, LockedBox};

use crate::alarms;
use crate::guest_target::GuestTarget;
use crate::replayer::{DebugTarget, Opened, Replayer, RestoredBox};

/// A machine that is rolled back goes on in the same recording, which can so have many alarms.
const MOST_ALARMS: usize = 1024;

pub struct MachineReplayer(pub Opened);

impl MachineReplayer {
    fn script(&self) -> Result<Script> {
        Script::read(&self.0.recording).cannot(format_args!("read {}", self.0.name))
    }

    fn refuse_pid(&self, pid: Option<u32>) -> Result<()> {
        pid.map_or(Ok(()), |_| self.require_processes("--pid"))
    }
}

impl Replayer for MachineReplayer {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn investigation(&self) -> Investigation<'_> {
        self.0.investigation()
    }

    fn require_processes(&self, what: &str) -> Result<()> {
        let remedy = "a machine is recorded from beneath its kernel, where there are no processes; see `cordon debug`";
        Err(Diagnostic::new(format_args!("{what} needs the recording of a box, and this is of a machine"), remedy))
    }

    fn replay(&self, pid: Option<u32>, hooks: &mut dyn ReplayHooks) -> Result<Replayed> {
        self.refuse_pid(pid)?;
        let (name, qemu, limits) = (&self.0.name, machine::find_qemu()?, machine::limits(self.investigation()));
        let script = self.script()?;
        let mut show = |stream, bytes: &[u8]| hooks.on_output(if stream == Stream::Error { 2 } else { 1 }, bytes);
        for index in 0..script.segments.len() {
            let replayed = Replay::open(&qemu, &script, index, limits).and_then(|replay| replay.finish(&mut show));
            replayed.cannot(format_args!("replay {name}"))?;
        }
        if let Some(segment) = script.segments.iter().find(|segment| segment.open.origin() == Origin::Gap) {
            let cause = format!("{name} replays, but the guest ran unrecorded just before event {}", segment.event);
            let gap = Diagnostic::new(cause, "it would not hold still while it was saved");
            return Err(gap.of_kind(ErrorKind::Unfaithful));
        }
        Ok(Replayed { events: script.events, skipped: 0, seal: script.seal, head: script.head })
    }

    fn debug(&self, pid: Option<u32>, at: Option<u64>) -> Result<Box<dyn DebugTarget>> {
        self.refuse_pid(pid)?;
        Ok(Box::new(GuestTarget::open(self.investigation(), at)?))
    }

    fn history(&self) -> Result<History> {
        machine::history(self.investigation())
    }

    fn files(&self, at: Option<u64>) -> Result<Files> {
        machine::files(self.investigation(), at)
    }

    fn write_pcap(&self, out: &mut dyn Write, path: &Path, _scratch: &Path) -> Result<Captured> {
        machine::write_pcap(self.investigation(), out, path)
    }

    fn run_data(&self) -> Result<RunData> {
        machine::run_data(self.investigation())
    }

    fn alarms(&self) -> Result<Vec<Alarm>> {
        alarms::logged(&self.0, MOST_ALARMS)
    }

    fn find_culprit(&self, alarm: &mut Alarm, directory: &Path) -> Result<()> {
        let (qemu, script) = (machine::find_qemu()?, self.script()?);
        Ok(cordon_guest_guard::culprit::find(alarm, &qemu, &script, machine::limits(self.investigation()), directory)?)
    }

    /// A guest keeps what it was recorded with, so `options` do not apply.
    fn restore_box(&self, home: &Home, at: u64, _options: BoxOptions) -> Result<RestoredBox> {
        let script = self.script()?;
        let position = script.position_of(at)?;
        let mut replay = machine::open_segment(self.investigation(), &script, position)?;
        machine::advance(self.investigation(), &mut replay, position)?;
        let (name, snapshot) = (BoxName::fresh(), BoxName::fresh());
        let options = BoxOptions { machine: true, ..BoxOptions::default() };
        LockedBox::create_filled(home, &name, options, |directory| {
            Machine::of(directory).create_from(&mut replay, &snapshot)
        })?;
        Ok(RestoredBox::Snapshot { name, snapshot })
    }
}
