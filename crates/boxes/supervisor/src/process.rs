//! The supervisor's process, from bringing its box up, through any restarts, to telling how it all ended.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Instant;

use cordon_base::status::{ALARM, OWN_ERROR};
use cordon_base::{Context, Diagnostic, Note, OrLog, Result, logging};
use cordon_store::LockedBox;
use cordon_sys::fork_server;
use cordon_sys::signals::{Signal, SignalSet, Signals};
use cordon_sys::tree::remove_tree;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::peer::{Connection, Peer, Role};
use crate::phase::{MOST_ALARMS, Restarts};
use crate::protocol::{Ending, Removal, Reply};
use crate::server::{Clients, Server};
use crate::{Booted, Driver, Notices, Outcome, Stopped, Workload, set_stdio};

struct Supervisor {
    driver: Box<dyn Driver>,
    locked: LockedBox,
    clients: Clients,
    restarts: Restarts,
}

/// A box that is up, and has yet to be served.
struct Up {
    workload: Box<dyn Workload>,
    notices: Notices,
    listener: UnixListener,
}

/// `starter` is the socket of the client that has forked this process.
pub fn main(starter: OwnedFd, locked: LockedBox, removal: Removal, driver: Box<dyn Driver>) -> u8 {
    start_diagnostics(&locked);
    let starter = Peer { client: Some(Connection::new(starter)), role: Role::Joined, is_starter: true };
    let clients = Clients { peers: Vec::new(), removal, service: None, log: None };
    let mut supervisor = Supervisor { driver, locked, clients, restarts: Restarts::default() };
    match supervisor.start() {
        Ok((signals, up, booted)) => {
            starter.tell(&booted);
            supervisor.clients.peers.push(starter);
            // The supervisor may outlive the directory in which it was started.
            rustix::process::chdir("/").or_log("leave the client's directory");
            let stopped = supervisor.supervise(up, &signals);
            supervisor.finish(stopped);
            0
        }
        Err(error) => {
            tracing::error!("cannot bring the box up: {error}");
            // The client must find the box unlocked.
            drop(supervisor);
            starter.tell(&Reply::Failed(error.to_string()));
            1
        }
    }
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

/// Lets go of the client's session and streams. Standard error stays until that client leaves, for warnings.
fn detach() -> io::Result<Signals> {
    rustix::process::setsid()?;
    SignalSet::of(&[Signal::PIPE]).ignore_only();
    // Each overlay takes descriptors while it is mounted. Commands get their clients' limit back.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let null = File::options().read(true).write(true).open("/dev/null")?.into();
    set_stdio([&null, &null, &io::stderr().as_fd().try_clone_to_owned()?])?;
    Signals::catch(&[Signal::TERM, Signal::INT, Signal::HUP])
}

impl Supervisor {
    fn start(&mut self) -> Result<(Signals, Up, Reply)> {
        let signals = detach().cannot("start the supervisor")?;
        if self.driver.may_restart() {
            fork_server::start().cannot("start the supervisor's fork server")?;
        }
        let (up, booted) = self.boot()?;
        Ok((signals, up, booted))
    }

    /// Also returns what to tell the client that started the box.
    fn boot(&mut self) -> Result<(Up, Reply)> {
        let notices = Notices::new().cannot("make an eventfd")?;
        let Booted { workload, notes, withheld } = self.driver.boot(&self.locked, &notices)?;
        tracing::info!("the box is up");
        match self.locked.listen() {
            Ok(listener) => Ok((Up { workload, notices, listener }, Reply::Booted { notes, withheld })),
            Err(error) => {
                workload.finish(&self.locked, Removal::Never);
                Err(error)
            }
        }
    }

    /// Serves the box, again after each restart, until it has stopped for good.
    fn supervise(&mut self, mut up: Up, signals: &Signals) -> Stopped {
        loop {
            let mut stopped = self.serve(up, signals);
            if !stopped.outcome.wants_restart {
                return stopped;
            }
            match self.restart(&mut stopped) {
                Ok(next) => up = next,
                Err(error) => {
                    stopped.outcome.notes.push(Note::failure(error));
                    return stopped;
                }
            }
        }
    }

    /// Serves one boot of the box, and takes it down. The outcome wants a restart only if there is to be one.
    fn serve(&mut self, Up { mut workload, notices, listener }: Up, signals: &Signals) -> Stopped {
        let mut server = Server::new(&mut self.locked, &mut self.clients, &mut *workload, notices, listener);
        server.restart_service();
        let served = server.serve(signals).cannot("supervise the box");

        tracing::info!("taking the box down");
        // A box with an alarm is worth keeping, though the run that raised it was undone.
        let removal = if self.restarts.is_empty() { self.clients.removal } else { Removal::Never };
        let mut stopped = workload.finish(&self.locked, removal);
        if let Some(log) = &mut self.clients.log {
            log.write_deferred();
        }
        let Outcome { notes, is_alarmed, wants_restart } = &mut stopped.outcome;
        let is_wanted = served.unwrap_or_else(|error| {
            notes.push(Note::failure(error));
            false
        });
        let gives_up = self.restarts.are_used_up(Instant::now());
        if gives_up && *is_alarmed {
            notes.push(Note::Info(format!("the command is not restarted: that was alarm {MOST_ALARMS} in a minute")));
        }
        *wants_restart &= is_wanted && !gives_up && !notes.iter().any(Note::is_failure);
        stopped
    }

    /// Rolls the box back and boots it again. A service is started by the server; a foreground command, by its client.
    /// After an error, the notes of `stopped` are those that the user has yet to be told.
    fn restart(&mut self, stopped: &mut Stopped) -> Result<Up> {
        tracing::info!("restarting after an alarm");
        self.restarts.add(Instant::now());
        stopped.namespaces.clear();
        let notes = &mut stopped.outcome.notes;
        notes.push(Note::info("restarting the command, on the box's files as they were"));
        self.move_to_log(notes);

        let kept = self.driver.keep_work(&self.locked).map_err(|error| {
            let cause = format_args!("cannot keep what the command had written: {error}");
            Diagnostic::new(cause, "so the box was not rolled back, and the command is not restarted")
        })?;
        notes.extend(kept.map(|name| Note::Info(format!("what the command had written is kept as box \"{name}\""))));
        self.driver.roll_back(&self.locked)?;
        let (up, _) = self.boot()?;
        self.move_to_log(notes);

        self.clients.peers.retain(|peer| peer.is_starter && peer.client.is_some());
        for peer in &mut self.clients.peers {
            peer.role = Role::Joined;
            peer.tell(&Reply::Restarting(Note::texts(notes)));
        }
        Ok(up)
    }

    /// A service has no client to tell, so its notes go to its log at once.
    fn move_to_log(&self, notes: &mut Vec<Note>) {
        if self.clients.log.is_some() {
            self.clients.log(&Note::texts(notes));
            notes.clear();
        }
    }

    /// Unlocks the box, and only then tells those who wait, so that they find it stopped.
    fn finish(self, Stopped { outcome, is_unwanted, namespaces }: Stopped) {
        let Self { driver, locked, clients, restarts } = self;
        let mut notes = outcome.notes;
        let is_alarmed = outcome.is_alarmed || !restarts.is_empty();
        let changes = if is_unwanted { None } else { count_changes(&*driver, &locked, &mut notes) };
        drop(driver);
        clients.log(&Note::texts(&notes));
        if let Some(log) = clients.log {
            log.close();
        }
        for failure in notes.iter().filter(|note| note.is_failure()) {
            tracing::error!("{}", failure.text());
        }
        tracing::info!(changes, is_alarmed, "the box has stopped");

        let mut retired = None;
        if is_unwanted || clients.removal == Removal::IfUnchanged && changes == Some(0) && !is_alarmed {
            match locked.retire() {
                Ok(path) => retired = Some(path),
                Err(error) => notes.push(Note::failure(error)),
            }
        }
        let box_removed = retired.is_some();
        let rubbish = retired.or_else(|| locked.retire_scratch());
        drop(locked);

        let has_failed = notes.iter().any(Note::is_failure);
        let status = if is_alarmed { Some(ALARM) } else { has_failed.then_some(OWN_ERROR) };
        let notes = Note::texts(&notes);
        for mut peer in clients.peers {
            let reply = match std::mem::replace(&mut peer.role, Role::Idle) {
                Role::Ended(ending) => Reply::Ended(Ending {
                    status: status.unwrap_or(ending.status),
                    notes: [ending.notes, notes.clone()].concat(),
                    is_alarmed,
                    box_stopped: true,
                    box_removed,
                    changes,
                }),
                Role::AwaitingStop if !has_failed => Reply::Done(notes.clone()),
                Role::AwaitingStop | Role::Running(_) => Reply::Failed(notes.join("\n")),
                Role::Idle | Role::Joined | Role::Attached => continue,
            };
            peer.dismiss(&reply);
        }
        clean_up_and_exit(namespaces, rubbish.as_deref());
    }
}

/// Failing to count takes nothing from the box, so the user is told and the run's status stands.
fn count_changes(driver: &dyn Driver, locked: &LockedBox, notes: &mut Vec<Note>) -> Option<usize> {
    let changes = driver.count_changes(locked).unwrap_or_else(|error| {
        notes.push(Note::info(error));
        None
    });
    if let Some(count) = changes {
        locked.note_changes(count).or_log("note how many changes the box has");
    }
    if changes == Some(0)
        && let Err(error) = locked.forget_unclean_stops()
    {
        notes.push(Note::info(error));
    }
    changes
}

/// Lets go of `namespaces`, and then removes the `rubbish` that they may use. If it can, it exits at once and leaves the
/// work to an orphan, so that nobody waits.
fn clean_up_and_exit(mut namespaces: Vec<OwnedFd>, rubbish: Option<&Path>) {
    let keep = Vec::from_iter(namespaces.iter().map(AsRawFd::as_raw_fd));
    let mut clean_up = || {
        namespaces.clear();
        let Some(path) = rubbish else { return };
        // The lock keeps `Home::sweep` from starting on it too. Should the removal fail, that tries again.
        let remove = |directory: File| directory.lock().and_then(|()| remove_tree(path));
        File::open(path).and_then(remove).or_log("remove what the box has left");
    };
    cordon_sys::process::exit_leaving(&keep, &mut clean_up);
    clean_up();
}
