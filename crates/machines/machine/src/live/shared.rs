//! The parts of a running machine that last from one QEMU to the next. Any thread may use them.

use std::fs::File;
use std::sync::atomic::AtomicU32;

use cordon_base::{Context, Result};
use cordon_gate::hold::Hold;
use cordon_log::schema::Fact;
use cordon_sandbox::KillSwitch;

use super::link::Link;
use super::setup::Setup;
use crate::Machine;
use crate::qemu::Rig;
use crate::record::Recorder;
use crate::state::About;

pub struct Shared {
    pub rig: Rig,
    pub link: Link,
    pub recorder: Option<Recorder>,
    pub hold: Hold,
    /// How often it has been taken back.
    pub era: AtomicU32,
    /// That of the sandbox which it borrows, if it has a supervisor.
    pub kill_switch: Option<KillSwitch>,
    pub machine: Machine,
    pub base: File,
    pub about: About,
    pub host_name: String,
    /// Whether it has IPv6, and its `/etc/resolv.conf`.
    pub network: Option<(bool, String)>,
}

impl Shared {
    pub fn new(setup: Setup, kill_switch: Option<KillSwitch>) -> Result<Self> {
        let [kernel, base, disk] = setup.machine.files()?;
        let rig = setup.state.rig(&setup.qemu, kernel, disk)?;
        Ok(Self {
            link: Link::new(rig.link.try_clone().cannot("make a socket")?),
            rig,
            recorder: setup.recording.map(|plan| Recorder::start(plan, &setup.qemu)).transpose()?,
            hold: setup.hold,
            era: AtomicU32::new(0),
            kill_switch,
            machine: setup.machine,
            base,
            about: setup.state.about,
            host_name: setup.host_name,
            network: setup.network.map(|network| (network.has_ipv6, network.resolver)),
        })
    }

    pub fn log<F: Into<Fact>>(&self, fact: impl FnOnce() -> F) {
        if let Some(recorder) = &self.recorder {
            recorder.note(fact());
        }
    }
}
