//! What a run is, and the ways in which users say that.

mod options;
pub mod policy;
pub mod profiles;
mod protection;
mod run_spec;
pub mod stored;
pub mod values;

pub use options::RunOptions;
pub use protection::{
    Cpu, Dropped, GuardMode, GuardSpec, LockstepSpec, Protection, RecordSpec, Response, SignalDelivery, Variants,
};
pub use run_spec::RunSpec;
