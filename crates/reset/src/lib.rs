//! Keeps a restored snapshot from reusing a one-time value.
//!
//! A virtual machine that is restored twice from one snapshot, like a process that forks, goes on twice from the same
//! memory, and so draws the same "random" nonce twice. Either event is a *reset*, and each changes the [`generation`].
//!
//! - [`atomic`] runs a function again, on the state that it began with, if a reset interrupts it.
//! - A [`Cell`] holds a secret that is built anew after each reset.
//! - A [`Watch`] is a descriptor that becomes readable after a reset.
//!
//! ```no_run
//! use cordon_reset::Cell;
//!
//! // Nonces count up from a random start, which each generation chooses for itself.
//! static NEXT: Cell<u128> = Cell::new(|seed| u128::from_le_bytes(*seed.first_chunk().unwrap()));
//!
//! let nonce = NEXT.with(|next| {
//!     *next = next.wrapping_add(1);
//!     *next
//! })?;
//! # Ok::<(), cordon_reset::Error>(())
//! ```
//!
//! The generation comes from the first of `/run/cordon/generation`, `/dev/vmclock0` and `/dev/sysgenid` that works, or
//! from the file that `CORDON_RESET_PAGE` names. With no source, everything here fails with [`Error::NoSource`].
//!
//! # What is guaranteed
//!
//! If a section succeeds, no reset came between the start and the end of its last run. A snapshot taken just *after* it
//! still holds its result, in every clone. So use a one-time value up inside the section: return the signature, not the
//! nonce. Clones can then only repeat a whole message, as the network could.

mod cell;
mod error;
mod page;
mod section;
mod source;
mod sys;
#[cfg(not(feature = "host"))]
mod vmclock;
#[cfg(feature = "host")]
#[doc(hidden)]
pub mod vmclock;
mod watch;

pub use cell::Cell;
pub use error::Error;
pub use section::{ATTEMPTS, atomic, atomic_within};
pub use source::{Generation, Seed, generation, source};
pub use watch::Watch;
