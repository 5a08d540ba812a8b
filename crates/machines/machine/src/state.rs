//! A machine that is not running: its RAM and its devices, as files in a directory.

use std::fs::{self, File};
use std::path::Path;

use cordon_base::{Context, Diagnostic, Result};
use serde::{Deserialize, Serialize};

use crate::qemu::Rig;
use crate::{Engine, Qemu, protocol, sparse};

const ABOUT: &str = "state.json";
const RAM: &str = "ram";
const DEVICES: &str = "devices";

pub struct State {
    pub(crate) about: About,
    ram: File,
    devices: File,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct About {
    pub engine: Engine,
    /// The version that its init speaks.
    protocol: u32,
    /// The version that saved it.
    qemu: String,
    /// What QEMU puts at the start of a log, but only once that is finished.
    pub log_header: Vec<u8>,
}

impl About {
    pub fn new(rig: &Rig, log_header: Vec<u8>) -> Self {
        Self { engine: rig.engine, protocol: protocol::VERSION, qemu: rig.qemu.version().into(), log_header }
    }
}

impl State {
    pub(crate) const FILES: [&str; 3] = [ABOUT, RAM, DEVICES];

    pub(crate) fn new(about: About, ram: File, devices: File) -> Self {
        Self { about, ram, devices }
    }

    pub(crate) fn open(directory: &Path) -> Result<Self> {
        let open = |name| File::open(directory.join(name)).cannot_at("open", &directory.join(name));
        let about: About = serde_json::from_reader(open(ABOUT)?).cannot_at("read", &directory.join(ABOUT))?;
        if about.protocol != protocol::VERSION {
            return Err(Diagnostic::new("another release of cordon saved the machine", "restore it with that release"));
        }
        Ok(Self::new(about, open(RAM)?, open(DEVICES)?))
    }

    /// Copies a rig whose guest is stopped and whose devices are saved.
    pub(crate) fn save(rig: &Rig, about: &About, directory: &Path) -> Result<()> {
        let save = |from, name| File::create_new(directory.join(name)).and_then(|to| sparse::copy(from, &to));
        let saved = save(&rig.ram, RAM).and_then(|()| save(&rig.devices, DEVICES));
        saved
            .and_then(|()| fs::write(directory.join(ABOUT), serde_json::to_vec(about)?))
            .cannot_at("save the machine in", directory)
    }

    /// A later QEMU loads what an earlier one saved, but may log it differently.
    pub fn check(&self, qemu: &Qemu) -> Result<()> {
        if self.about.engine == Engine::Counted && self.about.qemu != qemu.version() {
            let cause = format!(
                "the machine was saved while QEMU {} recorded it, and this is {}",
                self.about.qemu,
                qemu.version()
            );
            return Err(Diagnostic::new(cause, "set CORDON_QEMU to that version"));
        }
        Ok(())
    }

    pub(crate) fn rig(&self, qemu: &Qemu, kernel: File, disk: File) -> Result<Rig> {
        let memory = self.ram.metadata().cannot("examine the machine's RAM")?.len();
        let rig = Rig::new(qemu, self.about.engine, kernel, memory, disk)?;
        self.load_into(&rig).map(|()| rig)
    }

    pub(crate) fn load_into(&self, rig: &Rig) -> Result<()> {
        sparse::copy(&self.ram, &rig.ram)
            .and_then(|()| sparse::copy(&self.devices, &rig.devices))
            .cannot("load the machine")
    }
}
