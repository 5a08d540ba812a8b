//! The connections and datagrams that cross the gate.
//!
//! The gate tells of each as it passes, and the recorder of the sockets that programs have and what they claim to have
//! moved through them. Either may come first, but the gate tells of what comes in before it delivers that.

mod address;
mod connections;
mod datagrams;
mod flow;
mod network;
mod reassembly;

pub use self::address::{Ends, Way, internet_address};
pub use self::network::Network;
pub use self::reassembly::Segment;
