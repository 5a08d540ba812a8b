//! Holds a recording to what was seen from outside its programs.
//!
//! A hostile program can reach the agent's `syscall` instruction and its ring, so what the agent logs is only a
//! *claim*. Each part here is told of claims by the recorder, and compares them with what the program cannot touch:
//!
//! | Part | Its witness |
//! |---|---|
//! | [`Network`] | The connections and datagrams that cross the gate |
//! | [`Stdio`] | The pipes and the terminal at the edge of the box |
//! | [`Files`] | Each file that is opened for writing |
//!
//! A difference becomes a testimony in the log. It is a contradiction, unless there is a [`Doubt`]: a way in which an
//! honest program could have caused it. The log keeps no output, so each claim also leaves a [`Digest`] there, which
//! holds a replay to the bytes that the witnesses confirmed.

mod digest;
mod doubt;
mod files;
mod findings;
mod gate;
mod net;
mod payload;
mod stdio;
mod stream;
mod terminal;
mod wording;

pub use self::digest::{Digest, Key};
pub use self::doubt::{Doubt, Span};
pub use self::files::Files;
pub use self::findings::Findings;
pub use self::gate::Gate;
pub use self::net::{Ends, Network, Segment, Way, internet_address};
pub use self::payload::{Message, each_buffer, messages};
pub use self::stdio::{Channel, Stdio};
pub use self::stream::{Claim, Data};
pub use self::wording::{describe, subject_name};
