//! One run, checked and complete.

use cordon_store::{BoxName, BoxOptions};
use cordon_supervisor::Removal;
use cordon_sys::command::CommandSpec;

use super::protection::{Dropped, Protection};

/// All that [`run`](crate::run()) needs. That of a service is [stored](super::stored), so that it can be started again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunSpec {
    /// The box to use, which is made if there is none. `None` asks for a new one.
    pub name: Option<BoxName>,
    /// These are laid over the options that the box remembers.
    pub options: BoxOptions,
    /// Its variables are all that the caller has. Credentials are taken out when it starts.
    pub command: CommandSpec,
    /// The variables that hold the credentials which it does get. They are named when it starts, and never stored.
    pub credentials: Vec<String>,
    pub removal: Removal,
    /// Whether the command becomes the box's service.
    pub detach: bool,
    /// Whether a service gets a terminal.
    pub tty: bool,
    pub protection: Protection,
    /// A service inherits the protection of the one that it replaces, but for these.
    pub dropped: Dropped,
}

impl RunSpec {
    /// The version of the stored form. Raise it with any change to that, and give the old one a migration and a fixture.
    pub const VERSION: u64 = 2;
}
