//! A running machine, as the workload of a box's supervisor.

mod command;
mod controls;
mod core;
mod ending;
mod generation;
mod handover;
mod input;
mod keeper;
mod link;
mod rollback;
mod running;
mod setup;
mod shared;
mod threads;
mod wire;
mod workload;

pub use self::controls::{Controls, Paused};
pub use self::setup::{Network, Setup};
pub use self::workload::{MachineHooks, MachineWorkload, deliver};
