//! What a run of a machine is made of.

use std::os::fd::OwnedFd;

use cordon_gate::hold::Hold;

use crate::{Machine, Qemu, RecordPlan, State};

pub struct Setup {
    pub qemu: Qemu,
    pub machine: Machine,
    pub state: State,
    pub host_name: String,
    /// The state has a service running, which the first command takes up again.
    pub has_service: bool,
    pub network: Option<Network>,
    pub recording: Option<RecordPlan>,
    /// What the commands' output waits for.
    pub hold: Hold,
    /// Frames wait for that too, before they reach the gate, where a rollback could not take them back.
    pub holds_frames: bool,
}

impl Setup {
    /// With no network, no recording and no guard.
    pub fn new(qemu: Qemu, machine: Machine, state: State, host_name: &str) -> Self {
        Self {
            qemu,
            machine,
            state,
            host_name: host_name.into(),
            has_service: false,
            network: None,
            recording: None,
            hold: None,
            holds_frames: false,
        }
    }
}

pub struct Network {
    /// Leads to the gate. Each message is a frame.
    pub wire: OwnedFd,
    pub has_ipv6: bool,
    /// The guest's `/etc/resolv.conf`, or empty to leave that alone.
    pub resolver: String,
}
