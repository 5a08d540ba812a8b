//! The supervisor's loop, from one boot of its box until that is ending.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_base::status::{ALARM, OWN_ERROR};
use cordon_base::{Context, Diagnostic, OrLog, Result, escape};
use cordon_store::{LockedBox, error};
use cordon_sys::channel::readable;
use cordon_sys::signals::Signals;

use crate::command::{KILLED, Report};
use crate::console::Console;
use crate::notice::{Notice, Notices};
use crate::peer::{Connection, Peer, Role, Run};
use crate::phase::{Phase, Step};
use crate::protocol::{Ending, Job, Removal, Reply, Request, SERVICE_FILE, Service, VERSION};
use crate::service_log::ServiceLog;
use crate::{Stdio, Workload};

/// Tells each command the name of its box.
const BOX_VARIABLE: &str = "CORDON_BOX";

/// How long what a command left running has to end, once asked.
const LEFTOVER_GRACE: Duration = Duration::from_secs(2);
/// How long everything has when the supervisor itself is asked to end, as at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);
/// How long clients wait in the listener's queue when one cannot be taken, as for want of a descriptor.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// What outlasts a restart of the box.
pub struct Clients {
    pub peers: Vec<Peer>,
    /// As the client that started the box asked.
    pub removal: Removal,
    /// The service that was last started, and its log.
    pub service: Option<Service>,
    pub log: Option<ServiceLog>,
}

impl Clients {
    pub fn log<'a>(&self, notes: impl IntoIterator<Item = &'a String>) {
        if let Some(log) = &self.log {
            notes.into_iter().for_each(|note| log.note(note));
        }
    }

    fn runs(&self) -> impl Iterator<Item = &Run> {
        self.peers.iter().filter_map(Peer::run)
    }
}

pub struct Server<'a> {
    locked: &'a mut LockedBox,
    clients: &'a mut Clients,
    workload: &'a mut dyn Workload,
    notices: Notices,
    /// The terminal of the service that was last started, if it has one.
    console: Option<Arc<Console>>,
    /// Closed once the box begins to stop.
    listener: Option<UnixListener>,
    /// The listener is left alone until then, since it stays ready for as long as accepting fails.
    next_accept: Instant,
    phase: Phase,
    /// The box runs until it is stopped, even with no command.
    is_kept: bool,
    /// Someone has asked for the box to stop, or the client that started it has gone.
    is_dismissed: bool,
}

#[derive(Clone, Copy)]
enum Source {
    WorkloadExit,
    Signals,
    Notices,
    Listener,
    Client(usize),
    Command(usize),
}

impl<'a> Server<'a> {
    pub fn new(
        locked: &'a mut LockedBox,
        clients: &'a mut Clients,
        workload: &'a mut dyn Workload,
        notices: Notices,
        listener: UnixListener,
    ) -> Self {
        Self {
            locked,
            clients,
            workload,
            notices,
            console: None,
            listener: Some(listener),
            next_accept: Instant::now(),
            phase: Phase::Running,
            is_kept: false,
            is_dismissed: false,
        }
    }

    /// Starts the service again, if there was one, after a restart. If that fails the box stops.
    pub fn restart_service(&mut self) {
        let Some(service) = self.clients.service.clone() else { return };
        let index = self.clients.peers.len();
        self.clients.peers.push(Peer { client: None, role: Role::Joined, is_starter: false });
        let started =
            self.service_stdio(&service).and_then(|stdio| self.spawn(index, service.job.clone(), stdio, Some(service)));
        if let Err(error) = started {
            self.clients.log([&error.to_string()]);
            self.dismiss(Duration::ZERO);
        }
    }

    /// Returns when the workload is ending and every command has ended. Says whether anyone still wants the box to run.
    pub fn serve(mut self, signals: &Signals) -> io::Result<bool> {
        let mut is_alive = true;
        while is_alive || self.clients.runs().next().is_some() {
            for source in self.wait(signals, is_alive)? {
                match source {
                    Source::WorkloadExit => {
                        is_alive = false;
                        self.kill();
                    }
                    Source::Signals if signals.take().is_some() => self.dismiss(SHUTDOWN_GRACE),
                    Source::Signals => {}
                    Source::Notices => self.read_notices(),
                    Source::Listener => self.accept(),
                    Source::Client(index) => self.read_request(index),
                    Source::Command(index) => self.read_report(index),
                }
            }
            let is_overdue = self.phase.tick(Instant::now(), || self.workload.is_saving_state()) == Step::Kill;
            if is_overdue || is_alive && self.workload.is_over_quota() {
                self.kill();
            }
            self.release_peers();
        }
        Ok(!self.is_dismissed)
    }

    fn wait(&self, signals: &Signals, is_alive: bool) -> io::Result<Vec<Source>> {
        let mut sources = vec![(Source::Signals, signals.as_fd()), (Source::Notices, self.notices.as_fd())];
        let pause = Some(self.next_accept).filter(|until| *until > Instant::now());
        let listener = self.listener.as_ref().filter(|_| pause.is_none());
        sources.extend(listener.map(|listener| (Source::Listener, listener.as_fd())));
        for (index, peer) in self.clients.peers.iter().enumerate() {
            sources.extend(peer.run().map(|run| (Source::Command(index), run.channel.as_fd())));
            sources.extend(peer.client.as_ref().map(|client| (Source::Client(index), client.as_fd())));
        }
        sources.extend(is_alive.then(|| (Source::WorkloadExit, self.workload.exit_event())));
        let wake = self.phase.next_wake(self.workload.next_quota_check()).into_iter().chain(pause).min();
        let (sources, descriptors): (Vec<_>, Vec<_>) = sources.into_iter().unzip();
        let ready = readable(&descriptors, wake.map(|wake| wake.saturating_duration_since(Instant::now())))?;
        Ok(sources.into_iter().zip(ready).filter_map(|(source, ready)| ready.then_some(source)).collect())
    }

    fn accept(&mut self) {
        let Some(listener) = &self.listener else { return };
        match listener.accept().and_then(|(socket, _)| Connection::new(socket).with_timeout()) {
            Ok(client) => self.clients.peers.push(Peer { client: Some(client), role: Role::Idle, is_starter: false }),
            Err(error) => {
                tracing::warn!("cannot accept a client: {error}");
                self.next_accept = Instant::now() + ACCEPT_PAUSE;
            }
        }
    }

    fn read_notices(&mut self) {
        for notice in self.notices.take() {
            match notice {
                Notice::Log(note) => self.clients.log([&note]),
                Notice::Frozen(notes) => self.freeze(notes),
            }
        }
    }

    /// Lets a foreground run return with the alarm, and keeps the box as it stands.
    fn freeze(&mut self, notes: Vec<String>) {
        if self.phase == Phase::Frozen {
            return;
        }
        let is_in_use = self.phase.is_open() && self.clients.runs().next().is_some();
        if !is_in_use || self.locked.set_suspended(true).or_log("mark the box as frozen").is_none() {
            return self.kill();
        }
        tracing::info!("frozen by an alarm");
        self.phase = Phase::Frozen;
        self.is_kept = true;
        self.clients.log(&notes);
        let ending = Reply::Ended(Ending { status: ALARM, notes, is_alarmed: true, ..Ending::default() });
        for peer in self.clients.peers.iter_mut().filter(|peer| matches!(peer.role, Role::Running(_) | Role::Attached))
        {
            peer.dismiss(&ending);
        }
    }

    fn read_report(&mut self, index: usize) {
        let peer = &mut self.clients.peers[index];
        let Some(run) = peer.run() else { return };
        match (run.channel.receive(), &run.service) {
            (Some(Report::Started), Some(service)) => {
                let reply = match self.locked.write(SERVICE_FILE, &service.definition) {
                    Ok(()) => Reply::Done(Vec::new()),
                    Err(error) => Reply::Failed(error.to_string()),
                };
                cordon_sys::process::trim_heap();
                peer.dismiss(&reply);
            }
            (Some(Report::TookTerminal), _) => peer.tell(&Reply::TookTerminal),
            // No shell stands behind a service's terminal, to continue it after a Ctrl-Z.
            (Some(Report::Paused(libc::SIGTSTP)), Some(_)) if run.has_terminal => run.signal(libc::SIGCONT, true),
            (Some(Report::Paused(signal)), _) if self.phase == Phase::Running => peer.tell(&Reply::Paused(signal)),
            (Some(Report::Started | Report::Paused(_)), _) => {}
            (Some(Report::Failed(error)), _) => self.end_command(index, error.exit_status(), vec![error.to_string()]),
            (Some(Report::Ended(status)), _) => self.end_command(index, status, Vec::new()),
            (None, _) => self.end_command(index, KILLED, Vec::new()),
        }
    }

    fn end_command(&mut self, index: usize, status: u8, mut notes: Vec<String>) {
        tracing::info!(status, "a command has ended");
        notes.extend(self.workload.explain_exit(status));
        let Clients { peers, log, .. } = &mut *self.clients;
        let was_service = peers[index].run().is_some_and(|run| run.service.is_some());
        if let Some(log) = log.as_mut().filter(|_| was_service) {
            for note in notes.iter().chain([&format!("the service ended with status {status}")]) {
                // The service's last output may still be waiting for an audit. Such a box stops with its service.
                if self.workload.holds_output() { log.defer(note) } else { log.note(note) }
            }
        }
        if peers.iter().any(|peer| matches!(peer.role, Role::AwaitingStop)) {
            notes.push("the box was stopped by `cordon stop`".into());
        }
        for peer in peers.iter_mut().filter(|peer| was_service && matches!(peer.role, Role::Attached)) {
            peer.role = Role::Ended(Ending { status, notes: notes.clone(), ..Ending::default() });
        }
        peers[index].role = Role::Ended(Ending { status, notes, ..Ending::default() });
    }

    /// Stops the box if nobody is using it, and otherwise lets those go whose commands have ended.
    fn release_peers(&mut self) {
        let peers = &mut self.clients.peers;
        peers.retain(|peer| peer.client.is_some() || peer.run().is_some());
        if !self.phase.is_open() {
            return;
        }
        if !self.is_kept && !peers.iter().any(Peer::uses_box) {
            return self.stop(LEFTOVER_GRACE);
        }
        for peer in peers {
            if let Role::Ended(ending) = &mut peer.role {
                let ending = std::mem::take(ending);
                peer.dismiss(&Reply::Ended(ending));
            }
        }
    }

    fn read_request(&mut self, index: usize) {
        let Some(client) = &self.clients.peers[index].client else { return };
        let (request, descriptors) = match client.try_receive().cannot("read a request to the box's supervisor") {
            Ok(Some(received)) => received,
            Ok(None) => return self.lose_client(index, None),
            Err(error) => return self.lose_client(index, Some(error)),
        };
        let name = request.name();
        tracing::debug!(client = index, "asked to {name}");
        let opens = matches!(request, Request::OpenTerminal | Request::OpenFile(_));
        let Err(error) = self.handle(index, request, descriptors) else { return };
        tracing::warn!("cannot {name}: {error}");
        let peer = &mut self.clients.peers[index];
        if matches!(peer.role, Role::Joined) && !opens {
            peer.role = Role::Ended(Ending { status: OWN_ERROR, notes: vec![error.to_string()], ..Ending::default() });
        } else {
            peer.tell(&Reply::Failed(error.to_string()));
        }
    }

    /// Ends the command of a client that has gone, or whose request gave this `error`.
    fn lose_client(&mut self, index: usize, error: Option<Diagnostic>) {
        let peer = &mut self.clients.peers[index];
        let was_starter = peer.is_starter;
        match &error {
            Some(error) => tracing::warn!("{error}"),
            None => peer.client = None,
        }
        peer.dismiss(&Reply::Failed(error.map(|error| error.to_string()).unwrap_or_default()));
        match peer.run() {
            Some(_) if was_starter => {
                tracing::info!("lost the client that started the box");
                self.is_dismissed = true;
                self.workload.abandon();
                self.kill();
            }
            Some(run) => run.signal(libc::SIGKILL, true),
            None => {}
        }
    }

    /// Carries a request out and answers it, unless the answer must wait for a command or for the box to stop.
    fn handle(&mut self, index: usize, request: Request, descriptors: Vec<OwnedFd>) -> Result<()> {
        let mut notes = Vec::new();
        let mut opened = Vec::new();
        match request {
            Request::Hello => {
                self.clients.peers[index].tell(&Reply::Hello { version: VERSION });
                return Ok(());
            }
            // To the client this is a box that has stopped, which it will start again.
            Request::Join if !self.phase.is_open() => self.clients.peers[index].client = None,
            Request::Join => {
                self.check_joinable()?;
                self.clients.peers[index].role = Role::Joined;
            }
            Request::OpenTerminal => opened = self.workload.open_terminal()?.into_descriptors(),
            Request::OpenFile(path) => opened.push(self.workload.open_file(&path)?.into()),
            Request::Attach => opened.push(self.attach(index)?),
            Request::Run(job, wiring) => {
                let stdio = Stdio::from_parts(&wiring, descriptors).ok_or(io::ErrorKind::InvalidInput);
                self.check_job(index, &job)?;
                return self.spawn(index, job, stdio.cannot("take the command's streams")?, None);
            }
            Request::Serve(Some(service)) => {
                let stdio = self.service_stdio(&service)?;
                self.check_job(index, &service.job)?;
                return self.spawn(index, service.job.clone(), stdio, Some(service));
            }
            Request::Serve(None) => {
                self.is_kept = true;
                self.clients.peers[index].dismiss(&Reply::Done(Vec::new()));
            }
            Request::Signal { number, to_group } => {
                if let Some(run) = self.clients.peers[index].run() {
                    run.signal(number, to_group);
                }
                return Ok(());
            }
            Request::Stop { grace } => {
                self.clients.peers[index].role = Role::AwaitingStop;
                self.dismiss(grace);
                return Ok(());
            }
            Request::Suspend => notes.extend(self.suspend()?),
            Request::Resume => self.resume()?,
            Request::Allow(hosts) => {
                self.workload.allow(&hosts)?;
                self.locked.set_options(self.locked.options().allowing(&hosts))?;
            }
            Request::Snapshot { tag } => self.snapshot(&tag)?,
            Request::HoldStill => return self.hold_still(index),
        }
        self.clients.peers[index].tell_with(&Reply::Done(notes), &opened);
        Ok(())
    }

    fn check_joinable(&self) -> Result<()> {
        let name = self.locked.name();
        let (state, remedy) = match (self.phase, self.workload.monitoring()) {
            (Phase::Frozen, _) => return Err(self.frozen("join")),
            (_, Some(doing)) => {
                (format!("being {doing}"), format!("wait for that run, or end it with `cordon stop {name}`"))
            }
            (Phase::Suspended, _) => ("suspended".into(), format!("wake it with `cordon resume {name}`")),
            (Phase::Stopping { .. } | Phase::Killed, _) => ("stopping".into(), "try again".to_owned()),
            (Phase::Running, None) => return Ok(()),
        };
        Err(Diagnostic::new(format_args!("cannot join box \"{name}\" while it is {state}"), remedy))
    }

    fn frozen(&self, verb: &str) -> Diagnostic {
        let name = self.locked.name();
        Diagnostic::new(
            format_args!("cannot {verb} box \"{name}\": it was frozen by an alarm"),
            format_args!("see `cordon report {name}`, and end it with `cordon stop {name}`"),
        )
    }

    fn check_job(&self, index: usize, job: &Job) -> Result<()> {
        if !self.clients.peers[index].is_starter || self.phase != Phase::Running {
            self.check_joinable()?;
        }
        if job.removal == Removal::Always && self.clients.removal != Removal::Always {
            let name = self.locked.name();
            let cause = format_args!("box \"{name}\" is in use by another command, whose work --rm would discard");
            return Err(Diagnostic::new(cause, "leave out --rm, or choose another name"));
        }
        Ok(())
    }

    /// Returns streams that lead to the service's log, perhaps by a terminal. A box has one service at a time.
    fn service_stdio(&mut self, service: &Service) -> Result<Stdio> {
        if self.clients.runs().any(|run| run.service.is_some()) {
            let name = self.locked.name();
            let remedy = format_args!("stop it with `cordon stop {name}`, or run this command without --detach");
            return Err(Diagnostic::new(format_args!("box \"{name}\" already has a service"), remedy));
        }
        let log = match self.clients.log.take() {
            Some(log) => log,
            None => ServiceLog::open(self.locked)?,
        };
        let log = self.clients.log.insert(log);
        self.console = None;
        let Some(size) = service.terminal else { return log.stdio().cannot("connect the service to its log") };
        let opened = self.workload.open_terminal()?;
        let (console, stdio) =
            log.writer().and_then(|log| Console::open(opened, size, log)).cannot("open a terminal")?;
        self.console = Some(console);
        Ok(stdio)
    }

    fn attach(&mut self, index: usize) -> Result<OwnedFd> {
        let name = self.locked.name();
        let Some(console) = self.console.as_ref().filter(|_| self.clients.runs().any(|run| run.service.is_some()))
        else {
            return Err(Diagnostic::new(
                format_args!("box \"{name}\" has no service with a terminal"),
                format_args!("start one with `cordon run --detach --tty`, or see `cordon logs {name} --follow`"),
            ));
        };
        let attachment = console.attach().cannot("attach to the service's terminal")?;
        self.clients.peers[index].role = Role::Attached;
        Ok(attachment)
    }

    fn spawn(&mut self, index: usize, mut job: Job, stdio: Stdio, service: Option<Service>) -> Result<()> {
        job.command.set(BOX_VARIABLE.as_ref(), self.locked.name().as_str().as_ref());
        let (has_terminal, is_service) = (stdio.terminal.is_some(), service.is_some());
        let program = job.command.argv.first().map_or_else(String::new, |name| escape(name).to_string());
        tracing::info!(%program, is_service, has_terminal, "starting a command");
        let channel = self.workload.spawn(job.command, stdio, is_service)?;
        if is_service {
            self.clients.service.clone_from(&service);
        }
        self.clients.peers[index].role = Role::Running(Run { channel, has_terminal, service: service.map(Box::new) });
        Ok(())
    }

    fn snapshot(&mut self, tag: &str) -> Result<()> {
        let name = self.locked.name();
        match self.phase {
            Phase::Running => {
                let service = self.clients.runs().find_map(|run| run.service.as_deref());
                self.workload.snapshot(tag, service.map(|service| &service.definition))
            }
            Phase::Frozen => Err(self.frozen("take a snapshot of")),
            Phase::Suspended => Err(Diagnostic::new(
                format_args!("cannot take a snapshot of \"{name}\" while it is suspended"),
                format_args!("wake it with `cordon resume {name}`"),
            )),
            Phase::Stopping { .. } | Phase::Killed => Err(error::not_running(name)),
        }
    }

    /// Lets a client copy the box's files for a snapshot.
    fn hold_still(&mut self, index: usize) -> Result<()> {
        let name = self.locked.name();
        match self.phase {
            Phase::Frozen => return Err(self.frozen("take a snapshot of")),
            Phase::Stopping { .. } | Phase::Killed => return Err(error::not_running(name)),
            _ if self.clients.removal != Removal::Never => {
                let cause = format_args!("box \"{name}\" may be removed when it stops, and its snapshots with it");
                return Err(Diagnostic::new(cause, "run it with --box NAME, and without --rm"));
            }
            Phase::Running => self.workload.halt(self.locked)?,
            Phase::Suspended => {}
        }
        let peer = &self.clients.peers[index];
        peer.tell(&Reply::Done(Vec::new()));
        let waited = peer.client.as_ref().map(|client| readable(&[client.as_fd()], None)).transpose();
        if self.phase == Phase::Running {
            // Should it not wake, it is at least known to be suspended.
            self.phase = Phase::Suspended;
            self.resume().or_else(|error| self.locked.set_suspended(true).and(Err(error)))?;
        }
        waited.map(drop).cannot("wait for the snapshot")
    }

    /// Returns how it was done, unless there was nothing to do.
    fn suspend(&mut self) -> Result<Option<String>> {
        if self.phase != Phase::Running {
            return Ok(None);
        }
        let how = self.workload.suspend(self.locked)?;
        tracing::info!("the box is {how}");
        self.phase = Phase::Suspended;
        self.locked.set_suspended(true)?;
        Ok(Some(how))
    }

    fn resume(&mut self) -> Result<()> {
        match self.phase {
            Phase::Frozen => return Err(self.frozen("resume")),
            Phase::Suspended => {
                self.workload.resume()?;
                tracing::info!("resumed");
                self.phase = Phase::Running;
            }
            Phase::Running | Phase::Stopping { .. } | Phase::Killed => {}
        }
        self.locked.set_suspended(false)
    }

    /// Stops the box because someone has asked.
    fn dismiss(&mut self, grace: Duration) {
        self.is_dismissed = true;
        self.stop(grace);
    }

    fn stop(&mut self, grace: Duration) {
        self.listener = None;
        if self.phase == Phase::Suspended {
            // If this fails, the box is still suspended, and so is killed.
            self.resume().or_log("resume the box in order to stop it");
        }
        match self.phase.stop(Instant::now() + grace + self.workload.shutdown_time(), self.is_dismissed) {
            Step::Nothing => {}
            Step::Kill => self.kill(),
            Step::Terminate => {
                tracing::info!(?grace, "asking the box's processes to end");
                self.workload.terminate(grace);
                // An interactive shell ignores SIGTERM.
                for run in self.clients.runs().filter(|run| run.has_terminal) {
                    run.signal(libc::SIGHUP, true);
                }
            }
        }
    }

    fn kill(&mut self) {
        tracing::info!("killing what is left of the box");
        self.phase = Phase::Killed;
        self.listener = None;
        self.workload.kill();
    }
}
