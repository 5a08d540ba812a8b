//! The replayer for a recording of processes.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;

use cordon_alarm::Alarm;
use cordon_base::{Diagnostic, OrLog, Result};
use cordon_debug::gdb::{self, Session};
use cordon_inspect::witnesses::{self, Statement};
use cordon_inspect::{Captured, Files, History, Investigation, RunData, extract, process};
use cordon_monitor::Error;
use cordon_replay::{Options, ReplayHooks, Replayed, Scope};
use cordon_store::{BoxName, BoxOptions, Home, LockedBox};

use crate::replayer::{DebugTarget, Opened, Replayer, RestoredBox};
use crate::{alarms, culprit};

pub struct ProcessReplayer(pub Opened);

impl ProcessReplayer {
    fn play(&self, scope: Scope, statement: Option<&Statement>, hooks: &mut dyn ReplayHooks) -> Result<Replayed> {
        let options = Options { limits: self.0.limits, scope, until: None };
        witnesses::replay(&self.0.recording, options, statement, hooks).map_err(|error| {
            let context = match error {
                Error::Output(_) => "cannot write the program's output".into(),
                Error::Diverged(_) => self.0.name.clone(),
                _ => format!("cannot replay {}", self.0.name),
            };
            Diagnostic::from(error).because_of(context)
        })
    }
}

impl Replayer for ProcessReplayer {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn investigation(&self) -> Investigation<'_> {
        self.0.investigation()
    }

    fn require_processes(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn replay(&self, pid: Option<u32>, hooks: &mut dyn ReplayHooks) -> Result<Replayed> {
        self.play(pid.map_or(Scope::All, Scope::Process), None, hooks)
    }

    fn verify(&self, statement: &Statement, hooks: &mut dyn ReplayHooks) -> Result<Replayed> {
        self.play(Scope::All, Some(statement), hooks)
    }

    fn debug(&self, pid: Option<u32>, at: Option<u64>) -> Result<Box<dyn DebugTarget>> {
        let progress = Rc::clone(&self.0.progress);
        let show = move |done: usize, total: usize| progress.show("replaying", done as u64, total as u64);
        Ok(Box::new(Session::open(&self.0.recording, pid, at, self.0.limits, show)?))
    }

    fn history(&self) -> Result<History> {
        process::history(self.investigation())
    }

    fn files(&self, at: Option<u64>) -> Result<Files> {
        process::files(self.investigation(), at)
    }

    fn write_pcap(&self, out: &mut dyn Write, path: &Path, scratch: &Path) -> Result<Captured> {
        process::write_pcap(self.investigation(), out, path, scratch)
    }

    fn run_data(&self) -> Result<RunData> {
        process::run_data(self.investigation())
    }

    fn alarms(&self) -> Result<Vec<Alarm>> {
        // The first alarm ends the recording.
        alarms::logged(&self.0, 1)
    }

    fn find_culprit(&self, alarm: &mut Alarm, directory: &Path) -> Result<()> {
        culprit::add(alarm, &self.0.recording, directory, self.0.limits)
    }

    fn restore_box(&self, home: &Home, at: u64, options: BoxOptions) -> Result<RestoredBox> {
        let name = BoxName::fresh();
        let made = LockedBox::create(home, &name, options)?;
        let fill = || extract::as_changes(&self.files(Some(at))?, self.investigation(), &made.layers()?);
        match fill() {
            Ok(written) => Ok(RestoredBox::Files { name, written }),
            Err(error) => {
                made.remove().or_log("remove a box that could not be filled");
                Err(error)
            }
        }
    }
}

impl DebugTarget for Session {
    fn introduction(&self) -> Vec<String> {
        let slice = self.slice();
        let mut lines = vec![format!("process {}, after event {}", slice.pid, self.event())];
        if let Some(checkpoint) = slice.checkpoint().filter(|_| slice.birth() == slice.first()) {
            let event = checkpoint.number;
            lines.push(format!("history starts at the checkpoint at event {event}; give an earlier --at to see more"));
        }
        if let Some(event) = slice.successor {
            lines.push(format!("history ends where it runs another program, which --at {event} debugs"));
        } else if let Some(last) = slice.entries.last().filter(|_| slice.is_cut) {
            lines.push(format!("history ends at event {}; give a later --at to see more", last.number));
        }
        lines
    }

    fn symbol_file(&self) -> Option<&Path> {
        None
    }

    fn serve(self: Box<Self>, socket: OwnedFd) -> Result<()> {
        Ok(gdb::serve(*self, socket)?)
    }
}
