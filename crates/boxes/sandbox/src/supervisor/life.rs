//! The supervisor's process, from bringing its box up, through any restarts, to telling how it all ended.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use cordon_base::status::{ALARM, OWN_ERROR};
use cordon_base::{Context, Diagnostic, OrLog, Result, logging};
use cordon_sys::signals::{Signal, SignalSet, Signals};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::live::{Aftermath, LiveBox};
use super::log::Log;
use super::outfit::{Outfit, Salvage, Tally};
use super::peer::{Caller, Peer, Role, null};
use super::protocol::{Ending, Job, Removal, Reply};
use super::serve::Supervisor;
use crate::LockedBox;
use crate::inside::set_stdio;

/// A command is not restarted after this many alarms in this time: it probably raises them by itself.
const MOST_RESTARTS: (usize, Duration) = (10, Duration::from_secs(60));

/// What lasts from one start of the box to the next.
struct Life<'a> {
    first: Option<&'a Job>,
    outfit: &'a dyn Fn(&LockedBox) -> Result<Outfit>,
    tally: Option<Tally>,
    salvage: Option<Salvage>,
    has_saved_files: bool,
    restarts: Vec<Instant>,
}

/// A supervisor whose box is down.
struct Ended {
    locked: LockedBox,
    peers: Vec<Peer>,
    log: Option<Log>,
    removal: Removal,
    aftermath: Aftermath,
}

pub(super) fn main(
    founder: OwnedFd,
    locked: LockedBox,
    first: Option<&Job>,
    outfit: impl Fn(&LockedBox) -> Result<Outfit>,
) -> u8 {
    start_diagnostics(&locked);
    let founder = Caller::new(founder);
    let mut life =
        Life { first, outfit: &outfit, tally: None, salvage: None, has_saved_files: false, restarts: Vec::new() };
    let booted =
        leave_the_caller().cannot("start the supervisor").and_then(|signals| Ok((signals, life.boot(&locked)?)));
    let (signals, (live, listener, notes)) = match booted {
        Ok(booted) => booted,
        Err(error) => {
            tracing::error!("cannot bring the box up: {error}");
            drop(locked);
            return founder.send(&Reply::Failed(error.to_string())).map_or(2, |()| 1);
        }
    };
    // A failure to send shows as a hang-up in the loop.
    let _ = founder.send(&Reply::Booted { notes, withheld: live.withheld.clone() });
    let _ = rustix::process::chdir("/");
    let founder = Peer { caller: Some(founder), role: Role::Joined, is_founder: true };
    let removal = first.map_or(Removal::Never, |job| job.removal);
    let mut supervisor = Supervisor::new(locked, live, listener, vec![founder], removal);
    loop {
        let failure = supervisor.serve(&signals).cannot("supervise the box").err();
        let Supervisor { locked, live, mut log, peers, removal, listener, service, is_dismissed, .. } = supervisor;
        drop(listener);
        let gives_up =
            life.restarts.iter().nth_back(MOST_RESTARTS.0 - 2).is_some_and(|it| it.elapsed() < MOST_RESTARTS.1);
        // A box with an alarm is worth keeping, though the run that raised it was undone.
        let removal = if life.restarts.is_empty() { removal } else { Removal::Never };
        tracing::info!("taking the box down");
        let mut aftermath = live.take_down(&locked, removal, failure.is_none() && !is_dismissed && !gives_up);
        if let Some(log) = &mut log {
            log.write_deferred();
        }
        aftermath.notes.extend(failure.map(|error| Err(error.to_string())));
        if gives_up && aftermath.is_alarmed {
            aftermath
                .notes
                .push(Ok(format!("the command is not restarted: that was alarm {} in a minute", MOST_RESTARTS.0)));
        }
        let ended = Ended { locked, peers, log, removal, aftermath };
        let next = if ended.aftermath.restarts { life.restart(ended, service) } else { Err(ended.into()) };
        match next {
            Ok(next) => supervisor = next,
            Err(ended) => break life.finish(*ended),
        }
    }
    0
}

/// A box must start even on a disk that has no room for this log.
fn start_diagnostics(locked: &LockedBox) {
    logging::keep_in(locked.path()).or_log("open the box's diagnostic log");
    tracing::info!(
        version = %env!("CARGO_PKG_VERSION"),
        kernel = %rustix::system::uname().release().to_string_lossy(),
        pid = std::process::id(),
        uid = locked.owner().uid,
        "supervising box {}",
        locked.name()
    );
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

impl Life<'_> {
    /// Returns notes for the user too.
    fn boot(&mut self, locked: &LockedBox) -> Result<(LiveBox, UnixListener, Vec<String>)> {
        let outfit = (self.outfit)(locked)?;
        (self.tally, self.salvage) = (outfit.tally, outfit.salvage);
        let may_restart = outfit.watcher.as_ref().is_some_and(|watcher| watcher.may_restart())
            || outfit.guest.as_ref().is_some_and(|guest| guest.may_restart());
        if may_restart && !self.has_saved_files {
            locked.save_files()?;
            self.has_saved_files = true;
        }
        let (live, notes) = LiveBox::boot(locked, self.first, outfit)?;
        tracing::info!(init = live.init.pid().as_raw_pid(), "the box is up");
        Ok((live, locked.listen()?, notes))
    }

    /// Rolls the box back and starts it again. A service is run here; a foreground command, by its client.
    fn restart(&mut self, mut ended: Ended, service: Option<Job>) -> Result<Supervisor, Box<Ended>> {
        tracing::info!("restarting after an alarm");
        self.restarts.push(Instant::now());
        let mut notes = Vec::from_iter(ended.aftermath.notes.drain(..).flatten());
        notes.push("restarting the command, on the box's files as they were".into());
        if let Some(log) = ended.log.take() {
            notes.iter().for_each(|note| log.note(note));
            log.close();
        }
        ended.aftermath.namespaces.clear();
        cordon_sys::process::wait_until_alone();
        let mut kept = None;
        let rolled_back = self.salvage(&ended).and_then(|note| {
            kept = note;
            ended.locked.roll_back()
        });
        notes.extend(kept.clone());
        let (live, listener, _) = match rolled_back.and_then(|()| self.boot(&ended.locked)) {
            Ok(booted) => booted,
            Err(error) => {
                ended.log = service.and_then(|_| Log::open(&ended.locked).ok());
                let untold = notes.into_iter().filter(|_| ended.log.is_none()).map(Ok);
                ended.aftermath.notes = untold.chain([Err(error.to_string())]).collect();
                return Err(ended.into());
            }
        };
        ended.peers.retain(|peer| peer.is_founder && peer.caller.is_some());
        for peer in &mut ended.peers {
            peer.role = Role::Joined;
            peer.tell(&Reply::Restarting(notes.clone()));
        }
        let mut supervisor = Supervisor::new(ended.locked, live, listener, ended.peers, ended.removal);
        if let Some(job) = service {
            supervisor.peers.resize_with(1, || Peer { caller: None, role: Role::Joined, is_founder: false });
            if let Err(error) = supervisor.open_log().and_then(|stdio| supervisor.start(0, job, stdio, true)) {
                supervisor.log.iter().for_each(|log| log.note(&error.to_string()));
                supervisor.dismiss(Duration::ZERO);
            }
            supervisor.log.iter().zip(kept).for_each(|(log, note)| log.note(&note));
        }
        Ok(supervisor)
    }

    /// Keeps what the run has written, if anything, as another box. Returns what to tell the user of that.
    fn salvage(&self, Ended { locked, aftermath, .. }: &Ended) -> Result<Option<String>> {
        let Some(salvage) = self.salvage.filter(|_| locked.may_have_changed_since(aftermath.started)) else {
            return Ok(None);
        };
        let name = salvage(locked).map_err(|error| {
            let cause = format_args!("cannot keep what the command had written: {error}");
            Diagnostic::new(cause, "so the box was not rolled back, and the command is not restarted")
        })?;
        Ok(Some(format!("what the command had written is kept as box \"{name}\"")))
    }

    /// Unlocks the box, and only then tells those who wait, so that they find it stopped.
    fn finish(self, Ended { locked, peers, log, removal, aftermath }: Ended) {
        let Aftermath { notes: mut outcomes, is_unwanted, namespaces, is_alarmed, .. } = aftermath;
        let is_alarmed = is_alarmed || !self.restarts.is_empty();
        if self.has_saved_files {
            locked.forget_saved_files();
        }
        let tallied = self.tally.filter(|_| !is_unwanted).map(|tally| tally(&locked));
        let changes = tallied.and_then(|count| count.inspect_err(|error| outcomes.push(Ok(error.to_string()))).ok());
        if changes == Some(0) {
            outcomes.extend(locked.forget_unclean_stops().err().map(|error| Ok(error.to_string())));
        }
        if let Some(log) = log {
            outcomes.iter().for_each(|(Ok(note) | Err(note))| log.note(note));
            log.close();
        }
        for failure in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
            tracing::error!("{failure}");
        }
        tracing::info!(changes, is_alarmed, "the box has stopped");
        let is_unwanted = is_unwanted || removal == Removal::IfUnchanged && changes == Some(0) && !is_alarmed;
        let retired = is_unwanted.then(|| locked.retire()).transpose().unwrap_or_else(|error| {
            outcomes.push(Err(error.to_string()));
            None
        });
        let rubbish = retired.clone().or_else(|| locked.retire_scratch());
        drop(locked);
        let has_failed = outcomes.iter().any(Result::is_err);
        let status = is_alarmed.then_some(ALARM).or(has_failed.then_some(OWN_ERROR));
        let notes: Vec<String> = outcomes.into_iter().map(|(Ok(note) | Err(note))| note).collect();
        for mut peer in peers {
            let reply = match std::mem::replace(&mut peer.role, Role::Visitor) {
                Role::Ended(ending) => Reply::Ended(Ending {
                    status: status.unwrap_or(ending.status),
                    notes: [ending.notes, notes.clone()].concat(),
                    is_alarmed,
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
        crate::tree::clear_up_and_exit(namespaces, rubbish.as_deref());
    }
}
