//! The supervisor's loop: it answers clients, follows their commands, and stops the box when nobody is using it.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use cordon_base::status::ALARM;
use cordon_base::{OrLog, Result};
use cordon_sys::signals::Signals;

use super::freeze::Frozen;
use super::live::LiveBox;
use super::log::Log;
use super::peer::{Caller, Peer, Role};
use super::processes;
use super::protocol::{Ending, Job, Removal, Reply, SERVICE};
use crate::LockedBox;
use crate::channel::readable;
use crate::inside::Refusal;
use crate::inside::leader::Report;

/// How long what a command left running has to end, once asked.
const LEFTOVER_GRACE: Duration = Duration::from_secs(2);
/// How much longer it has if a wineserver is among it, which writes its registry only as it ends.
const REGISTRY_GRACE: Duration = Duration::from_secs(30);
/// How long everything has when the supervisor itself is asked to end, as at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);

/// How much longer a machine has, to write what it has cached to its disk.
const DISK_GRACE: Duration = Duration::from_secs(30);

/// How long callers wait in the listener's queue when one cannot be taken, as for want of a descriptor.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

const KILLED: u8 = 128 + 9;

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
    /// The job that was last detached.
    pub service: Option<Job>,
    /// Someone has asked for the box to stop, or its founder has gone.
    pub is_dismissed: bool,
    /// How long the deadline of a stop may yet be put off for a wineserver.
    registry_grace: Duration,
    /// The listener is left alone until then, since it stays ready for as long as accepting fails.
    next_accept: Instant,
}

pub(super) enum Phase {
    Running,
    Suspended(Frozen),
    /// By its watcher, over an alarm. It can only be killed.
    Halted,
    /// Its processes have been asked to end, and are killed at this time.
    Stopping(Instant),
    Killed,
}

#[derive(Clone, Copy)]
enum Source {
    Init,
    Signals,
    Siren,
    Listener,
    Caller(usize),
    Leader(usize),
}

impl Supervisor {
    pub fn new(locked: LockedBox, live: LiveBox, listener: UnixListener, peers: Vec<Peer>, removal: Removal) -> Self {
        let (listener, phase) = (Some(listener), Phase::Running);
        Self {
            locked,
            live,
            listener,
            peers,
            phase,
            log: None,
            is_kept: false,
            removal,
            service: None,
            is_dismissed: false,
            registry_grace: REGISTRY_GRACE,
            next_accept: Instant::now(),
        }
    }

    /// Returns when every leader has ended, and init is ending.
    pub fn serve(&mut self, signals: &Signals) -> io::Result<()> {
        let mut is_alive = true;
        while is_alive || self.peers.iter().any(|peer| peer.run().is_some()) {
            for source in self.wait(signals, is_alive)? {
                match source {
                    Source::Init => {
                        (is_alive, self.phase, self.listener) = (false, Phase::Killed, None);
                        self.live.guest.iter_mut().for_each(|guest| guest.kill());
                    }
                    Source::Signals => signals.take().into_iter().for_each(|_| self.dismiss(SHUTDOWN_GRACE)),
                    Source::Siren => self.hear_siren(),
                    Source::Listener => self.accept(),
                    Source::Caller(index) => self.hear_caller(index),
                    Source::Leader(index) => self.hear_leader(index),
                }
            }
            let is_overdue = matches!(self.phase, Phase::Stopping(deadline) if deadline <= Instant::now());
            if is_overdue && !self.put_off_for_wine() || is_alive && self.live.quotas.is_breached() {
                self.kill();
            }
            self.review_peers();
        }
        Ok(())
    }

    fn wait(&self, signals: &Signals, is_alive: bool) -> io::Result<Vec<Source>> {
        let mut sources = vec![(Source::Signals, signals.as_fd())];
        sources.extend(self.live.siren().map(|siren| (Source::Siren, siren)));
        let pause = Some(self.next_accept).filter(|until| *until > Instant::now());
        let listener = self.listener.as_ref().filter(|_| pause.is_none());
        sources.extend(listener.map(|listener| (Source::Listener, listener.as_fd())));
        for (index, peer) in self.peers.iter().enumerate() {
            sources.extend(peer.run().map(|run| (Source::Leader(index), run.leader.as_fd())));
            sources.extend(peer.caller.as_ref().map(|caller| (Source::Caller(index), caller.as_fd())));
        }
        sources.extend(is_alive.then(|| (Source::Init, self.live.lifeline())));
        let deadline = match self.phase {
            Phase::Running => self.live.quotas.next_check(),
            Phase::Stopping(deadline) => self.live.quotas.next_check().into_iter().chain([deadline]).min(),
            Phase::Suspended(_) | Phase::Halted | Phase::Killed => None,
        };
        let deadline = deadline.into_iter().chain(pause).min();
        let (sources, descriptors): (Vec<_>, Vec<_>) = sources.into_iter().unzip();
        let ready =
            readable(&descriptors, deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())))?;
        Ok(sources.into_iter().zip(ready).filter_map(|(source, ready)| ready.then_some(source)).collect())
    }

    fn accept(&mut self) {
        match self.listener.as_ref().map(UnixListener::accept) {
            Some(Ok((socket, _))) => self.peers.push(Peer {
                caller: Some(Caller::new(socket).impatient()),
                role: Role::Visitor,
                is_founder: false,
            }),
            Some(Err(error)) => {
                tracing::warn!("cannot accept a client: {error}");
                self.next_accept = Instant::now() + ACCEPT_PAUSE;
            }
            None => {}
        }
    }

    /// Ends the command of a client that has gone or cannot be understood. If it still listens, it is told the `reason`.
    pub fn lose_caller(&mut self, index: usize, reason: &str) {
        let peer = &mut self.peers[index];
        let was_founder = peer.is_founder;
        peer.dismiss(&Reply::Failed(reason.into()));
        match peer.run() {
            Some(_) if was_founder => {
                tracing::info!("lost the client that started the box: {reason}");
                self.is_dismissed = true;
                self.live.abandon();
                self.kill();
            }
            Some(run) => run.signal(libc::SIGKILL, true),
            None => {}
        }
    }

    /// Lets a foreground run return, and keeps the box as it stands.
    fn hear_siren(&mut self) {
        let Some(super::outfit::Blast { notes, is_halted }) = self.live.hear_siren() else { return };
        if !is_halted {
            return self.log.iter().for_each(|log| notes.iter().for_each(|note| log.note(note)));
        }
        let is_in_use = self.listener.is_some() && self.peers.iter().any(|peer| peer.run().is_some());
        if !is_in_use || self.locked.set_suspended(true).or_log("mark the box as frozen").is_none() {
            return self.kill();
        }
        tracing::info!("frozen by an alarm");
        (self.phase, self.is_kept) = (Phase::Halted, true);
        self.log.iter().for_each(|log| notes.iter().for_each(|note| log.note(note)));
        let ending = Reply::Ended(Ending { status: ALARM, notes, is_alarmed: true, ..Ending::default() });
        self.peers.iter_mut().filter(|peer| peer.run().is_some()).for_each(|peer| peer.dismiss(&ending));
    }

    fn hear_leader(&mut self, index: usize) {
        let peer = &mut self.peers[index];
        let Some(run) = peer.run() else { return };
        let (status, mut notes) = match (run.leader.receive(), &run.service) {
            (Some(Report::Started), Some(job)) => {
                let kept = self.locked.write(SERVICE, &job.without_credentials());
                cordon_sys::process::trim_heap();
                return peer.dismiss(
                    &kept.map_or_else(|error| Reply::Failed(error.to_string()), |()| Reply::Done(Vec::new())),
                );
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
        tracing::info!(status, "a command has ended");
        notes.extend(self.live.quotas.breaches_after(status));
        if let Some(log) = self.log.as_mut().filter(|_| run.service.is_some()) {
            for note in notes.iter().chain([&format!("the service ended with status {status}")]) {
                // The service's last output may still be waiting for an audit. Such a box stops with its service.
                if self.live.holds_output() { log.defer(note) } else { log.note(note) }
            }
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
        tracing::info!("the box is {how}");
        self.phase = Phase::Suspended(frozen);
        self.live.set_suspended(true);
        self.locked.set_suspended(true).map(|()| Some(how))
    }

    pub fn resume(&mut self) -> Result<()> {
        if let Phase::Suspended(frozen) = &self.phase {
            frozen.thaw(&mut self.live)?;
            tracing::info!("resumed");
            self.live.set_suspended(false);
            self.phase = Phase::Running;
        }
        self.locked.set_suspended(false)
    }

    /// Stops the box because someone has asked.
    pub fn dismiss(&mut self, grace: Duration) {
        self.is_dismissed = true;
        self.stop(grace);
    }

    fn stop(&mut self, grace: Duration) {
        self.listener = None;
        if self.resume().or_log("resume the box in order to stop it").is_none() {
            return self.kill();
        }
        let deadline = Instant::now() + grace + self.live.guest.as_ref().map_or(Duration::ZERO, |_| DISK_GRACE);
        match &mut self.phase {
            Phase::Stopping(earlier) => *earlier = deadline.min(*earlier),
            Phase::Halted => self.kill(),
            Phase::Killed => {}
            Phase::Running | Phase::Suspended(_) => {
                tracing::info!(?grace, "asking the box's processes to end");
                self.phase = Phase::Stopping(deadline);
                self.live.terminate(grace);
                // An interactive shell ignores SIGTERM.
                let interactive = self.peers.iter().filter_map(Peer::run).filter(|run| run.has_terminal);
                interactive.for_each(|run| run.signal(libc::SIGHUP, true));
            }
        }
    }

    /// Says whether it has moved the deadline, as it never does one that the user chose.
    fn put_off_for_wine(&mut self) -> bool {
        const STEP: Duration = Duration::from_millis(100);
        let may_have_wine = || processes::has_descendant_named(self.live.init.pid(), "wineserver").unwrap_or(true);
        let is_due = !self.is_dismissed && !self.registry_grace.is_zero();
        if !is_due || !may_have_wine() {
            return false;
        }
        self.registry_grace -= STEP;
        self.phase = Phase::Stopping(Instant::now() + STEP);
        true
    }

    fn kill(&mut self) {
        tracing::info!("killing the box's processes");
        (self.phase, self.listener) = (Phase::Killed, None);
        self.live.killer.kill();
    }
}
