//! The supervisor's loop, with real clients and a workload that only notes what it is asked.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::Duration;

use cordon_base::status::ALARM;
use cordon_base::{Diagnostic, Result};
use cordon_store::{BoxOptions, Home, LockedBox, State, StoredBox};
use cordon_sys::command::CommandSpec;
use cordon_sys::signals::Signals;

use crate::command::{CommandChannel, CommandReporter, Report};
use crate::server::{Clients, Server};
use crate::*;

/// Its commands start at once, and end only when it is killed.
struct Stubborn {
    asked: Vec<&'static str>,
    commands: Vec<CommandReporter>,
    exit: (PipeReader, Option<PipeWriter>),
    can_resume: bool,
}

impl Workload for Stubborn {
    fn spawn(&mut self, _: CommandSpec, _: Stdio, _: bool) -> Result<CommandChannel> {
        let (channel, far) = CommandChannel::pair()?;
        let reporter = CommandReporter::new(far);
        reporter.send(&Report::Started)?;
        reporter.send(&Report::TookTerminal)?;
        self.commands.push(reporter);
        Ok(channel)
    }

    fn open_terminal(&mut self) -> Result<OpenedTerminal> {
        Err(Diagnostic::from_message("no terminal"))
    }

    fn open_file(&self, path: &Path) -> Result<File> {
        Ok(File::open(path)?)
    }

    fn monitoring(&self) -> Option<&'static str> {
        None
    }

    fn suspend(&mut self, _: &LockedBox) -> Result<String> {
        self.asked.push("suspend");
        Ok("asleep".into())
    }

    fn resume(&mut self) -> Result<()> {
        self.asked.push("resume");
        if self.can_resume { Ok(()) } else { Err(Diagnostic::from_message("stuck")) }
    }

    fn allow(&mut self, _: &[String]) -> Result<()> {
        Err(Diagnostic::from_message("no network"))
    }

    fn terminate(&mut self, _: Duration) {
        self.asked.push("terminate");
    }

    fn abandon(&mut self) {
        self.asked.push("abandon");
    }

    fn kill(&mut self) {
        if self.exit.1.take().is_some() {
            self.asked.push("kill");
        }
        self.commands.clear();
    }

    fn exit_event(&self) -> BorrowedFd<'_> {
        self.exit.0.as_fd()
    }

    fn finish(self: Box<Self>, _: &LockedBox, _: Removal) -> Stopped {
        Stopped::default()
    }
}

fn job() -> Job {
    Job { command: CommandSpec::default(), removal: Removal::Never }
}

/// Serves a box that has a service while `act` runs, then stops it. Returns what the workload was asked.
fn serve(can_resume: bool, act: impl FnOnce(&StoredBox, &Notices) + Send) -> Vec<&'static str> {
    let scratch = tempfile::tempdir().unwrap();
    let home = Home::open(Some(scratch.path())).unwrap();
    let mut locked = LockedBox::create(&home, &"b".parse().unwrap(), BoxOptions::default()).unwrap();
    let (reader, writer) = io::pipe().unwrap();
    let mut workload = Stubborn { asked: Vec::new(), commands: Vec::new(), exit: (reader, Some(writer)), can_resume };
    let (notices, listener) = (Notices::new().unwrap(), locked.listen().unwrap());
    let service = Service { job: job(), terminal: None, definition: "defined".into() };
    let mut clients = Clients { peers: Vec::new(), removal: Removal::Never, service: Some(service), log: None };

    let stored = StoredBox::clone(&locked);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let acted = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| act(&stored, &notices)));
            // The answer is the process's to give, so here the connection just closes.
            Client::connect(&stored).unwrap().stop(Duration::from_millis(10)).unwrap_err();
            acted.unwrap();
        });
        let mut server = Server::new(&mut locked, &mut clients, &mut workload, notices.clone(), listener);
        server.restart_service();
        assert!(!server.serve(&Signals::catch(&[]).unwrap()).unwrap(), "the box was dismissed");
        clients.peers.clear();
    });
    assert_eq!(locked.read::<String>(SERVICE_FILE).unwrap().unwrap(), "defined");
    workload.asked
}

#[test]
fn a_workload_that_ignores_a_stop_is_killed() {
    assert_eq!(serve(true, |_, _| ()), ["terminate", "kill"]);
}

#[test]
fn a_suspended_box_cannot_be_joined_and_is_resumed_before_it_is_asked_to_end() {
    let suspend = |stored: &StoredBox, _: &Notices| {
        assert_eq!(Client::connect(stored).unwrap().suspend().unwrap(), ["asleep"]);
        assert!(Client::connect(stored).unwrap().suspend().unwrap().is_empty());
        assert_eq!(stored.state(), State::Suspended);
        assert!(Client::join(stored).err().unwrap().cause.contains("suspended"));
    };
    assert_eq!(serve(true, suspend), ["suspend", "resume", "terminate", "kill"]);
    assert_eq!(serve(false, suspend), ["suspend", "resume", "kill"]);
}

#[test]
fn an_alarm_that_freezes_the_box_lets_its_client_go_and_nothing_resumes_it() {
    let asked = serve(true, |stored, notices| {
        let client = Client::join(stored).unwrap();
        let streams = [(); 3].map(|()| File::open("/dev/null").unwrap().into());
        client.run(job(), Stdio::plain(streams)).unwrap();
        assert!(matches!(client.next_event().unwrap(), Event::TookTerminal));
        notices.frozen(vec!["an alarm".into()]);
        let Event::Ended(ending) = client.next_event().unwrap() else { panic!("the command has not ended") };
        assert_eq!((ending.status, ending.box_stopped, ending.notes), (ALARM, false, vec!["an alarm".into()]));
        assert!(Client::connect(stored).unwrap().resume().unwrap_err().cause.contains("frozen"));
    });
    assert_eq!(asked, ["kill"]);
}

#[test]
fn a_second_service_and_a_run_that_would_remove_the_box_are_refused() {
    serve(true, |stored, _| {
        let second = Service { job: job(), terminal: None, definition: "other".into() };
        let refused = Client::join(stored).unwrap().serve(Some(second)).unwrap().unwrap();
        assert!(refused.notes[0].contains("already has a service"), "{refused:?}");

        let client = Client::join(stored).unwrap();
        let streams = [(); 3].map(|()| File::open("/dev/null").unwrap().into());
        let removing = Job { removal: Removal::Always, ..job() };
        client.run(removing, Stdio::plain(streams)).unwrap();
        assert!(matches!(client.next_event().unwrap(), Event::Ended(ending) if ending.notes[0].contains("--rm")));
    });
}
