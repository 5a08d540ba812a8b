//! The guard: no output leaves a box until its memory has passed an audit.
//!
//! ```text
//!   output gate's threads ── admit ──┐                                 ┌── TraceHooks ── the recorder, or `trace`
//!   the epoch's thread ──────────────┴─> AuditGate ─> Guard ─> Space <─┘
//!                                                       │      A Space is an address space, with a copy of each Scanner.
//!                                                       └────> on the tracer's thread: halt, confirm, evidence, alarm
//! ```
//!
//! [`AuditGate`] decides when audits run and what output may leave. [`Guard`] puts a box's processes behind it, and the
//! crate `cordon-guest-guard` puts a machine behind it.
//!
//! Audits read a running program, so a finding is only a suspicion until it is seen again with the program halted.
//! Everything that is read from a box is hostile.

mod audit_gate;
mod clear_policy;
mod clock;
mod epoch;
pub mod evidence;
mod files;
mod guard;
mod hooks;
mod kills;
pub mod ranges;
mod scanner;
pub mod scanners;
mod space;
mod start;
mod subject;
mod tracer;
mod tracer_queue;
mod trigger;

pub use self::audit_gate::{AfterAlarm, AuditGate, Auditor, MAX_NOTES, Mode};
pub use self::epoch::EpochTimer;
pub use self::evidence::Suspect;
pub use self::guard::{Guard, Options};
pub use self::hooks::GuardHooks;
pub use self::scanner::{Allocation, Detection, Finding, Incident, Scanner};
pub use self::start::Start;
pub use self::subject::{Scan, Subject};
pub use self::tracer::trace;
pub use self::trigger::Trigger;

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/scanners.md")]
struct TheExampleCompiles;
