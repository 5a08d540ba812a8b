//! Starting a supervisor, and asking things of one.

use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use cordon_base::{Context, Diagnostic, Result};
use cordon_store::{BoxName, LockedBox, StoredBox, error};
use cordon_sys::channel::Channel;
use cordon_sys::process::{Child, fork};
use rustix::process::Signal;
use rustix::thread::UnshareFlags;

use crate::protocol::{Ending, Job, Removal, Reply, Request, Service, VERSION};
use crate::{Attachment, Driver, OpenedTerminal, Stdio};

/// A connection to a running box. Its descriptor is readable when an [`Event`] waits.
pub struct Client {
    name: BoxName,
    channel: Channel<Request, Reply>,
    /// Of the protocol that the supervisor speaks.
    version: u32,
    /// The supervisor, if this client started it.
    supervisor: Option<Child>,
}

/// What happens to a command that runs in the foreground.
pub enum Event {
    /// It has reached for its terminal, and now needs the keyboard.
    TookTerminal,
    /// It was stopped by this signal.
    Paused(Signal),
    /// It was ended over an alarm, of which these notes tell. The box is as it was, and waits for it to be run again.
    Restarting(Vec<String>),
    Ended(Ending),
}

/// A box that a client has just started.
pub struct Started {
    pub client: Client,
    /// What to tell the user now.
    pub notes: Vec<String>,
    /// What the box cannot see, and how to show it.
    pub withheld: Vec<String>,
}

impl Client {
    /// Forks a supervisor, which boots the box with `driver`. The caller must have one thread. The box dies if this client
    /// goes away while its command runs.
    pub fn start(locked: LockedBox, removal: Removal, driver: Box<dyn Driver>) -> Result<Started> {
        locked.check_owner()?;
        let name = locked.name().clone();
        let (channel, far) = Channel::pair().cannot("make a socket")?;
        let keep = [far.as_raw_fd(), locked.directory().as_raw_fd()];
        let supervisor = fork(UnshareFlags::empty(), &keep, || crate::process::main(far, locked, removal, driver))
            .cannot("start the supervisor")?;
        let client = Self { name, channel, version: VERSION, supervisor: Some(supervisor) };
        match client.next_reply()? {
            Reply::Booted { notes, withheld } => Ok(Started { client, notes, withheld }),
            other => Err(client.failure(other)),
        }
    }

    pub fn name(&self) -> &BoxName {
        &self.name
    }

    /// Connects to a running box, to control it. Its supervisor may be of any release.
    pub fn connect(stored: &StoredBox) -> Result<Self> {
        let (name, channel) = (stored.name().clone(), Channel::new(stored.connect()?));
        let client = Self { name, channel, version: VERSION, supervisor: None };
        match client.exchange(&Request::Hello)?.0 {
            Reply::Hello { version } => Ok(Self { version, ..client }),
            // Version 1 answers so to any request that it does not know, and then hangs up.
            Reply::Done(_) => Ok(Self { channel: Channel::new(stored.connect()?), version: 1, ..client }),
            other => Err(client.failure(other)),
        }
    }

    /// Connects to a running box, to run a command in it. The box keeps running meanwhile.
    pub fn join(stored: &StoredBox) -> Result<Self> {
        stored.check_owner()?;
        let client = Self::connect(stored)?;
        client.check_release("join")?;
        client.ask(&Request::Join)?;
        Ok(client)
    }

    /// Connects to the terminal of a box's service. Follow that with [`Self::ending`].
    pub fn attach(stored: &StoredBox) -> Result<(Self, Attachment)> {
        stored.check_owner()?;
        let client = Self::connect(stored)?;
        client.check_release("attach to")?;
        let socket = client.ask(&Request::Attach)?.1.pop().ok_or_else(|| client.lost())?;
        Ok((client, Channel::new(socket)))
    }

    /// Waits for the end of the service to which this client is attached. Returns `None` if the box lets the client go
    /// first, as it does when it restarts.
    pub fn ending(&self) -> Result<Option<Ending>> {
        match self.receive()? {
            Some((Reply::Ended(ending), _)) => Ok(Some(ending)),
            Some((other, _)) => Err(self.failure(other)),
            None => Ok(None),
        }
    }

    fn check_release(&self, verb: &str) -> Result<()> {
        if self.version == VERSION {
            return Ok(());
        }
        let name = &self.name;
        Err(Diagnostic::new(
            format_args!("cannot {verb} box \"{name}\", which was started by another release of cordon"),
            format_args!("restart it with `cordon stop {name}` and `cordon start {name}`"),
        ))
    }

    /// Lets the box reach `hosts` too, now and in later runs.
    pub fn allow(&self, hosts: &[String]) -> Result<()> {
        self.check_release("allow hosts for")?;
        self.ask(&Request::Allow(hosts.into())).map(drop)
    }

    pub fn open_terminal(&self) -> Result<OpenedTerminal> {
        OpenedTerminal::from_descriptors(self.ask(&Request::OpenTerminal)?.1).ok_or_else(|| self.lost())
    }

    /// Opens one of the box's regular files to read, even while the box is suspended.
    pub fn open_file(&self, path: &Path) -> Result<File> {
        self.ask(&Request::OpenFile(path.into()))?.1.pop().map(File::from).ok_or_else(|| self.lost())
    }

    /// Runs a command in the foreground. Follow it with [`Self::next_event`].
    pub fn run(&self, job: Job, stdio: Stdio) -> Result<()> {
        self.channel.send_with(&Request::Run(job, stdio.wiring()), &stdio.descriptors()).map_err(|_| self.lost())
    }

    /// Starts the box's `service` or, given none, keeps the box running until it is stopped.
    /// Returns an ending only if the command could not be started.
    pub fn serve(&self, service: Option<Service>) -> Result<Option<Ending>> {
        self.channel.send(&Request::Serve(service)).map_err(|_| self.lost())?;
        match self.next_reply()? {
            Reply::Ended(ending) => Ok(Some(ending)),
            Reply::Done(_) => Ok(None),
            other => Err(self.failure(other)),
        }
    }

    pub fn next_event(&self) -> Result<Event> {
        match self.next_reply()? {
            Reply::TookTerminal => Ok(Event::TookTerminal),
            Reply::Paused(signal) => Ok(Event::Paused(Signal::from_named_raw(signal).unwrap_or(Signal::STOP))),
            Reply::Restarting(notes) => Ok(Event::Restarting(notes)),
            Reply::Ended(ending) => {
                if let Some(supervisor) = self.supervisor.as_ref().filter(|_| ending.box_stopped) {
                    // Reaping passes the box's CPU time up to `time cordon run`. It fails only if SIGCHLD is ignored.
                    let _ = supervisor.wait();
                }
                Ok(Event::Ended(ending))
            }
            other => Err(self.failure(other)),
        }
    }

    /// Signals the command or, as a terminal would, its whole process group.
    pub fn signal(&self, signal: Signal, to_group: bool) {
        // If the supervisor is gone, the next event says so.
        let _ = self.channel.send(&Request::Signal { number: signal.as_raw(), to_group });
    }

    /// Asks the box's processes to end, kills them after `grace`, and returns when the box has stopped.
    pub fn stop(&self, grace: Duration) -> Result<Vec<String>> {
        Ok(self.ask(&Request::Stop { grace })?.0)
    }

    pub fn suspend(&self) -> Result<Vec<String>> {
        Ok(self.ask(&Request::Suspend)?.0)
    }

    pub fn resume(&self) -> Result<()> {
        self.ask(&Request::Resume).map(drop)
    }

    /// Saves a running machine under `tag`.
    pub fn snapshot(&self, tag: &str) -> Result<()> {
        self.ask(&Request::Snapshot { tag: tag.into() }).map(drop)
    }

    /// Keeps the box from writing, starting a command or stopping, until this client is dropped or dies.
    pub fn hold_still(self) -> Result<Self> {
        self.ask(&Request::HoldStill).map(|_| self)
    }

    /// Returns the notes and the descriptors of a request that was carried out.
    fn ask(&self, request: &Request) -> Result<(Vec<String>, Vec<OwnedFd>)> {
        match self.exchange(request)? {
            (Reply::Done(notes), descriptors) => Ok((notes, descriptors)),
            (other, _) => Err(self.failure(other)),
        }
    }

    /// A supervisor that hangs up instead of answering has stopped its box.
    fn exchange(&self, request: &Request) -> Result<(Reply, Vec<OwnedFd>)> {
        tracing::debug!(name = %self.name, "asking the supervisor to {}", request.name());
        match self.channel.send(request) {
            Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                return Err(error::not_running(&self.name));
            }
            sent => sent.cannot("write to the box's supervisor")?,
        }
        self.receive()?.ok_or_else(|| error::not_running(&self.name))
    }

    /// For a client whose command is starting or running, and which a supervisor never leaves without a word.
    fn next_reply(&self) -> Result<Reply> {
        Ok(self.receive()?.ok_or_else(|| self.lost())?.0)
    }

    fn receive(&self) -> Result<Option<(Reply, Vec<OwnedFd>)>> {
        self.channel.try_receive().cannot(format_args!("hear from the supervisor of box \"{}\"", self.name))
    }

    /// The error for a reply other than the one that was hoped for.
    fn failure(&self, reply: Reply) -> Diagnostic {
        let name = &self.name;
        match reply {
            Reply::Failed(message) => Diagnostic::from_message(message),
            _ => Diagnostic::new(
                format_args!("the supervisor of box \"{name}\" has answered out of turn"),
                format_args!("this is a bug in cordon; please report it, with `cordon logs {name} --diagnostics`"),
            ),
        }
    }

    fn lost(&self) -> Diagnostic {
        let name = &self.name;
        Diagnostic::new(
            format_args!("the supervisor of box \"{name}\" has gone, and the box's processes with it"),
            format_args!("what they wrote is kept: see `cordon diff {name}`"),
        )
        .with_remedy(format_args!("`cordon logs {name} --diagnostics` may say why"))
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
