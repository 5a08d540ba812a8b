//! The supervisor's loop: it answers clients, follows their commands, and stops the box when nobody is using it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use cordon_sys::signals::{Signal, SignalSet, Signals};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::freeze::Frozen;
use super::live::{Aftermath, LiveBox};
use super::log::Log;
use super::outfit::{AnyError, Outfit, Tally};
use super::peer::{Caller, Peer, Role, null};
use super::protocol::{Ending, Job, Removal, Reply, SERVICE};
use crate::LockedBox;
use crate::channel::readable;
use crate::error::{Context, Error, Result, describe};
use crate::inside::leader::Report;
use crate::inside::{Refusal, set_stdio};

/// How long what a command left running has to end, once asked.
const LEFTOVER_GRACE: Duration = Duration::from_secs(2);
/// The same, when the supervisor itself is asked to end, as at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);

const KILLED: u8 = 128 + 9;

/// The supervisor's process.
pub(super) fn main(
    founder: OwnedFd,
    locked: LockedBox,
    first: Option<&Job>,
    outfit: impl FnOnce(&LockedBox) -> Result<Outfit, AnyError>,
) -> u8 {
    let founder = Caller::new(founder);
    let booted = leave_the_caller().cannot("start the supervisor").and_then(|signals| {
        let outfit = outfit(&locked).map_err(|error| Error::Relayed(describe(&*error)))?;
        let tally = outfit.tally;
        let (live, notes) = LiveBox::boot(&locked, first.map(|job| &job.launch), outfit)?;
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
        removal: first.map_or(Removal::Never, |job| job.removal),
    };
    let failure = supervisor.serve(&signals).cannot("supervise the box").err();
    supervisor.finish(failure, tally);
    0
}

/// Lets go of the caller's session and streams. Standard error stays for now, for a watcher's warnings.
fn leave_the_caller() -> io::Result<Signals> {
    rustix::process::setsid()?;
    SignalSet::of(&[Signal::PIPE]).ignore_only();
    // Each overlay takes descriptors while it is mounted. Commands get their callers' limit back.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let null = null()?;
    set_stdio([&null, &null, &io::stderr().as_fd().try_clone_to_owned()?])?;
    Signals::catch(&[Signal::TERM, Signal::INT, Signal::HUP])
}

pub(super) struct Supervisor {
    pub locked: LockedBox,
    pub live: LiveBox,
    /// Closed once the box begins to stop.
    pub listener: Option<UnixListener>,
    pub peers: Vec<Peer>,
    pub phase: Phase,
    pub log: Option<Log>,
    /// Started with no service, and so running until it is stopped.
    pub is_kept: bool,
    pub removal: Removal,
}

pub(super) enum Phase {
    Running,
    Suspended(Frozen),
    /// Its processes have been asked to end, and are killed at this time.
    Stopping(Instant),
    Killed,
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
            self.peers.push(Peer {
                caller: Some(Caller::new(socket).impatient()),
                role: Role::Visitor,
                is_founder: false,
            });
        }
    }

    pub fn lose_caller(&mut self, index: usize) {
        let peer = &mut self.peers[index];
        let was_founder = peer.is_founder;
        peer.dismiss(&Reply::Done(Vec::new()));
        match peer.run() {
            Some(_) if was_founder => {
                self.live.abandon();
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
        if self.peers.iter().any(|peer| matches!(peer.role, Role::AwaitingStop)) {
            notes.push("the box was stopped by `cordon stop`".into());
        }
        self.peers[index].role = Role::Ended(Ending { status, notes, ..Ending::default() });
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

    pub fn suspend(&mut self) -> Result<Option<String>> {
        if !matches!(self.phase, Phase::Running) {
            return Ok(None);
        }
        let frozen = Frozen::new(&mut self.live, &self.locked)?;
        let how = frozen.explanation();
        self.phase = Phase::Suspended(frozen);
        self.locked.set_suspended(true).map(|()| Some(how))
    }

    pub fn resume(&mut self) -> Result<()> {
        if let Phase::Suspended(frozen) = &self.phase {
            frozen.thaw()?;
            self.phase = Phase::Running;
        }
        self.locked.set_suspended(false)
    }

    pub fn stop(&mut self, grace: Duration) {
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
        let Aftermath { notes: mut outcomes, is_unwanted, mounts } = live.take_down(&locked, removal);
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
                    status: if has_failed { Refusal::OWN_ERROR } else { ending.status },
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
        if let Some(folder) = rubbish {
            crate::tree::remove_tree_later(&folder, mounts);
        }
    }
}
