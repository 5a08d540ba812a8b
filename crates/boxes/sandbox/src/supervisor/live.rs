//! A running box as its supervisor holds it: brought up, used, and taken down.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use cordon_base::{Context, Diagnostic, Result};
use cordon_changes::BaseWriter;
use cordon_sys::process::Child;
use cordon_sys::seccomp::Notifier;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::guest::{Guest, GuestCommand};
use super::outfit::{Blast, BoxRoot, Disconnect, Held, Killer, Namespaces, Onlooker, Outfit, Siren, Watcher, held_pid};
use super::protocol::{Job, Removal};
use super::tap::TerminalFeed;
use crate::channel::Channel;
use crate::compat::{Helper, Needs};
use crate::confine::Confinement;
use crate::inside::{Launch, Prelude, Stdio, init, leader};
use crate::mounts::table::Mount;
use crate::mounts::{self, Follower, Imitation, MountPlan, RealHost, Wishes, scaffold};
use crate::processors::Processors;
use crate::quota::Enforcer;
use crate::sight::Sight;
use crate::store::Unseen;
use crate::store::remains::{self, Identity, Remains};
use crate::{Layers, LockedBox, Owner, userns};

pub(super) type Leader = Channel<leader::Order, leader::Report>;

/// Arguments beyond these are not looked at for folders that the command may write in.
const ARGUMENTS_CONSIDERED: usize = 32;

pub(super) struct LiveBox {
    pub init: Arc<Child>,
    pub killer: Killer,
    pub quotas: Enforcer,
    pub remains: Remains,
    pub guest: Option<Box<dyn Guest>>,
    /// What the box cannot see that the user may have meant it to.
    pub withheld: Vec<String>,
    orders: Channel<init::Order, init::Report>,
    confinement: Confinement,
    started: SystemTime,
    attached: Attached,
}

/// What works on the box from outside, once it is built.
#[derive(Default)]
struct Attached {
    root: Option<Arc<OwnedFd>>,
    /// Whoever lets go of one last waits for its teardown, or has to share a processor with it.
    namespaces: Vec<OwnedFd>,
    /// Started while the first client was still getting ready.
    spare_leader: Option<Leader>,
    helper: Option<Helper>,
    helper_thread: Option<JoinHandle<()>>,
    follower: Option<Follower>,
    network: Option<Disconnect>,
    prelude: Option<Prelude>,
    onlooker: Option<Box<dyn Onlooker>>,
    watcher: Option<Box<dyn Watcher>>,
    terminal_feed: Option<TerminalFeed>,
    /// For a watcher that holds output: the pty's master, and a pipe to the caller.
    held_terminal: Option<[OwnedFd; 2]>,
    siren: Option<Channel<(), Blast>>,
}

/// What the supervisor needs of the mount plan once the box is built.
struct Planned {
    imitation: Imitation,
    protected: BTreeSet<PathBuf>,
    /// Puts the record of the run on disk.
    syncing: JoinHandle<Result<()>>,
}

pub(super) struct Aftermath {
    /// What to tell the user, with failures as errors.
    pub notes: Vec<Result<String, String>>,
    pub is_alarmed: bool,
    pub restarts: bool,
    pub is_unwanted: bool,
    /// When the run began.
    pub started: SystemTime,
    /// Tearing the mounts down writes out all that anyone has written to their file system. Nobody need wait for that.
    pub namespaces: Vec<OwnedFd>,
}

impl LiveBox {
    /// Brings the box up, with no command yet. Returns notes for the user too.
    pub fn boot(locked: &LockedBox, first: Option<&Job>, mut outfit: Outfit) -> Result<(Self, Vec<String>)> {
        let started = SystemTime::now();
        let (mounts, layers) = (mounts::table::read()?, locked.layers()?);
        // A machine's memory is the size of its RAM.
        let quotas = if outfit.guest.is_some() { Enforcer::default() } else { Enforcer::new(locked, &mounts)? };
        let notes = Vec::from_iter(remains::take_warning(locked)?.into_iter().chain(quotas.explanation()));
        let tracing = outfit.watcher.as_ref().map(|watcher| watcher.tracing());
        let confinement = Confinement { tracing, needs: Some(Needs::of(&layers)), pinned: quotas.pins() };
        let remains = Remains { cgroups: quotas.cgroups(), ..Remains::default() };
        let (orders, far) = Channel::pair().cannot("make a socket")?;
        let processors = Processors::allowed();
        // A machine writes nothing through its box.
        let is_throwaway = first.is_some_and(|job| job.removal == Removal::Always) || outfit.guest.is_some();
        let init = userns::fork_init(locked.owner(), &[far.as_raw_fd()], || {
            init::main(far, locked, confinement, processors, is_throwaway)
        });
        let init = Arc::new(init.inspect_err(|_| remains.release_cgroups())?);
        processors.send_away(init.pid());

        let mut live = Self {
            killer: Killer { init: Arc::clone(&init), killed: Arc::default(), abandoned: Arc::default() },
            init,
            quotas,
            remains,
            guest: None,
            withheld: Vec::new(),
            orders,
            confinement,
            started,
            attached: Attached::default(),
        };
        let watcher = outfit.watcher.take();
        let first = first.map(|job| &job.launch);
        let built = live.order_build(locked, &layers, mounts, first, &mut outfit);
        match built.and_then(|planned| live.attach(locked, &layers, planned, outfit)) {
            Ok(more) => {
                live.attached.watcher = watcher;
                Ok((live, [notes, more].concat()))
            }
            Err(error) => {
                live.take_down(locked, Removal::Never, false);
                Err(error)
            }
        }
    }

    /// Plans the box's mounts, which only a process that still sees the host's users can do, and has init make them.
    fn order_build(
        &mut self,
        locked: &LockedBox,
        layers: &Layers,
        mut mounts: Vec<Mount>,
        first: Option<&Launch>,
        outfit: &mut Outfit,
    ) -> Result<Planned> {
        // Most mounts are deep in /sys, /run and the like, and planning need not weigh each path against them.
        mounts.retain(|mount| !mount.at.parent().is_some_and(mounts::is_own_folder));
        let Sight { hidden, given: mut files, veils, notes } = match outfit.guest {
            Some(_) => Sight::without_state(locked),
            None => Sight::new(locked, first, &mounts, outfit.has_way_out)?,
        };
        self.withheld = notes;
        files.extend(outfit.files.drain(..).filter(|(path, _)| !path.ancestors().any(|above| hidden.contains(above))));
        let root_inside = layers.owner_is_root_inside;
        files.extend(root_inside.then(|| (APT_SETTINGS.0.into(), APT_SETTINGS.1.into())));
        // The owner's groups may have changed since the box was made.
        let (owner, workplaces) = (&Owner::current(), &workplaces(first));
        let wishes =
            Wishes { owner, root_inside, mounts: &mounts, hidden: &hidden, workplaces, files: &files, veils: &veils };
        let mut plan = MountPlan::new(&RealHost::default(), &wishes);
        self.remains.scaffold = scaffold::poles(&plan);
        let closed = std::mem::take(&mut plan.closed);
        let (imitation, protected) = (Imitation::new(&plan, &wishes), plan.protected.clone());
        self.remains.init = Identity::of(self.init.pid()).cannot("identify the box's init")?;
        let unseen = Unseen {
            hidden: hidden.into_iter().chain(closed).filter(|path| !layers.hidden.contains(path)).collect(),
            shown: veils.values().flatten().filter(|path| !layers.shown.contains(*path)).cloned().collect(),
            veiled: veils.into_keys().filter(|path| !layers.veiled.contains(path)).collect(),
        };
        // First, so that the disk works while init's threads have the processors.
        let syncing = locked.begin_run(self.started, unseen, &self.remains)?;
        // If init has failed already, its answer says why.
        let _ = self.orders.send(&init::Order::Build(Box::new(plan)));
        Ok(Planned { imitation, protected, syncing })
    }

    /// Waits for init to build the box, and attaches to it everything that works from outside.
    fn attach(&mut self, locked: &LockedBox, layers: &Layers, planned: Planned, outfit: Outfit) -> Result<Vec<String>> {
        // Started now, while there is nothing to do but wait.
        let (to_helper, work) = mpsc::channel::<(Helper, Notifier)>();
        let serve = move || work.recv().map_or((), |(helper, notifier)| helper.serve(&notifier));
        let thread = thread::Builder::new().name("helper".into()).spawn(serve);
        self.attached.helper_thread = Some(thread.cannot("start a thread")?);
        let bases = BaseWriter::new(locked.layers_to_review()?);
        let died = || Diagnostic::new("the box's init died while starting", "see `cordon doctor`");
        let mut contexts = Vec::new();
        let (notes, handles) = loop {
            match self.orders.receive_with() {
                Some((init::Report::Mounted, more)) => contexts.extend(more),
                Some((init::Report::Booted(notes), handles)) => break (notes, handles),
                Some((init::Report::Failed(why), _)) => return Err(Diagnostic::from_message(why)),
                _ => return Err(died()),
            }
        };
        let mut handles = handles.into_iter();
        let mut next = || handles.next().ok_or_else(died);
        let (root, stage) = (Arc::new(next()?), next()?);
        let (mounts, ipc, network, user) = (next()?, next()?, next()?, next()?);
        self.quotas.apply(self.init.pid(), root.as_fd())?;
        self.attached.spare_leader = self.new_leader().ok();
        self.attached.helper = Some(Helper::new(Arc::clone(&root), layers, bases, planned.protected));
        self.attached.root = Some(Arc::clone(&root));
        self.attached.namespaces = [mounts, ipc].into_iter().chain(network.try_clone()).collect();
        // If there is nothing to serve, the thread ends.
        let _ = self.attached.helper.clone().zip(next().ok().map(Notifier::new)).map(|work| to_helper.send(work));
        if outfit.guest.is_none() {
            self.attached.follower =
                Some(Follower::start(planned.imitation, stage, contexts).cannot("start a thread")?);
        }
        planned.syncing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        locked.home().fill_reserve();
        let namespaces = Namespaces { network, user: (!locked.owner().privileged).then_some(user) };
        let onlooker = outfit.onlooker.map(|look| look(BoxRoot(root), &namespaces)).transpose();
        self.attached.onlooker = onlooker?;
        self.attached.prelude = outfit.prelude;
        if let Some(connect) = outfit.network {
            self.attached.network = Some(connect(namespaces)?);
        }
        if let Some(guest) = outfit.guest {
            let (siren, far) = Channel::pair().cannot("make a socket")?;
            self.attached.siren = Some(siren);
            let started = self.guest.insert(guest).start(self.killer.clone(), Siren(Channel::new(far)));
            started?;
        }
        Ok(notes)
    }

    fn new_leader(&self) -> io::Result<Leader> {
        let (leader, far) = Leader::pair()?;
        self.orders.send_with(&init::Order::Lead, &[far.as_fd()]).map(|()| leader.impatient())
    }

    /// What the box's watcher is doing, if it has one.
    pub fn watched(&self) -> Option<&'static str> {
        self.attached.watcher.as_ref().map(|watcher| watcher.doing()).or_else(|| self.guest.as_ref()?.watched())
    }

    /// Readable once init is ending.
    pub fn lifeline(&self) -> BorrowedFd<'_> {
        self.orders.as_fd()
    }

    /// Readable when the watcher has halted the box, or let go of its siren.
    pub fn siren(&self) -> Option<BorrowedFd<'_>> {
        self.attached.siren.as_ref().map(AsFd::as_fd)
    }

    pub fn hear_siren(&mut self) -> Option<Blast> {
        let siren = self.attached.siren.take()?;
        let blast = siren.receive()?;
        self.attached.siren = (!blast.is_halted).then_some(siren);
        Some(blast)
    }

    pub fn set_suspended(&self, is_suspended: bool) {
        self.attached.onlooker.iter().for_each(|onlooker| onlooker.set_suspended(is_suspended));
    }

    pub fn open_file(&self, path: &Path) -> Result<Vec<OwnedFd>> {
        let root = self.attached.root.clone().map(BoxRoot).ok_or(io::ErrorKind::NotFound.into());
        Ok(vec![root.and_then(|root| root.open(path)).cannot_at("open the box's", path)?.into()])
    }

    /// The master of a new pty. In a watched box, also a socket on which to tell the watcher what it shows, and then
    /// perhaps a pipe from which to read that.
    pub fn open_terminal(&mut self) -> Result<Vec<OwnedFd>> {
        let root = self.attached.root.as_deref().ok_or(io::ErrorKind::NotFound).cannot("open a terminal")?;
        let (flags, resolve) =
            (OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
        let master =
            openat2(root, "dev/pts/ptmx", flags, Mode::empty(), resolve).cannot("open a terminal in the box")?;
        let Some(watcher) = &self.attached.watcher else { return Ok(vec![master]) };
        let (feed, tap) = Channel::pair().cannot("make a socket")?;
        self.attached.terminal_feed = Some(TerminalFeed(feed));
        if !watcher.holds_output() {
            return Ok(vec![master, tap]);
        }
        let (screen, into) = io::pipe().cannot("make a pipe")?;
        self.attached.held_terminal = Some([master.try_clone().cannot("open a terminal")?, into.into()]);
        Ok(vec![master, tap, screen.into()])
    }

    /// Starts a command, under the watcher if there is one. Its leader reports on it from here on.
    pub fn launch(&mut self, mut launch: Launch, mut stdio: Stdio, is_service: bool) -> Result<Leader> {
        if let Some(guest) = &mut self.guest {
            let (leader, far) = Leader::pair().cannot("make a socket")?;
            let launched = guest.launch(launch, stdio, is_service, GuestCommand(Channel::new(far)));
            return launched.map(|()| leader);
        }
        let no_room = |error| {
            Diagnostic::new(format_args!("cannot start the command: {error}"), "the box may be at its --pids quota")
        };
        let leader = self.attached.spare_leader.take().map_or_else(|| self.new_leader(), Ok).map_err(no_room)?;
        if let Some(watcher) = &mut self.attached.watcher {
            let [input, output, error] = stdio.streams;
            let routed = watcher.route([output, error], self.attached.held_terminal.take());
            let [output, error] = routed.cannot("hold the command's output")?;
            stdio.streams = [input, output, error];
        }
        let (wiring, mut descriptors) = stdio.parts();
        let argv = launch.argv.clone();
        self.attached.prelude.iter().for_each(|prelude| prelude.fit(&mut launch));
        let order = leader::Order::Launch { launch, wiring };
        let Some(watcher) = &mut self.attached.watcher else {
            return leader.send_with(&order, &descriptors).map(|()| leader).map_err(no_room);
        };
        let (hold, far) = UnixStream::pair().cannot("make a socket")?;
        rustix::net::sockopt::set_socket_passcred(&hold, true).cannot("make a socket")?;
        descriptors.push(far.as_fd());
        leader.send_with(&order, &descriptors).map_err(no_room)?;
        drop(far);
        let hold = OwnedFd::from(hold);
        if let Some(pid) = held_pid(&hold) {
            let (siren, far) = Channel::pair().cannot("make a socket")?;
            self.attached.siren = Some(siren);
            let held = Held {
                pid,
                argv,
                wall: self.confinement.filter(),
                helper: self.attached.helper.clone(),
                killer: self.killer.clone(),
                siren: Some(Siren(Channel::new(far))),
                terminal: self.attached.terminal_feed.take(),
                hold,
            };
            watcher.watch(held)?;
        }
        Ok(leader)
    }

    /// Whether what commands print waits for their watcher's leave.
    pub fn holds_output(&self) -> bool {
        self.attached.watcher.as_ref().is_some_and(|watcher| watcher.holds_output())
    }

    /// Asks every process in the box to end, within `grace`.
    pub fn terminate(&mut self, grace: Duration) {
        self.attached.spare_leader = None;
        if let Some(guest) = &mut self.guest {
            guest.terminate(grace);
        } else if self.orders.send(&init::Order::Terminate).is_err() {
            self.killer.kill();
        }
    }

    /// Lets a watcher know that the kill which follows is no end of the command's own.
    pub fn abandon(&self) {
        self.killer.abandoned.store(true, Ordering::SeqCst);
    }

    /// Kills what is left of the box and clears up, unless it is to be removed.
    pub fn take_down(self, locked: &LockedBox, removal: Removal, may_restart: bool) -> Aftermath {
        self.killer.kill();
        let is_untouched = || {
            removal == Removal::IfUnchanged
                && scaffold::is_all_there_is(locked.folder(), &self.remains.scaffold, locked.owner())
        };
        // With nobody left to write, the look need not wait for the kernel to take init apart.
        let was_untouched = matches!(self.orders.receive(), Some(init::Report::Emptied)).then(is_untouched);
        let _ = self.init.wait();
        let mut notes = self.quotas.finish();
        drop(self.attached.onlooker);
        // The last of the network's output may yet raise an alarm.
        let refusals = self.attached.network.map(|disconnect| disconnect());
        tracing::debug!("the processes and the network are gone");
        let parting = self.attached.watcher.map(|watcher| watcher.finish());
        let parting = parting.or(self.guest.map(|guest| guest.finish())).unwrap_or_default();
        notes.extend(parting.notes.into_iter().chain(refusals.into_iter().flatten().map(Ok)));
        let _ = self.attached.helper_thread.map(JoinHandle::join);
        let followed = self.attached.follower.map(Follower::finish).transpose();
        notes.extend(followed.cannot("keep the box's view of the host fresh").err().map(|error| Ok(error.to_string())));

        let restarts = may_restart && parting.wants_restart && notes.iter().all(Result::is_ok);
        drop((self.attached.helper, self.attached.root));
        let is_unwanted =
            !parting.is_alarmed && (removal == Removal::Always || was_untouched.unwrap_or_else(is_untouched));
        if is_unwanted {
            self.remains.release_cgroups();
        } else {
            tracing::info!("writing the box's files to disk");
            notes.extend(self.remains.stop_cleanly(locked, self.started).err().map(|error| Err(error.to_string())));
        }
        Aftermath {
            notes,
            is_alarmed: parting.is_alarmed,
            restarts,
            is_unwanted,
            started: self.started,
            namespaces: self.attached.namespaces,
        }
    }
}

/// apt insists on becoming its own user to download, and a rootless box has only one user.
const APT_SETTINGS: (&str, &str) = ("/etc/apt/apt.conf.d/00cordon", "APT::Sandbox::User \"root\";\n");

/// The folders that `launch` is likely to write in: home, its working directory, and those that it is given.
fn workplaces(launch: Option<&Launch>) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(std::env::home_dir());
    paths.extend(launch.map(|launch| launch.cwd.clone()).or_else(|| std::env::current_dir().ok()));
    if let Some(launch) = launch {
        let variables = ["HOME", "TMPDIR"].into_iter().filter_map(|name| launch.variable(name));
        let arguments = launch.argv.iter().skip(1).take(ARGUMENTS_CONSIDERED).map(AsRef::as_ref);
        paths.extend(variables.chain(arguments).map(|path| launch.cwd.join(path)));
    }
    let nearest_folder = |path: &PathBuf| path.ancestors().find(|above| above.is_dir()).map(Path::canonicalize)?.ok();
    paths.iter().filter_map(nearest_folder).collect::<BTreeSet<_>>().into_iter().collect()
}
