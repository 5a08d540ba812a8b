//! One run, checked and complete.

use cordon_store::{BoxName, BoxOptions};
use cordon_supervisor::Removal;
use cordon_sys::command::CommandSpec;

use super::protection::{Dropped, Protection};

/// All that [`run`](crate::run()) needs. What outlives the run is stored as a
/// [`ServiceDefinition`](super::ServiceDefinition), which has a version, and in the box's own options.
#[derive(Clone, Debug, PartialEq)]
pub struct RunSpec {
    /// The box to use, which is made if there is none. `None` asks for a new one.
    pub name: Option<BoxName>,
    /// These are laid over the options that the box remembers.
    pub options: BoxOptions,
    /// Its variables are all that the caller has. Credentials are taken out when it starts.
    pub command: CommandSpec,
    pub removal: Removal,
    /// Whether the command becomes the box's service.
    pub detach: bool,
    pub protection: Protection,
    /// A service inherits the protection of the one that it replaces, but for these.
    pub dropped: Dropped,
}
