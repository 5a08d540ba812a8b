//! What cordon keeps on disk about boxes.
//!
//! ```text
//! $CORDON_HOME/boxes/NAME/    locked with flock(2) by whoever runs or changes the box
//!     box.json                format version, owner, remembered options
//!     history                 a line of JSON for each start and each clean stop
//!     upper/                  the box's changes, laid out like `/`; see `cordon_boxfs::Layers`
//!     ledger, bases           what the box started from at each path; see `cordon_changes`
//!     originals/              the text of those files
//!     pins/N/                 a pinned folder: `pin.json` says which, and `copy/` is what the box sees there
//!     snapshots/              `TAG` lists the changes as they were, and `files.d/` has the contents for all of those
//!     restoring/              while a snapshot is being restored, what that is to put in place
//!     machine/                a machine's kernel, disk and snapshots
//!     work/                   overlayfs's own scratch space, one directory for each overlay
//!     service.json            what `start` runs; see `cordon_runtime::RunSpec`
//!     saved/                  while a run may be restarted, the changes as they were before it
//!     output, output.old      what the service printed
//!     remains                 what a running box must clean up; here afterwards only if it did not stop cleanly
//!     unclean                 exists from such a stop until the next start has told the user
//!     torn                    exists from then on, for as long as the box has any change
//!     control                 the supervisor's socket
//!     suspended               exists while the box is suspended
//! ```
//!
//! Every later release opens these. Add fields, with defaults; never change the meaning of one.

mod attributes;
mod backup;
mod cleanup;
mod clone;
mod copy;
pub mod error;
mod history;
mod home;
mod layout;
mod locked;
mod manifest;
mod name;
mod options;
mod pins;
mod reserve;
mod run;
mod scratch;
mod screen;
mod snapshots;
mod stored;

pub use backup::Backup;
pub use clone::{clone_box, copy_description, restore_box};
pub use home::Home;
pub use locked::LockedBox;
pub use name::BoxName;
pub use options::{BoxOptions, GuardRules};
pub use pins::Pinner;
pub use run::ActiveRun;
pub use scratch::Scratch;
pub use screen::ScreenSize;
pub use snapshots::Snapshots;
pub use stored::{State, StoredBox};
