//! A box's file system.
//!
//! [`Visibility`] decides what the box may see of the host. A [`MountPlan`] turns that into overlays, and a [`Stage`]
//! mounts them in the box's init. While the box runs, the [`CopyUpHelper`] sees each change before overlayfs does, and
//! the [`Refresher`] keeps the view of the host up to date.

mod copy_up;
mod layers;
mod mounts;
mod project;
mod visibility;

pub use copy_up::{CopyUpHelper, HelpLevel, Nesting, Verdict};
pub use layers::{HiddenPaths, Layers};
pub use mounts::{
    Entered, Imitation, MountPlan, Mounter, OwnMounts, PlanInputs, RealHost, Refresher, Stage, enter_plain_root,
    is_own_directory, scaffold,
};
pub use project::working_project;
pub use visibility::{
    Privacy, Visibility, VisibilityInputs, check_pattern, is_pattern, repository_directory, resolve_links,
};
