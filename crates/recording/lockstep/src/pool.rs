//! The empty box in which all the followers of a run live.

use std::collections::HashMap;
use std::fs::File;
use std::rc::Rc;

use cordon_abi::agent::{CODE, CONTROL, mode};
use cordon_abi::nr;
use cordon_confine::EmptyBox;
use cordon_monitor::arch::CpuModel;
use cordon_monitor::file_passer::FilePasser;
use cordon_monitor::layout::FileId;
use cordon_monitor::usage::memory_of;
use cordon_monitor::zygote::Zygote;
use cordon_monitor::{Error, Result};
use cordon_record::lockstep::Stream;
use cordon_tracee::{Memory, Stopped, Tid};

/// How often the followers' memory is measured.
const MEASURE_EVERY: u64 = 100_000;

/// Names a file that has been passed into the box.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum FileKey {
    /// A version of a file of the leader's.
    Source((FileId, i64)),
    /// One variant's copy of a shared object.
    Copy { object: u32, variant: usize },
}

enum State {
    /// The box waits for the thread that is to trace it.
    Prepared(EmptyBox),
    Running(Box<Running>),
    Ended,
}

struct Running {
    zygote: Zygote,
    files: FilePasser<FileKey>,
    cpu: Rc<CpuModel>,
}

pub struct Pool {
    state: State,
    has_agent: bool,
    /// The stream that each follower follows, and the variant that it belongs to.
    members: HashMap<Tid, (Stream, usize)>,
    last_measured: u64,
}

impl Pool {
    pub fn new(empty: EmptyBox) -> Self {
        Self { state: State::Prepared(empty), has_agent: false, members: HashMap::new(), last_measured: 0 }
    }

    /// Makes this thread the box's tracer. Only the first call does anything.
    pub fn start(&mut self, agent: Option<&[u8]>, cpu: Rc<CpuModel>) -> Result<()> {
        self.state = match std::mem::replace(&mut self.state, State::Ended) {
            State::Prepared(empty) => {
                let timers = [nr::setitimer, nr::timer_create, nr::timer_settime, nr::timer_delete];
                let (zygote, socket) = Zygote::start(empty, &timers)?;
                // Variants may keep every CPU busy, and each of their signals waits for this thread.
                cordon_sys::trace::cpu::ask_for_short_slices();
                if let Some(image) = agent {
                    let memory = zygote.memory();
                    memory.force(CODE, image)?;
                    memory.force(CONTROL, &mode::FOLLOW.to_le_bytes())?;
                    self.has_agent = true;
                }
                State::Running(Box::new(Running { zygote, files: FilePasser::new(socket), cpu }))
            }
            started => started,
        };
        Ok(())
    }

    /// Ends the box, so that the tracer is left with nothing to wait for.
    pub fn end(&mut self) {
        self.state = State::Ended;
    }

    fn running(&mut self) -> Result<&mut Running> {
        match &mut self.state {
            State::Running(running) => Ok(running),
            State::Prepared(_) | State::Ended => Err(cordon_tracee::Error::Gone.into()),
        }
    }

    pub fn has_agent(&self) -> bool {
        self.has_agent
    }

    /// Makes a process with nothing mapped, and returns it with the CPU that it is to be shown.
    pub fn fork(&mut self) -> Result<(Stopped, Rc<CpuModel>)> {
        let running = self.running()?;
        Ok((running.zygote.fork()?, Rc::clone(&running.cpu)))
    }

    /// The box's descriptor for a file. If it has none, `task` is made to receive one.
    pub fn descriptor(&mut self, key: FileKey, file: &File, task: &mut Stopped, memory: &Memory) -> Result<u64> {
        let files = &mut self.running()?.files;
        files.find(&key).map_or_else(|| files.pass(key, file, task, memory), Ok)
    }

    pub fn register(&mut self, follower: Tid, stream: Stream, variant: usize) {
        self.members.insert(follower, (stream, variant));
    }

    pub fn unregister(&mut self, follower: Tid) {
        self.members.remove(&follower);
    }

    pub fn stream_followed_by(&self, tid: Tid) -> Option<Stream> {
        self.members.get(&tid).map(|(stream, _)| *stream)
    }

    /// Now and then, fails if the followers of one of the `variants` use more than `limit` bytes. The quota of the
    /// leader's box does not see them.
    pub fn check_memory(&mut self, variants: usize, limit: u64, now: u64) -> Result<()> {
        if now < self.last_measured + MEASURE_EVERY {
            return Ok(());
        }
        self.last_measured = now;
        for variant in 1..variants {
            let processes = self.members.iter().filter(|(_, (_, it))| *it == variant).map(|(tid, _)| *tid);
            if memory_of(processes, limit)? > limit {
                let cause = format!("variant {} used more memory than the box may", variant + 1);
                return Err(Error::Variant(format!("{cause}\nallow it more with --memory")));
            }
        }
        Ok(())
    }
}
