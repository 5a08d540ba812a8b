//! The supervisor's part in a root that is a view of the host: planning its mounts, and serving them while the box runs.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use cordon_base::{Cancellation, Context, Note, Result};
use cordon_boxfs::{
    CopyUpHelper, HiddenPaths, Imitation, Layers, MountPlan, Nesting, PlanInputs, RealHost, Refresher, Visibility,
    VisibilityInputs, is_own_directory, scaffold,
};
use cordon_changes::{BaseWriter, Pins};
use cordon_confine::Owner;
use cordon_store::{Home, LockedBox};
use cordon_sys::mount_table::Mount;
use cordon_sys::seccomp::Notifier;

use crate::{HostRoot, workplaces};

pub struct Plan {
    pub mounts: MountPlan,
    pub imitation: Imitation,
    /// What no earlier run has hidden, veiled or shown.
    pub new_paths: HiddenPaths,
    /// What the box cannot see that the user may have meant it to.
    pub withheld: Vec<String>,
}

/// The host's mounts that bear on a box.
pub fn relevant(mut mounts: Vec<Mount>) -> Vec<Mount> {
    // Most mounts are deep in /sys, /run and the like, and planning need not weigh each path against them.
    mounts.retain(|mount| !is_own_directory(&mount.at) || !mount.at.parent().is_some_and(is_own_directory));
    mounts.retain(|mount| is_own_directory(&mount.at) || !mount.is_covered());
    mounts
}

pub fn visibility(
    locked: &LockedBox,
    root: &HostRoot,
    mounts: &[Mount],
    pins: &Pins,
    to_pin: &[PathBuf],
) -> Result<Visibility> {
    let options = locked.options();
    Visibility::new(&VisibilityInputs {
        owner: locked.owner(),
        as_root: options.root,
        hide: &options.hide,
        expose: &options.expose,
        pins,
        to_pin,
        state: locked.home().path(),
        usual_state: Home::usual_path().and_then(|path| path.canonicalize().ok()),
        command: root.command.as_ref(),
        mounts,
        has_way_out: root.has_way_out,
    })
}

/// Plans the box's mounts, which only a process that still sees the host's users can do.
pub fn plan(locked: &LockedBox, layers: &Layers, mounts: Vec<Mount>, root: HostRoot) -> Result<Plan> {
    let (mounts, pins) = (relevant(mounts), &layers.pins);
    let Visibility { hidden, given: mut files, veils, foreign, adopted, in_run, notes } =
        visibility(locked, &root, &mounts, pins, &[])?;
    files.extend(root.files.into_iter().filter(|(path, _)| !path.ancestors().any(|above| hidden.contains(above))));
    let inputs = PlanInputs {
        // The owner's groups may have changed since the box was made.
        owner: &Owner::current(),
        root_inside: layers.owner_is_root_inside,
        mounts: &mounts,
        hidden: &hidden,
        pins,
        workplaces: &workplaces::find(root.command.as_ref(), &locked.options().expose, locked.owner()),
        foreign: &foreign,
        adopted: &adopted,
        in_run: &in_run,
        files: &files,
        veils: &veils,
    };
    let mut plan = MountPlan::new(&RealHost::with_pins(pins.clone()), &inputs);
    scaffold::keep_earlier_overlays(&mut plan, layers);
    let imitation = Imitation::new(&plan, &inputs);
    let closed = std::mem::take(&mut plan.closed);
    let new_paths = HiddenPaths {
        hidden: hidden.into_iter().chain(closed).filter(|path| !layers.hidden.contains(path)).collect(),
        shown: veils.values().flatten().filter(|path| !layers.shown.contains(*path)).cloned().collect(),
        veiled: veils.into_keys().filter(|path| !layers.veiled.contains(path)).collect(),
    };
    Ok(Plan { mounts: plan, imitation, new_paths, withheld: notes })
}

/// All of a [`HostView`] that can be got ready while init is still mounting.
pub struct PendingView {
    imitation: Imitation,
    protected: BTreeSet<PathBuf>,
    bases: BaseWriter,
    to_helper: mpsc::Sender<(CopyUpHelper, Notifier)>,
    helper_thread: JoinHandle<()>,
}

/// What init hands over of the overlays.
pub struct Overlays {
    pub stage: OwnedFd,
    pub contexts: Vec<OwnedFd>,
    /// `None` if the tracer calls the helper.
    pub notifier: Option<OwnedFd>,
}

impl PendingView {
    pub fn new(locked: &LockedBox, imitation: Imitation, protected: BTreeSet<PathBuf>) -> Result<Self> {
        let (to_helper, work) = mpsc::channel::<(CopyUpHelper, Notifier)>();
        let serve = move || {
            if let Ok((helper, notifier)) = work.recv() {
                helper.serve(&notifier);
            }
        };
        let helper_thread = thread::Builder::new().name("helper".into()).spawn(serve).cannot("start a thread")?;
        let bases = BaseWriter::new(locked.layers_to_review()?);
        Ok(Self { imitation, protected, bases, to_helper, helper_thread })
    }

    pub fn serve(
        self,
        root: Arc<OwnedFd>,
        layers: &Layers,
        overlays: Overlays,
        is_killed: Cancellation,
        nesting: Nesting,
    ) -> Result<HostView> {
        let helper = CopyUpHelper::new(root, layers, self.bases, self.protected, is_killed, nesting);
        let refresher = Refresher::start(self.imitation, overlays.stage, overlays.contexts).cannot("start a thread")?;
        if let Some(notifier) = overlays.notifier {
            self.to_helper.send((helper.clone(), Notifier::new(notifier))).expect("the helper's thread waits for this");
        }
        Ok(HostView { helper, helper_thread: self.helper_thread, refresher })
    }
}

/// The threads that serve a box's overlays.
pub struct HostView {
    pub helper: CopyUpHelper,
    helper_thread: JoinHandle<()>,
    refresher: Refresher,
}

impl HostView {
    /// Lets go of the overlays. The box's processes must be gone.
    pub fn finish(self) -> Option<Note> {
        self.helper_thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        self.refresher.finish().cannot("keep the box's view of the host fresh").err().map(Note::info)
    }
}
