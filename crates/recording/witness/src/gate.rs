//! The witnesses at the edge of a box, which the gate's threads and the recorder's share.

use parking_lot::Mutex;

use crate::net::Network;
use crate::stdio::Stdio;

#[derive(Debug)]
pub struct Gate {
    pub network: Mutex<Network>,
    pub stdio: Mutex<Stdio>,
}

impl Gate {
    pub fn new(network: Network) -> Self {
        Self { network: Mutex::new(network), stdio: Mutex::default() }
    }
}
