//! The guest's hardware, as QEMU's arguments.
//!
//! Saved states and recordings fit this hardware alone, so nothing that the guest can see may change.

use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// What executes the guest's instructions. A state that one has saved suits no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Emulated,
    /// Emulated, with time told by counting instructions, so that it can be recorded.
    Counted,
    Kvm,
}

/// What a counted machine does with its inputs.
#[derive(Clone, Copy)]
pub enum Journal<File> {
    Discard,
    Record(File),
    Replay(File),
}

pub enum Purpose<File> {
    Boot { initramfs: File },
    Resume { base: File },
}

/// Files are given by name.
pub struct Hardware {
    pub engine: Engine,
    pub memory: u64,
    pub generation: [u8; 16],
    pub purpose: Purpose<String>,
    pub journal: Journal<String>,
    pub kernel: String,
    pub ram: String,
    /// An empty image, for a replay.
    pub scratch: Option<String>,
    pub disk: String,
    pub console: String,
    pub monitor: RawFd,
    /// The guest's `eth0`, and init's card.
    pub cards: [RawFd; 2],
}

pub const DISK_QUEUE: &str = "/machine/peripheral/vda/virtio-backend";

/// The timer checks fail when time is counted, and a kernel that panics is to end the run.
const COMMAND_LINE: &str = "console=ttyS0 quiet panic=-1 no_timer_check tsc=reliable cryptomgr.notests";

impl Hardware {
    pub fn arguments(&self) -> Vec<String> {
        let Self { engine, memory, kernel, ram, console, monitor, .. } = self;
        let guid = format!("{:032x}", u128::from_be_bytes(self.generation));
        let guid = [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &guid[part]).join("-");
        let mut words = vec![
            "-S -nodefaults -no-user-config -display none -action reboot=shutdown,shutdown=pause".into(),
            "-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny".into(),
            if *engine == Engine::Kvm { "-accel kvm -cpu host" } else { "-accel tcg,tb-size=256 -cpu qemu64" }.into(),
            "-machine pc-i440fx-10.0,memory-backend=ram,vmport=off -smp 1 -global apic.vapic=off".into(),
            format!("-object memory-backend-file,id=ram,size={memory}B,mem-path={ram},share=on -kernel {kernel}"),
            format!("-chardev socket,id=monitor,fd={monitor} -mon monitor,mode=control"),
            format!("-chardev file,id=console,path={console},append=on -serial chardev:console"),
            format!("-object rng-builtin,id=rng -device virtio-rng-pci,rng=rng,addr=5 -device vmgenid,guid={guid}"),
            "-object memory-backend-memfd,id=page,size=4096,share=on".into(),
            "-device ivshmem-plain,memdev=page,master=on,addr=6".into(),
        ];
        words.extend(self.cards().chain(self.disks()).chain(self.counting()));
        let mut arguments = Vec::from_iter(words.iter().flat_map(|line| line.split(' ')).map(String::from));
        if let Purpose::Boot { initramfs } = &self.purpose {
            arguments.extend(["-initrd", initramfs, "-append", COMMAND_LINE].map(String::from));
        }
        arguments
    }

    fn cards(&self) -> impl Iterator<Item = String> {
        // A replay must not notice being stopped. QEMU would then schedule a pending transmission a second time, unless
        // a timer stands for it, and would drop the frames that the guest has no room for.
        let sending = if self.engine == Engine::Counted { "tx=timer,x-txtimer=0" } else { "tx=bh" };
        self.cards.into_iter().zip(2..).map(move |(socket, slot)| {
            format!(
                "-netdev dgram,id=net{slot},local.type=fd,local.str={socket} \
                 -device virtio-net-pci,netdev=net{slot},addr={slot},mac=02:00:00:00:00:0{slot},romfile=,\
                 rx_queue_size=1024,{sending}"
            )
        })
    }

    fn disks(&self) -> impl Iterator<Item = String> {
        let base = if let Purpose::Resume { base } = &self.purpose { Some(image("base", base, None)) } else { None };
        let drive = match self.engine {
            Engine::Counted => "-blockdev blkreplay,node-name=drive,image=disk",
            _ => "-blockdev raw,node-name=drive,file=disk",
        };
        let device = format!("{drive} -device virtio-blk-pci,id=vda,drive=drive,addr=4");
        // For gdb, QEMU saves the guest to its first drive, and would wait for ever if that were the logged one.
        let first = self.scratch.as_ref().map(|file| image("scratch", file, None).to_string().replace(',', ",,"));
        let first = first.map(|node| format!("-drive if=none,file=json:{node}"));
        first.into_iter().chain([format!("-blockdev {}", image("disk", &self.disk, base)), device])
    }

    /// A state saved with no log cannot be recorded from, so there is always one.
    fn counting(&self) -> Option<String> {
        let (mode, log) = match &self.journal {
            Journal::Discard => ("record", "/dev/null"),
            Journal::Record(log) => ("record", log.as_str()),
            Journal::Replay(log) => ("replay", log.as_str()),
        };
        // On both queues, a filter would drop what the guest sends in replay.
        let filters = [2, 3].map(|slot| format!("-object filter-replay,id=filter{slot},netdev=net{slot},queue=tx"));
        let filters = filters.join(" ");
        (self.engine == Engine::Counted).then(|| format!("-icount shift=3,rr={mode},rrfile={log} {filters}"))
    }
}

/// The block node `name` for a qcow2 file. It names its backing image, or that it has none, so that what the file itself says
/// is not heeded.
pub fn image(name: &str, file: &str, backing: Option<Value>) -> Value {
    let file = json!({"driver": "file", "filename": file, "locking": "off"});
    json!({"node-name": name, "driver": "qcow2", "file": file, "backing": backing})
}
