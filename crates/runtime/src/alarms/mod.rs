//! What becomes of an alarm: it is stored with the box, told to each sink, and answered as `--on-alarm` says.

pub(crate) mod divergence;
mod handler;
mod sink;
mod store;

pub(crate) use handler::{AlarmHandler, Target};
pub use sink::whose;
pub(crate) use sink::{RecordingSink, ServiceLogSink};
pub(crate) use store::keep_box;
pub use store::{AlarmStore, load, save};
