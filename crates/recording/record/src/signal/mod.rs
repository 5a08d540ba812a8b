//! Signals, which reach a handler only where replay can find the task.
//!
//! Replay has no signals. The recorder lets the kernel enter the handler, and logs the frame and the registers that
//! result. A signal that arrives anywhere else is deferred until the task's next event.

pub mod actions;
pub mod delivery;
pub mod kernel;
pub mod state;
