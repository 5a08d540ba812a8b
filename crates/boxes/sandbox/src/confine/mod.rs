//! Giving up privilege. Init does this once the box is built, and everything in the box inherits the result.
//!
//! Namespaces and the loss of capabilities are the first wall. Landlock and seccomp are a second, which holds should
//! the first have a gap.

pub(crate) mod filter;
pub(crate) mod jail;
mod wall;

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use cordon_base::{Context, Diagnostic, Result};
use cordon_sys::seccomp;
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::{
    CapabilitySet, CapabilitySets, remove_capability_from_bounding_set, set_capabilities, set_no_new_privs,
};

use crate::compat;

/// What root keeps in a box: power over the box's own files, processes and network, and over nothing else.
const ROOT_KEEPS: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::IPC_OWNER)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SYS_CHROOT);

/// Which of a command's calls its tracer sees.
#[derive(Clone, Copy)]
pub enum Tracing {
    /// The tracer enforces the wall and calls the helper. A filter's verdict would outrank it, and hide the call from it.
    EveryCall,
    /// The box keeps its own filter, and the command gets these rules too.
    Only { native: &'static [filter::Rule], i386: &'static [filter::Rule] },
}

#[derive(Clone, Copy)]
pub(crate) struct Confinement {
    /// `None` unless the box has a watcher.
    pub tracing: Option<Tracing>,
    /// What the box needs of the helper. `None` if it has none of the host's files.
    pub needs: Option<compat::Needs>,
    /// The processor quota is an affinity mask, which must then be fixed.
    pub pinned: bool,
}

impl Confinement {
    /// The seccomp program, with the helper's traps unless the tracer is to apply it.
    pub fn filter(self) -> Vec<seccomp::Instruction> {
        let (mut native, mut i386) = wall::rules(self.pinned);
        if let Some(traps) = self.needs.filter(|_| !self.leaves_wall_to_tracer()).map(compat::traps) {
            native.extend(traps.0);
            i386.extend(traps.1);
        }
        filter::compile(&native, &i386)
    }

    fn leaves_wall_to_tracer(self) -> bool {
        matches!(self.tracing, Some(Tracing::EveryCall))
    }

    /// In a command's process, once it has its tracer.
    pub fn set_traps(self) -> std::io::Result<()> {
        let Some(Tracing::Only { native, i386 }) = self.tracing else { return Ok(()) };
        seccomp::install(&filter::compile(native, i386))
    }

    /// Names may be made and removed only at and beneath the `writable` folders. Returns the descriptor of the notifier
    /// that the helper must serve, if there is one.
    pub fn apply(self, writable: &BTreeSet<PathBuf>) -> Result<Option<OwnedFd>> {
        set_no_new_privs(true).cannot("give up gaining privilege")?;
        // cordon's own processes in the box hold channels to the supervisor. This bars ptrace and /proc/PID/fd.
        set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot("protect init")?;
        let root = crate::tree::open_folder(CWD, "/").cannot("open the box's root")?;
        // `mq_open` reaches the box's queues by a mount of the kernel's own, which is beneath nothing.
        let queues = crate::tree::open_folder(&root, "dev/mqueue").ok();
        // The box may have removed one, or put a link in its place.
        let open =
            |path| openat2(CWD, path, OFlags::PATH | OFlags::DIRECTORY, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok();
        let all = AccessFs::from_all(ABI::V3) & !MAKE_DEVICE;
        let allowed = writable
            .iter()
            .filter_map(open)
            .chain(queues)
            .map(|folder| (folder, all))
            .chain([(root, all & !CHANGE_NAMES)]);
        landlock_rules()
            .and_then(|rules| rules.add_rules(allowed.map(|(folder, access)| Ok(PathBeneath::new(folder, access)))))
            .and_then(RulesetCreated::restrict_self)
            .map_err(no_landlock)?;
        drop_capabilities().cannot("drop capabilities")?;

        let installed = match self.needs {
            _ if self.leaves_wall_to_tracer() => Ok(None),
            Some(_) => seccomp::install_with_notifier(&self.filter()).map(Some),
            None => seccomp::install(&self.filter()).map(|()| None),
        };
        installed.map_err(|error| {
            Diagnostic::new(
                format_args!("cannot install a seccomp filter: {error}"),
                "cordon needs Linux 5.19 or later with CONFIG_SECCOMP_FILTER, and no other seccomp notifier above it",
            )
        })
    }
}

const MAKE_DEVICE: landlock::BitFlags<AccessFs> = landlock::make_bitflags!(AccessFs::{MakeChar | MakeBlock});
const CHANGE_NAMES: landlock::BitFlags<AccessFs> =
    landlock::make_bitflags!(AccessFs::{MakeDir | MakeReg | MakeSym | MakeFifo | MakeSock | RemoveDir | RemoveFile});

/// Files outside the box's root cannot be opened, even through a link in `/proc`, and mounts cannot be changed.
///
/// Landlock is required, not merely welcome: it alone stops a command from executing `/proc/self/exe`, which is the
/// host's own cordon, and so getting a handle on that file.
fn landlock_rules() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V2))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(ABI::V3))?
        .scope(Scope::from_all(ABI::V6))?
        .create()
}

/// Fails as starting a box would if the kernel lacks Landlock.
pub fn check_landlock() -> Result<()> {
    landlock_rules().map(drop).map_err(no_landlock)
}

fn no_landlock(error: RulesetError) -> Diagnostic {
    Diagnostic::new(
        format_args!("cannot use Landlock: {error}"),
        "cordon needs Linux 5.19 or later, with `landlock` in the lsm= list of the kernel's command line",
    )
}

fn drop_capabilities() -> rustix::io::Result<()> {
    let kept = if rustix::process::getuid().is_root() { ROOT_KEEPS } else { CapabilitySet::empty() };
    // By number, to include those that a newer kernel has.
    for capability in (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)).filter(|one| !kept.contains(*one)) {
        match remove_capability_from_bounding_set(capability) {
            Err(Errno::INVAL) => break,
            removed => removed?,
        }
    }
    let kept = kept & rustix::thread::capabilities(None)?.permitted;
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() })
}
