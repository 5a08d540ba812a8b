//! Bringing a sandbox up.
//!
//! A start takes a few milliseconds, and three parties share them: init makes the namespaces and then the mounts, the
//! supervisor plans those mounts meanwhile, and a thread waits for the disk.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::SystemTime;

use cordon_base::{Context, Diagnostic, Result};
use cordon_boxfs::{HelpLevel, HiddenPaths, Layers, Mounter, Nesting, OwnMounts, scaffold};
use cordon_confine::quota::Enforcer;
use cordon_confine::seccomp::Filter;
use cordon_confine::{denylist, namespaces};
use cordon_store::{ActiveRun, LockedBox, error};
use cordon_supervisor::{Outcome, Removal};
use cordon_sys::cpus::Cpus;
use cordon_sys::mount_table::{self, Mount};
use rustix::io::Errno;

use crate::host_view::{self, Overlays, PendingView};
use crate::init::{Init, InitChannel, Order, Report, RootKind, Seccomp};
use crate::sandbox::Sandbox;
use crate::spawner::Spawner;
use crate::{Attach, BoxRoot, Config, HostRoot, KillSwitch, Namespaces, Root, Tracing};

pub struct BootedSandbox {
    pub sandbox: Sandbox,
    /// What to tell the user now.
    pub notes: Vec<String>,
    /// What the box cannot see that the user may have meant it to.
    pub withheld: Vec<String>,
}

/// Brings the box up, with no command yet. This process must have one thread, or a fork server.
pub fn boot(locked: &LockedBox, config: Config) -> Result<BootedSandbox> {
    let Config { root, network, quotas, tracer, attachments, prelude, interpreters, late_savers } = config;
    let started = SystemTime::now();
    let mounts = mount_table::read()?;
    let layers = locked.layers()?;
    let mut notes = Vec::from_iter(ActiveRun::take_warning(locked)?);
    let quotas = Enforcer::new(&quotas, locked.name().as_str(), locked.path(), locked.owner(), &mounts)?;
    notes.extend(quotas.explanation());
    let run = ActiveRun::new(started, quotas.cgroups());

    let tracing = tracer.as_ref().map(|tracer| tracer.tracing());
    let spawned = nesting_for(&root, locked).and_then(|nesting| {
        let (filter, seccomp) = choose_filter(&root, &layers, tracing.as_ref(), quotas.pins(), &nesting);
        Ok((spawn_init(locked, &root, network, seccomp)?, filter, nesting))
    });
    let ((init, kill_switch), filter, nesting) = match spawned {
        Ok(spawned) => spawned,
        Err(error) => {
            run.discard();
            return Err(error);
        }
    };
    let traps = match tracing {
        Some(Tracing::Only(rules)) => Some(Filter::new(&rules)),
        Some(Tracing::EverySyscall) | None => None,
    };
    let spawner = Spawner::new(tracer, filter, traps, prelude, interpreters);
    let sandbox = Sandbox::new(init, kill_switch, run, quotas, spawner, late_savers);
    let mut booted = BootedSandbox { sandbox, notes, withheld: Vec::new() };
    match booted.build(locked, &layers, mounts, root, attachments, nesting) {
        Ok(()) => Ok(booted),
        Err(error) => {
            booted.sandbox.take_down(locked, Removal::Never, Outcome::default);
            Err(error)
        }
    }
}

fn is_nested(root: &Root) -> bool {
    matches!(root, Root::Host(HostRoot { is_nested: true, .. }))
}

fn nesting_for(root: &Root, locked: &LockedBox) -> Result<Nesting> {
    if !is_nested(root) {
        return Ok(Nesting::Refused(false.into()));
    }
    Mounter::start(locked.owner().uid == 0).map(Nesting::Allowed).cannot("start the box's mounter")
}

/// Returns the box's filter, and what init is to do about it.
fn choose_filter(
    root: &Root,
    layers: &Layers,
    tracing: Option<&Tracing>,
    is_pinned: bool,
    nesting: &Nesting,
) -> (Filter, Seccomp) {
    let mut rules = denylist::rules(is_pinned, is_nested(root));
    let install = match (tracing, root) {
        (Some(Tracing::EverySyscall), _) => |_| Seccomp::LeftToTracer,
        (_, Root::Host(_)) => {
            let denied = std::mem::replace(&mut rules, nesting.traps());
            rules.extend(denied);
            rules.extend(HelpLevel::of(layers).traps());
            Seccomp::Notifying
        }
        (_, Root::Directory(_) | Root::Empty) => Seccomp::Plain,
    };
    let filter = Filter::new(&rules);
    (filter.clone(), install(filter))
}

fn spawn_init(
    locked: &LockedBox,
    root: &Root,
    network: Option<OwnedFd>,
    seccomp: Seccomp,
) -> Result<(InitChannel, KillSwitch)> {
    let is_nested = is_nested(root);
    let root = match root {
        Root::Host(host) => RootKind::Overlays { is_throwaway: host.is_throwaway },
        Root::Directory(tree) => RootKind::Directory(tree.clone()),
        Root::Empty => RootKind::Empty,
    };
    let own_mounts = OwnMounts {
        name: locked.name().to_string(),
        owner: locked.owner().clone(),
        as_root: locked.options().root,
        has_own_network: network.is_none(),
    };
    let cpus = Cpus::allowed();
    let init = Init { store: PathBuf::from(locked.path()), root, own_mounts, seccomp, cpus, is_nested };
    let (channel, far) = InitChannel::pair().cannot("make a socket")?;
    let process = namespaces::spawn_init(locked.owner(), init, [far].into_iter().chain(network).collect())?;
    tracing::debug!(pid = process.pid().as_raw_pid(), "init has started");
    cpus.send_away(process.pid());
    Ok((channel, KillSwitch::new(process)))
}

impl BootedSandbox {
    /// Has init build the box, and attaches to it everything that works from outside.
    fn build(
        &mut self,
        locked: &LockedBox,
        layers: &Layers,
        mounts: Vec<Mount>,
        root: Root,
        attachments: Vec<Attach>,
        nesting: Nesting,
    ) -> Result<()> {
        let (syncing, view) = self.order_mounts(locked, layers, mounts, root)?;
        let sandbox = &mut self.sandbox;
        let Handles { notes, root, mount_namespace, ipc_namespace, network, user, overlays } =
            Handles::receive(&sandbox.init, locked)?;
        self.notes.extend(notes);
        sandbox.quotas.apply(sandbox.kill_switch.init().pid(), root.as_fd())?;
        sandbox.spawner.prepare_session(&sandbox.init);
        let root = BoxRoot(Arc::new(root));
        sandbox.namespaces =
            vec![mount_namespace, ipc_namespace, network.try_clone().cannot("keep the box's network")?];
        if let Some(view) = view {
            let (overlays, is_killed) = (overlays.ok_or_else(init_died)?, sandbox.kill_switch.cancellation());
            sandbox.view = Some(view.serve(Arc::clone(&root.0), layers, overlays, is_killed, nesting)?);
        }
        syncing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        locked.home().fill_reserve();

        let namespaces = Namespaces { network, user: (!locked.owner().privileged).then_some(user) };
        for attach in attachments {
            sandbox.attachments.push(attach(&root, &namespaces)?);
        }
        sandbox.root = Some(root);
        Ok(())
    }

    /// Returns the thread that puts the record of the run on disk.
    fn order_mounts(
        &mut self,
        locked: &LockedBox,
        layers: &Layers,
        mounts: Vec<Mount>,
        root: Root,
    ) -> Result<(JoinHandle<Result<()>>, Option<PendingView>)> {
        let Sandbox { init, kill_switch, run, .. } = &mut self.sandbox;
        let pid = kill_switch.init().pid();
        let Root::Host(root) = root else {
            return Ok((run.begin(locked, pid, Vec::new(), HiddenPaths::default())?, None));
        };
        let plan = host_view::plan(locked, layers, mounts, root)?;
        self.withheld = plan.withheld;
        // First, so that the disk works while init's threads have the CPUs.
        let syncing = run.begin(locked, pid, scaffold::of(&plan.mounts), plan.new_paths)?;
        let protected = plan.mounts.protected.clone();
        match init.send(&Order::Mount(Box::new(plan.mounts))) {
            // Init has failed already, and its report says why.
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {}
            sent => sent.cannot("reach the box's init")?,
        }
        Ok((syncing, Some(PendingView::new(locked, plan.imitation, protected)?)))
    }
}

/// What init hands over once it has built the box.
struct Handles {
    notes: Vec<String>,
    root: OwnedFd,
    mount_namespace: OwnedFd,
    ipc_namespace: OwnedFd,
    network: OwnedFd,
    user: OwnedFd,
    overlays: Option<Overlays>,
}

impl Handles {
    fn receive(init: &InitChannel, locked: &LockedBox) -> Result<Self> {
        let mut stage = None;
        let mut contexts = Vec::new();
        let (notes, handles) = loop {
            match init.try_receive().cannot("hear from the box's init")? {
                Some((Report::Staged, mut descriptors)) => stage = descriptors.pop(),
                Some((Report::Mounted, more)) => contexts.extend(more),
                Some((Report::Booted(notes), handles)) => break (notes, handles),
                Some((Report::Failed(error), _)) if error.is_errno(Errno::BUSY) => {
                    return Err(error::busy(locked.name()));
                }
                Some((Report::Failed(error), _)) => return Err(error),
                Some((Report::Emptied, _)) | None => return Err(init_died()),
            }
        };
        let mut handles = handles.into_iter();
        let mut next = || handles.next().ok_or_else(init_died);
        Ok(Self {
            notes,
            root: next()?,
            mount_namespace: next()?,
            ipc_namespace: next()?,
            network: next()?,
            user: next()?,
            overlays: stage.map(|stage| Overlays { stage, contexts, notifier: handles.next() }),
        })
    }
}

fn init_died() -> Diagnostic {
    Diagnostic::new("the box's init died while starting", "see `cordon doctor`")
}
