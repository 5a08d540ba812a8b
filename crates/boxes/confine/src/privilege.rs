//! Giving up privilege. Init does this once the box is built, and everything in the box inherits the result.

use std::collections::BTreeSet;
use std::path::PathBuf;

use cordon_base::{Context, Diagnostic, Result};
use cordon_sys::tree::open_directory;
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

/// Confines this process to its root for good. It may make and remove names only at and beneath the `writable` directories.
///
/// A box that is to make mounts can have no Landlock, and gives no directories. This program must then be running from a
/// [sealed copy](cordon_sys::sealed).
pub fn drop_privilege(writable: Option<&BTreeSet<PathBuf>>) -> Result<()> {
    set_no_new_privs(true).cannot("give up gaining privilege")?;
    // cordon's own processes in the box hold channels to the supervisor. This bars ptrace and /proc/PID/fd.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot("protect init")?;
    match writable {
        Some(writable) => restrict_files(writable)?,
        None if cordon_sys::sealed::is_running_sealed() => {}
        None => return Err(Diagnostic::new("the box's options have just changed to --nested", "try again")),
    }
    drop_capabilities().cannot("drop capabilities")
}

fn restrict_files(writable: &BTreeSet<PathBuf>) -> Result<()> {
    let root = open_directory(CWD, "/").cannot("open the box's root")?;
    // A directory that cannot be opened gets no rule, and so stays closed. The box may have removed one, or put a link in
    // its place.
    let open =
        |path| openat2(CWD, path, OFlags::PATH | OFlags::DIRECTORY, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok();
    // `mq_open` reaches the box's queues by a mount of the kernel's own, which is beneath nothing.
    let queues = open_directory(&root, "dev/mqueue").ok();
    let all = AccessFs::from_all(ABI::V3) & !MAKE_DEVICE;
    let allowed = writable
        .iter()
        .filter_map(open)
        .chain(queues)
        .map(|directory| (directory, all))
        .chain([(root, all & !CHANGE_NAMES)]);
    landlock_rules()
        .and_then(|rules| rules.add_rules(allowed.map(|(directory, access)| Ok(PathBeneath::new(directory, access)))))
        .and_then(RulesetCreated::restrict_self)
        .map(drop)
        .map_err(no_landlock)
}

const MAKE_DEVICE: landlock::BitFlags<AccessFs> = landlock::make_bitflags!(AccessFs::{MakeChar | MakeBlock});
const CHANGE_NAMES: landlock::BitFlags<AccessFs> =
    landlock::make_bitflags!(AccessFs::{MakeDir | MakeReg | MakeSym | MakeFifo | MakeSock | RemoveDir | RemoveFile});

/// Files outside the box's root cannot be opened, even through a link in `/proc`, and mounts cannot be changed.
///
/// Landlock is required, not merely welcome: it alone stops a command from executing `/proc/self/exe`, which is the
/// host's own cordon, and so getting a handle on that file.
pub(crate) fn landlock_rules() -> Result<RulesetCreated, RulesetError> {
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

pub(crate) fn no_landlock(error: RulesetError) -> Diagnostic {
    Diagnostic::new(
        format_args!("cannot use Landlock: {error}"),
        "cordon needs Linux 6.1 or later, with `landlock` in the lsm= list of the kernel's command line",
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
