//! What cordon keeps on disk about boxes.
//!
//! ```text
//! $CORDON_HOME/boxes/NAME/    locked with flock(2) by whoever runs or changes the box
//!     box.json                format version, owner, remembered options
//!     history                 a line of JSON for each start and each clean stop
//!     upper/                  the box's changes, laid out like `/`; see `Layers`
//!     ledger, bases           what the box started from at each path; see `cordon_changes`
//!     originals/              the text of those files
//!     machine/                a machine's kernel, disk and snapshots
//!     work/                   overlayfs's own scratch space, one folder for each overlay
//!     service.json            the command that `start` runs
//!     output, output.old      what the service printed
//!     remains                 what a running box must clear up; here afterwards only if it did not stop cleanly
//!     unclean                 exists from such a stop until the next start has told the user
//!     torn                    exists from then on, for as long as the box has any change
//!     control                 the supervisor's socket
//!     suspended               exists while the box is suspended
//! ```
//!
//! Every later release opens these. Add fields, with defaults; never change the meaning of one.

mod clone;
mod history;
mod home;
mod layers;
mod name;
mod options;
pub(crate) mod remains;
mod reserve;
mod stored;

pub(crate) use history::Unseen;
pub use home::Home;
pub use layers::{Layers, Owner};
pub use name::BoxName;
pub use options::{BoxOptions, GuardRules, Quotas};
pub use stored::{LockedBox, State, StoredBox};
