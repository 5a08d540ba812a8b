//! Writing a machine's recording: segments, each a whole state and then QEMU's log of what followed.

use std::fs::File;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use cordon_base::Result;
use cordon_log::schema::machine::{Advance, Close, Open, Origin, Position, Step};
use cordon_log::schema::{AlarmSources, Event, Fact, Header, Seal};
use cordon_log::{Catalog, Recording, RecordingName, Sealed, WorkloadKind, Writer};
use parking_lot::Mutex;

use crate::Qemu;
use crate::qemu::{Rig, Vm};
use crate::sparse::{self, Tail};

pub struct RecordPlan {
    pub catalog: Catalog,
    pub of_box: String,
    pub command: Vec<Vec<u8>>,
    pub max_log: Option<u64>,
    pub segment_length: Duration,
    pub watch: AlarmSources,
    /// Who comes through a published port, and what leaves the machine.
    pub gate: Receiver<Fact>,
}

/// What any thread may add events to.
pub(crate) struct Recorder {
    pub name: RecordingName,
    pub recording: Recording,
    pub segment_length: Duration,
    began: Instant,
    writer: Mutex<Option<Writer>>,
    gate: Mutex<Receiver<Fact>>,
}

/// The segment that one QEMU is writing.
pub(crate) struct Take {
    pub log: Tail,
    pub position: Position,
    pub began: Instant,
    /// Until it has been put in place of the zeros that QEMU leaves for it.
    header: Vec<u8>,
}

impl Take {
    pub fn new(segment: usize, header: &[u8]) -> Result<Self> {
        let position = Position { segment, instructions: 0 };
        Ok(Self { log: Tail::new("log")?, position, began: Instant::now(), header: header.into() })
    }
}

impl Recorder {
    pub fn start(plan: RecordPlan, qemu: &Qemu) -> Result<Self> {
        let header = Header {
            watch: Some(plan.watch),
            qemu: qemu.version().into(),
            ..Header::new(WorkloadKind::Machine, plan.command)
        };
        let (name, writer) = plan.catalog.record(&plan.of_box, header, plan.max_log)?;
        let (recording, segment_length) = (plan.catalog.get(&name), plan.segment_length);
        let (writer, gate) = (Mutex::new(Some(writer)), Mutex::new(plan.gate));
        Ok(Self { name, recording, segment_length, began: Instant::now(), writer, gate })
    }

    fn now(&self) -> u64 {
        self.began.elapsed().as_micros() as u64
    }

    pub fn note(&self, fact: impl Into<Fact>) {
        self.append(Some(fact.into()), self.now());
    }

    /// Returns false if the log is full, or cannot be written. With no fact, it only lets the log reach the disk.
    fn append(&self, fact: Option<Fact>, time: u64) -> bool {
        let events = Vec::from_iter(fact.map(|fact| Event { time, notes: vec![fact.into()], ..Event::default() }));
        self.writer.lock().as_ref().is_some_and(|writer| writer.append(events, time) && !writer.is_full())
    }

    /// Returns whether the log can take more.
    pub fn tick(&self) -> bool {
        for fact in self.gate.lock().try_iter() {
            self.note(fact);
        }
        self.append(None, self.now())
    }

    /// Logs the state of a guest that has been loaded and has yet to run.
    pub fn open(
        &self,
        take: &mut Take,
        vm: &mut Vm,
        rig: &Rig,
        base: &File,
        origin: Origin,
        generation: [u8; 16],
    ) -> Result<()> {
        // The state says where in its log replay is to start, so it has to be saved again.
        vm.save_devices()?;
        take.position.instructions = vm.instructions()?;
        let store = &self.recording.store;
        self.note(Step::Open(Box::new(Open {
            origin: origin.into(),
            instructions: take.position.instructions,
            generation: generation.into(),
            kernel: store.put_file(&rig.kernel)?.hash.0.into(),
            base: store.put_file(base)?.hash.0.into(),
            ram: sparse::store(&rig.ram, store)?,
            devices: sparse::store(&rig.devices, store)?,
            disk: sparse::store(&rig.disk, store)?,
        })));
        take.began = Instant::now();
        Ok(())
    }

    /// Logs how far the guest has got.
    pub fn advance(&self, take: &mut Take, vm: &mut Vm) -> Result<()> {
        let (time, before) = (self.now(), take.position.instructions);
        take.position.instructions = vm.instructions()?;
        self.copy_log(take, time, take.position.instructions != before);
        Ok(())
    }

    /// Takes in what QEMU has written.
    pub fn catch_up(&self, take: &mut Take) {
        self.copy_log(take, self.now(), false);
    }

    fn copy_log(&self, take: &mut Take, time: u64, mut has_news: bool) {
        loop {
            let mut inputs = take.log.take();
            if !inputs.is_empty() {
                for (byte, given) in inputs.iter_mut().zip(std::mem::take(&mut take.header)) {
                    *byte = given;
                }
            } else if !has_news {
                return;
            }
            self.append(Some(Step::Advance(Advance { instructions: take.position.instructions, inputs }).into()), time);
            has_news = false;
        }
    }

    /// What the replay of a guest that has just been stopped must come to.
    pub fn conclude(&self, take: &mut Take, vm: &mut Vm, rig: &Rig) -> Result<Close> {
        // This has QEMU 10 log the last instructions, which it would otherwise put after the shutdown.
        vm.read_host_clock()?;
        self.advance(take, vm)?;
        if !vm.is_disk_idle()? {
            // What is being read will still land in RAM.
            std::thread::sleep(Duration::from_millis(300));
        }
        Ok(Close { instructions: take.position.instructions, ram: sparse::hash(&sparse::survey(&rig.ram)?).0.into() })
    }

    /// Closes the segment. QEMU must have quit.
    pub fn close(&self, take: &mut Take, close: Close) {
        self.catch_up(take);
        self.note(Step::Close(close));
    }

    /// `stopped` is why the run did not end by itself, or empty. Without it, the recording stays unsealed.
    pub fn finish(&self, stopped: Option<String>) -> Result<Option<Sealed>> {
        self.tick();
        let Some(writer) = self.writer.lock().take() else { return Ok(None) };
        writer.finish(stopped.map(|stopped| Seal { stopped, witnessed: None }))
    }
}
