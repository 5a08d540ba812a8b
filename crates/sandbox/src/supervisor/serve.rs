//! The supervisor's loop: it answers clients, follows their commands, and stops the box when nobody is using it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use cordon_sys::signals::{Signal, SignalSet, Signals};
use rustix::fs::{Mode, OFlags, open};
use rustix::stdio::dup2_stderr;

use super::freeze::Frozen;
use super::live::{Aftermath, Leader, LiveBox};
use super::log::Log;
use super::outfit::{AnyError, Outfit, Tally};
use super::protocol::{Ending, Job, Removal, Reply, Request, SERVICE};
use crate::channel::{Channel, readable};
use crate::error::{Context, Error, Result, describe};
use crate::inside::leader::{Order, Report};
use crate::inside::{Refusal, set_stdio};
use crate::{Launch, LockedBox, Stdio};

type Caller = Channel<Reply, Request>;

/// How long what a command left running has to end, once asked.
const LEFTOVER_GRACE: Duration = Duration::from_secs(2);
/// The same, when the supervisor itself is asked to end, as at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);

const OWN_ERROR: u8 = 125;
const KILLED: u8 = 128 + 9;

/// The supervisor's process.
pub(super) fn main(
    founder: OwnedFd,
    locked: LockedBox,
    first: Option<&Launch>,
    outfit: impl FnOnce(&LockedBox) -> Result<Outfit, AnyError>,
) -> u8 {
    let founder = Caller::new(founder);
    let booted = leave_the_caller().cannot("start the supervisor").and_then(|signals| {
        let outfit = outfit(&locked).map_err(|error| Error::Relayed(describe(&*error)))?;
        let tally = outfit.tally;
        let (live, notes) = LiveBox::boot(&locked, first, outfit)?;
        Ok((signals, locked.listen()?, live, notes, tally))
    });
    let (signals, listener, live, notes, tally) = match booted {
        Ok(booted) => booted,
        Err(error) => {
            drop(locked);
            return founder.send(&Reply::Failed(describe(&error))).map_or(2, |()| 1);
        }
    };
    // A failure to send shows as a hang-up in the loop.
    let _ = founder.send(&Reply::Done(notes));
    let _ = rustix::process::chdir("/");
    let founder = Peer { caller: Some(founder), role: Role::Joined, is_founder: true };
    let mut supervisor = Supervisor {
        locked,
        live,
        listener: Some(listener),
        peers: vec![founder],
        phase: Phase::Running,
        log: None,
        is_kept: false,
        removal: Removal::Never,
    };
    let failure = supervisor.serve(&signals).cannot("supervise the box").err();
    supervisor.finish(failure, tally);
    0
}

/// Lets go of the caller's session and streams. Standard error stays for now, for a watcher's warnings.
fn leave_the_caller() -> io::Result<Signals> {
    rustix::process::setsid()?;
    SignalSet::of(&[Signal::PIPE]).ignore_only();
    let null = null()?;
    set_stdio([&null, &null, &io::stderr().as_fd().try_clone_to_owned()?])?;
    Signals::catch(&[Signal::TERM, Signal::INT, Signal::HUP])
}

fn null() -> io::Result<OwnedFd> {
    Ok(open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?)
}

struct Supervisor {
    locked: LockedBox,
    live: LiveBox,
    /// Closed once the box begins to stop.
    listener: Option<UnixListener>,
    peers: Vec<Peer>,
    phase: Phase,
    log: Option<Log>,
    /// Started with no service, and so running until it is stopped.
    is_kept: bool,
    removal: Removal,
}

enum Phase {
    Running,
    Suspended(Frozen),
    /// Its processes have been asked to end, and are killed at this time.
    Stopping(Instant),
    Killed,
}

/// A client, a command, or a client and its command.
struct Peer {
    caller: Option<Caller>,
    role: Role,
    is_founder: bool,
}

enum Role {
    /// Has asked for nothing that lasts.
    Visitor,
    /// Is about to run a command.
    Joined,
    Running(Run),
    /// Is to be told this when it is known whether the box stops too.
    Ended(Ending),
    AwaitingStop,
}

struct Run {
    leader: Leader,
    has_terminal: bool,
    /// The job, if this is the service.
    service: Option<Job>,
}

impl Peer {
    fn tell(&self, reply: &Reply) {
        // A caller that is gone shows as a hang-up in the loop.
        let _ = self.caller.as_ref().map(|caller| caller.send(reply));
    }

    fn run(&self) -> Option<&Run> {
        if let Role::Running(run) = &self.role { Some(run) } else { None }
    }

    /// Ends the conversation. The founder's standard error goes first, or a pipe on it would never close.
    fn dismiss(&mut self, reply: &Reply) {
        if std::mem::take(&mut self.is_founder) {
            let _ = null().map(dup2_stderr);
        }
        self.tell(reply);
        self.caller = None;
    }
}

impl Run {
    fn signal(&self, number: i32, to_group: bool) {
        // A leader that is gone shows as a hang-up in the loop.
        let _ = self.leader.send(&Order::Signal { number, to_group });
    }
}

#[derive(Clone, Copy)]
enum Source {
    Init,
    Signals,
    Listener,
    Caller(usize),
    Leader(usize),
}

impl Supervisor {
    /// Returns when init and every leader have ended.
    fn serve(&mut self, signals: &Signals) -> io::Result<()> {
        let mut is_alive = true;
        while is_alive || self.peers.iter().any(|peer| peer.run().is_some()) {
            for source in self.wait(signals, is_alive)? {
                match source {
                    Source::Init => (is_alive, self.phase, self.listener) = (false, Phase::Killed, None),
                    Source::Signals => signals.take().into_iter().for_each(|_| self.stop(SHUTDOWN_GRACE)),
                    Source::Listener => self.accept(),
                    Source::Caller(index) => self.hear_caller(index),
                    Source::Leader(index) => self.hear_leader(index),
                }
            }
            let is_overdue = matches!(self.phase, Phase::Stopping(deadline) if deadline <= Instant::now());
            if is_overdue || is_alive && self.live.quotas.is_breached() {
                self.kill();
            }
            self.review_peers();
        }
        Ok(())
    }

    fn wait(&self, signals: &Signals, is_alive: bool) -> io::Result<Vec<Source>> {
        let mut sources = vec![(Source::Signals, signals.as_fd())];
        sources.extend(self.listener.as_ref().map(|listener| (Source::Listener, listener.as_fd())));
        for (index, peer) in self.peers.iter().enumerate() {
            sources.extend(peer.run().map(|run| (Source::Leader(index), run.leader.as_fd())));
            sources.extend(peer.caller.as_ref().map(|caller| (Source::Caller(index), caller.as_fd())));
        }
        sources.extend(is_alive.then(|| (Source::Init, self.live.init.as_fd())));
        let deadline = match self.phase {
            Phase::Running => self.live.quotas.next_check(),
            Phase::Stopping(deadline) => self.live.quotas.next_check().into_iter().chain([deadline]).min(),
            Phase::Suspended(_) | Phase::Killed => None,
        };
        let (sources, descriptors): (Vec<_>, Vec<_>) = sources.into_iter().unzip();
        let ready =
            readable(&descriptors, deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())))?;
        Ok(sources.into_iter().zip(ready).filter_map(|(source, ready)| ready.then_some(source)).collect())
    }

    fn accept(&mut self) {
        if let Some(Ok((socket, _))) = self.listener.as_ref().map(UnixListener::accept) {
            // A client that is stopped halfway through a message must not stop everyone else.
            let patience = Some(Duration::from_secs(10));
            let _ = socket.set_read_timeout(patience).and(socket.set_write_timeout(patience));
            self.peers.push(Peer { caller: Some(Caller::new(socket)), role: Role::Visitor, is_founder: false });
        }
    }

    fn hear_caller(&mut self, index: usize) {
        let Some(caller) = &self.peers[index].caller else { return };
        let Some((request, descriptors)) = caller.receive_with() else { return self.lose_caller(index) };
        match self.obey(index, request, descriptors) {
            Ok(None) => {}
            Ok(Some(reply)) => self.peers[index].tell(&reply),
            Err(error) if matches!(self.peers[index].role, Role::Joined) => {
                self.peers[index].role =
                    Role::Ended(Ending { status: OWN_ERROR, notes: vec![describe(&error)], ..Ending::default() });
            }
            Err(error) => self.peers[index].tell(&Reply::Failed(describe(&error))),
        }
    }

    fn obey(&mut self, index: usize, request: Request, descriptors: Vec<OwnedFd>) -> Result<Option<Reply>> {
        let mut notes = Vec::new();
        match request {
            Request::Join if self.listener.is_none() => {
                // To the client this is a box that has stopped, which it will start again.
                self.peers[index].caller = None;
            }
            Request::Join => {
                self.check_joinable()?;
                self.peers[index].role = Role::Joined;
            }
            Request::OpenTerminal => {
                let (reply, terminal) = match self.live.open_terminal() {
                    Ok(terminal) => (Reply::Done(notes), Some(terminal)),
                    Err(error) => (Reply::Failed(describe(&error)), None),
                };
                let descriptors = Vec::from_iter(terminal.as_ref().map(AsFd::as_fd));
                let _ = self.peers[index].caller.as_ref().map(|caller| caller.send_with(&reply, &descriptors));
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
                self.stop(grace);
                return Ok(None);
            }
            Request::Suspend => notes.extend(self.suspend()?),
            Request::Resume => self.resume()?,
        }
        Ok(Some(Reply::Done(notes)))
    }

    fn check_joinable(&self) -> Result<()> {
        let name = self.locked.name();
        let (state, remedy) = match self.phase {
            _ if self.live.is_watched() => {
                ("being recorded", format!("wait for that run, or end it with `cordon stop {name}`"))
            }
            Phase::Suspended(_) => ("suspended", format!("wake it with `cordon resume {name}`")),
            Phase::Stopping(_) | Phase::Killed => ("stopping", "try again".to_owned()),
            Phase::Running => return Ok(()),
        };
        Err(Error::refused(format_args!("cannot join box \"{name}\" while it is {state}"), remedy))
    }

    fn open_log(&mut self) -> Result<Stdio> {
        let name = self.locked.name();
        if self.peers.iter().filter_map(Peer::run).any(|run| run.service.is_some()) {
            let remedy = format_args!("stop it with `cordon stop {name}`, or run this command without --detach");
            return Err(Error::refused(format_args!("box \"{name}\" already has a service"), remedy));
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
        self.removal = self.removal.max(job.removal);
        let (has_terminal, service) = (stdio.terminal.is_some(), is_service.then(|| job.clone()));
        let leader = self.live.launch(job.launch, stdio)?;
        self.peers[index].role = Role::Running(Run { leader, has_terminal, service });
        Ok(())
    }

    fn lose_caller(&mut self, index: usize) {
        let peer = &mut self.peers[index];
        let was_founder = peer.is_founder;
        peer.dismiss(&Reply::Done(Vec::new()));
        match peer.run() {
            Some(_) if was_founder => {
                self.live.abandon_watcher();
                self.kill();
            }
            Some(run) => run.signal(libc::SIGKILL, true),
            None => {}
        }
    }

    fn hear_leader(&mut self, index: usize) {
        let peer = &mut self.peers[index];
        let Some(run) = peer.run() else { return };
        let (status, mut notes) = match (run.leader.receive(), &run.service) {
            (Some(Report::Started), Some(job)) => {
                let kept = self.locked.write(SERVICE, job);
                return peer
                    .dismiss(&kept.map_or_else(|error| Reply::Failed(describe(&error)), |()| Reply::Done(Vec::new())));
            }
            (Some(Report::TookTerminal), _) => return peer.tell(&Reply::TookTerminal),
            (Some(Report::Paused(signal)), _) if matches!(self.phase, Phase::Running) => {
                return peer.tell(&Reply::Paused(signal));
            }
            (Some(Report::Started | Report::Paused(_)), _) => return,
            (Some(Report::NotStarted(Refusal { status, message })), _) => (status, vec![message]),
            (Some(Report::Ended(status)), _) => (status, Vec::new()),
            (None, _) => (KILLED, Vec::new()),
        };
        notes.extend(self.live.quotas.breaches_after(status));
        if let Some(log) = self.log.as_ref().filter(|_| run.service.is_some()) {
            notes.iter().for_each(|note| log.note(note));
            log.note(&format!("the service ended with status {status}"));
        }
        peer.role = Role::Ended(Ending { status, notes, ..Ending::default() });
    }

    /// Stops the box if nobody is using it, and otherwise lets those go whose commands have ended.
    fn review_peers(&mut self) {
        self.peers.retain(|peer| peer.caller.is_some() || peer.run().is_some());
        if !self.is_kept && !self.peers.iter().any(|peer| matches!(peer.role, Role::Joined | Role::Running(_))) {
            if self.listener.is_some() {
                self.stop(LEFTOVER_GRACE);
            }
        } else if self.listener.is_some() {
            for peer in self.peers.iter_mut() {
                if let Role::Ended(ending) = &mut peer.role {
                    let ending = std::mem::take(ending);
                    peer.dismiss(&Reply::Ended(ending));
                }
            }
        }
    }

    fn suspend(&mut self) -> Result<Option<String>> {
        if !matches!(self.phase, Phase::Running) {
            return Ok(None);
        }
        let frozen = Frozen::new(&mut self.live, &self.locked)?;
        let how = frozen.explanation();
        self.phase = Phase::Suspended(frozen);
        self.locked.set_suspended(true).map(|()| Some(how))
    }

    fn resume(&mut self) -> Result<()> {
        if let Phase::Suspended(frozen) = &self.phase {
            frozen.thaw()?;
            self.phase = Phase::Running;
        }
        self.locked.set_suspended(false)
    }

    fn stop(&mut self, grace: Duration) {
        self.listener = None;
        if self.resume().is_err() {
            return self.kill();
        }
        let deadline = Instant::now() + grace;
        match &mut self.phase {
            Phase::Stopping(earlier) => *earlier = deadline.min(*earlier),
            Phase::Killed => {}
            Phase::Running | Phase::Suspended(_) => {
                self.phase = Phase::Stopping(deadline);
                self.live.terminate();
                // An interactive shell ignores SIGTERM.
                let interactive = self.peers.iter().filter_map(Peer::run).filter(|run| run.has_terminal);
                interactive.for_each(|run| run.signal(libc::SIGHUP, true));
            }
        }
    }

    fn kill(&mut self) {
        (self.phase, self.listener) = (Phase::Killed, None);
        self.live.killer().kill();
    }

    /// Takes the box down, unlocks it, and only then tells those who wait, so that they find it stopped.
    fn finish(self, failure: Option<Error>, tally: Option<Tally>) {
        let Self { locked, live, log, peers, removal, listener, .. } = self;
        drop(listener);
        let Aftermath { notes: mut outcomes, is_unwanted } = live.take_down(&locked, removal);
        outcomes.extend(failure.map(|error| Err(describe(&error))));
        let tallied = tally.filter(|_| !is_unwanted).map(|tally| tally(&locked));
        let changes = tallied.and_then(|count| count.inspect_err(|error| outcomes.push(Ok(describe(&**error)))).ok());
        if let Some(log) = log {
            outcomes.iter().for_each(|(Ok(note) | Err(note))| log.note(note));
            log.close();
        }
        let is_unwanted = is_unwanted || removal == Removal::IfUnchanged && changes == Some(0);
        let retired = is_unwanted.then(|| locked.retire()).transpose().unwrap_or_else(|error| {
            outcomes.push(Err(describe(&error)));
            None
        });
        let rubbish = retired.clone().or_else(|| locked.retire_scratch());
        drop(locked);
        let has_failed = outcomes.iter().any(Result::is_err);
        let notes: Vec<String> = outcomes.into_iter().map(|(Ok(note) | Err(note))| note).collect();
        for mut peer in peers {
            let reply = match std::mem::replace(&mut peer.role, Role::Visitor) {
                Role::Ended(ending) => Reply::Ended(Ending {
                    status: if has_failed { OWN_ERROR } else { ending.status },
                    notes: [ending.notes, notes.clone()].concat(),
                    box_stopped: true,
                    box_removed: retired.is_some(),
                    changes,
                }),
                Role::AwaitingStop if !has_failed => Reply::Done(notes.clone()),
                Role::AwaitingStop | Role::Running(_) => Reply::Failed(notes.join("\n")),
                Role::Visitor | Role::Joined => continue,
            };
            peer.dismiss(&reply);
        }
        rubbish.inspect(|folder| crate::tree::remove_tree_later(folder));
    }
}
