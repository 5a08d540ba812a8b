//! How a supervisor answers its clients.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use cordon_base::status::OWN_ERROR;
use cordon_base::{Context, Diagnostic, Result, escape};

use super::log::Log;
use super::peer::{Peer, Role, Run};
use super::protocol::{Ending, Job, Removal, Reply, Request, VERSION};
use super::serve::{Phase, Supervisor};
use crate::{Stdio, error};

impl Supervisor {
    pub fn hear_caller(&mut self, index: usize) {
        let Some(caller) = &self.peers[index].caller else { return };
        let (request, descriptors) = match caller.try_receive().cannot("read a request to the box's supervisor") {
            Ok(Some(received)) => received,
            Ok(None) => return self.lose_caller(index, "the client has hung up"),
            Err(error) => {
                tracing::warn!("{error}");
                return self.lose_caller(index, &error.to_string());
            }
        };
        let name = request.name();
        tracing::debug!(client = index, "asked to {name}");
        match self.obey(index, request, descriptors).inspect_err(|error| tracing::warn!("cannot {name}: {error}")) {
            Ok(None) => {}
            Ok(Some(reply)) => self.peers[index].tell(&reply),
            Err(error) if matches!(self.peers[index].role, Role::Joined) => {
                self.peers[index].role =
                    Role::Ended(Ending { status: OWN_ERROR, notes: vec![error.to_string()], ..Ending::default() });
            }
            Err(error) => self.peers[index].tell(&Reply::Failed(error.to_string())),
        }
    }

    fn obey(&mut self, index: usize, request: Request, descriptors: Vec<OwnedFd>) -> Result<Option<Reply>> {
        let mut notes = Vec::new();
        match request {
            Request::Hello => return Ok(Some(Reply::Hello { version: VERSION })),
            Request::Join if self.listener.is_none() => {
                // To the client this is a box that has stopped, which it will start again.
                self.peers[index].caller = None;
            }
            Request::Join => {
                self.check_joinable()?;
                self.peers[index].role = Role::Joined;
            }
            Request::OpenTerminal => {
                let opened = self.live.open_terminal();
                self.hand_over(index, opened);
                return Ok(None);
            }
            Request::OpenFile(path) => {
                self.hand_over(index, self.live.open_file(&path));
                return Ok(None);
            }
            Request::Run(job, wiring) => {
                let stdio = Stdio::from_parts(wiring, descriptors)
                    .ok_or(io::ErrorKind::InvalidInput)
                    .cannot("take the command's streams")?;
                return self.launch(index, job, stdio, false).map(|()| None);
            }
            Request::Serve(Some(job)) => {
                let stdio = self.open_log()?;
                return self.launch(index, job, stdio, true).map(|()| None);
            }
            Request::Serve(None) => {
                self.is_kept = true;
                self.peers[index].dismiss(&Reply::Done(Vec::new()));
            }
            Request::Signal { number, to_group } => {
                self.peers[index].run().inspect(|run| run.signal(number, to_group));
                return Ok(None);
            }
            Request::Stop { grace } => {
                self.peers[index].role = Role::AwaitingStop;
                self.dismiss(grace);
                return Ok(None);
            }
            Request::Suspend => notes.extend(self.suspend()?),
            Request::Resume if matches!(self.phase, Phase::Halted) => return Err(self.halted("resume")),
            Request::Resume => self.resume()?,
            Request::Snapshot { tag } => self.snapshot(&tag)?,
        }
        Ok(Some(Reply::Done(notes)))
    }

    fn snapshot(&mut self, tag: &str) -> Result<()> {
        let name = self.locked.name();
        let service = self.peers.iter().find_map(|peer| peer.run()?.service.as_deref());
        match (&self.phase, &mut self.live.guest) {
            (Phase::Running, Some(guest)) => guest.snapshot(tag, service.map(Job::without_credentials).as_ref()),
            (Phase::Halted, _) => Err(self.halted("take a snapshot of")),
            (Phase::Suspended(_), _) => Err(Diagnostic::new(
                format_args!("cannot take a snapshot of \"{name}\" while it is suspended"),
                format_args!("wake it with `cordon resume {name}`"),
            )),
            _ => Err(error::not_running(name)),
        }
    }

    fn hand_over(&self, index: usize, opened: Result<Vec<OwnedFd>>) {
        let (reply, opened) = match opened {
            Ok(opened) => (Reply::Done(Vec::new()), opened),
            Err(error) => (Reply::Failed(error.to_string()), Vec::new()),
        };
        let descriptors = Vec::from_iter(opened.iter().map(AsFd::as_fd));
        let _ = self.peers[index].caller.as_ref().map(|caller| caller.send_with(&reply, &descriptors));
    }

    fn check_joinable(&self) -> Result<()> {
        let name = self.locked.name();
        let (state, remedy) = match (&self.phase, self.live.watched()) {
            (Phase::Halted, _) => return Err(self.halted("join")),
            (_, Some(doing)) => {
                (format!("being {doing}"), format!("wait for that run, or end it with `cordon stop {name}`"))
            }
            (Phase::Suspended(_), _) => ("suspended".into(), format!("wake it with `cordon resume {name}`")),
            (Phase::Stopping(_) | Phase::Killed, _) => ("stopping".into(), "try again".to_owned()),
            (Phase::Running, None) => return Ok(()),
        };
        Err(Diagnostic::new(format_args!("cannot join box \"{name}\" while it is {state}"), remedy))
    }

    fn halted(&self, verb: &str) -> Diagnostic {
        let name = self.locked.name();
        Diagnostic::new(
            format_args!("cannot {verb} box \"{name}\": it was frozen by an alarm"),
            format_args!("see `cordon report {name}`, and end it with `cordon stop {name}`"),
        )
    }

    pub fn open_log(&mut self) -> Result<Stdio> {
        let name = self.locked.name();
        if self.peers.iter().filter_map(Peer::run).any(|run| run.service.is_some()) {
            let remedy = format_args!("stop it with `cordon stop {name}`, or run this command without --detach");
            return Err(Diagnostic::new(format_args!("box \"{name}\" already has a service"), remedy));
        }
        let log = match self.log.take() {
            Some(log) => log,
            None => Log::open(&self.locked)?,
        };
        self.log.insert(log).stdio().cannot("connect the service to its log")
    }

    fn launch(&mut self, index: usize, job: Job, stdio: Stdio, is_service: bool) -> Result<()> {
        if !self.peers[index].is_founder || !matches!(self.phase, Phase::Running) {
            self.check_joinable()?;
        }
        if job.removal == Removal::Always && self.removal != Removal::Always {
            let name = self.locked.name();
            let cause = format_args!("box \"{name}\" is in use by another command, whose work --rm would discard");
            return Err(Diagnostic::new(cause, "leave out --rm, or choose another name"));
        }
        self.start(index, job, stdio, is_service)
    }

    pub fn start(&mut self, index: usize, job: Job, stdio: Stdio, is_service: bool) -> Result<()> {
        let (has_terminal, service) = (stdio.terminal.is_some(), is_service.then(|| job.clone()));
        self.service = service.clone().or(self.service.take());
        let program = job.launch.argv.first().map_or_else(String::new, |name| escape(name).to_string());
        tracing::info!(%program, is_service, has_terminal, "starting a command");
        let leader = self.live.launch(job.launch, stdio, is_service)?;
        self.peers[index].role = Role::Running(Run { leader, has_terminal, service: service.map(Box::new) });
        Ok(())
    }
}
