//! The one place that tells the kinds of box apart.

use cordon_store::BoxOptions;

use crate::kind::Kind;
use crate::machine::MachineKind;
use crate::processes::ProcessKind;

pub fn kind_of(options: &BoxOptions) -> &'static dyn Kind {
    if options.machine { &MachineKind } else { &ProcessKind }
}
